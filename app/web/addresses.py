"""Whose address a request counts against, for the limits on bad payments."""

from ipaddress import IPv6Address, ip_address

from app.settings import Settings
from app.web.bodies import Incoming


def source_of(request: Incoming, settings: Settings) -> str:
    """An address; or two with a space between, for a caller behind what may be a proxy."""
    peer = request.client.host if request.client else ""
    if settings.behind_fly:
        return _customer(request.headers.get("fly-client-ip") or peer)
    forwarded = request.headers.getall("x-forwarded-for", None)
    if forwarded and not settings.trusted_proxies and _is_nearby(peer):
        return f"{_customer(peer)} {_customer(forwarded[-1].rpartition(',')[2].strip())}"
    return _customer(peer)


def _is_nearby(peer: str) -> bool:
    address = ip_address(peer)
    return not (getattr(address, "ipv4_mapped", None) or address).is_global


def _customer(text: str) -> str:
    try:
        address = ip_address(text)
    except ValueError:
        return ""
    if isinstance(address, IPv6Address):  # One IPv6 customer has a whole /64.
        return str(address.ipv4_mapped or int(address) >> 64)
    return text
