"""A workspace's outgoing connections, limited to the hosts that the operator names."""

import asyncio
import ipaddress
import re
import socket
from contextlib import suppress
from typing import Any

from app.sandbox.mux import Channel, splice
from app.settings import SettingsError

_WEB_PORTS = (80, 443)
_CONNECT_SECONDS = 15
_NAME = r"(?:[a-z0-9_-]{1,63}\.){0,20}[a-z0-9_-]{1,63}"
# These carry an IPv4 address inside, which may be a private one.
_TRANSLATED = [ipaddress.ip_network(each) for each in ("::/8", "64:ff9b::/32", "2002::/16")]


def is_public(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    reserved = parsed.is_multicast or parsed.is_reserved or getattr(parsed, "is_site_local", False)
    return parsed.is_global and not reserved and not any(parsed in each for each in _TRANSLATED)


def may_be_named(address: str) -> bool:
    """Whether a private host may have it. A cloud's metadata service is link-local."""
    parsed = ipaddress.ip_address(address)
    parsed = getattr(parsed, "ipv4_mapped", None) or parsed
    return not (parsed.is_link_local or parsed.is_multicast or parsed.is_unspecified)


class _Hosts:
    def __init__(self, listed: str, setting: str, *, wildcards: bool) -> None:
        self.rules: list[tuple[bool, str, tuple[int, ...]]] = []
        for entry in listed.lower().replace(",", " ").split():
            rule = re.fullmatch(rf"(\*\.)?({_NAME})(?::(\d{{1,5}}))?", entry)
            if not rule or (rule[1] and not wildcards):
                example = "pypi.org,*.example.org" if wildcards else "mirror.internal:3141"
                raise SettingsError(f"{setting} has {entry}: list names such as {example}")
            self.rules.append((bool(rule[1]), rule[2], (int(rule[3]),) if rule[3] else _WEB_PORTS))

    def has(self, host: str, port: object) -> bool:
        return bool(re.fullmatch(_NAME, host)) and any(
            (host.endswith(f".{name}") if is_wildcard else host == name) and port in ports
            for is_wildcard, name, ports in self.rules
        )


class Egress:
    def __init__(self, allowed_hosts: str, private_hosts: str = "") -> None:
        """Takes lists such as `pypi.org, *.example.org, git.example.org:8443`."""
        self._public = _Hosts(allowed_hosts, "TOLLBOX_ALLOWED_HOSTS", wildcards=True)
        self._private = _Hosts(private_hosts, "TOLLBOX_PRIVATE_HOSTS", wildcards=False)

    def __bool__(self) -> bool:
        return bool(self._public.rules or self._private.rules)

    def allows(self, host: str, port: object) -> bool:
        return self._public.has(host, port) or self._private.has(host, port)

    async def serve(self, channel: Channel, request: dict[str, Any]) -> None:
        host, port = str(request.get("host")).lower().removesuffix("."), request.get("port")
        with channel, suppress(OSError):
            if type(port) is not int or not self.allows(host, port):
                return await channel.tell(refusal="The operator does not allow this host")
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    connection = await self._connect(host, port)
            except OSError:
                return await channel.tell(refusal="The host does not answer")
            if connection is None:
                return await channel.tell(refusal="The host has a private address")
            await asyncio.gather(channel.tell(), splice(channel, *connection))
        return None

    async def _connect(
        self, host: str, port: int
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter] | None:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        *addresses, last = everything = [str(each[4][0]) for each in found]
        if not all(map(may_be_named if self._private.has(host, port) else is_public, everything)):
            return None
        # To the addresses that were checked: a second lookup might give others.
        for address in addresses:
            with suppress(OSError):
                return await asyncio.open_connection(address, port)
        return await asyncio.open_connection(last, port)
