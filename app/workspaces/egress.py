"""A workspace's outgoing connections, limited to allowed hosts at public addresses."""

import asyncio
import ipaddress
import re
import socket
from contextlib import suppress
from typing import Any

from app.settings import SettingsError
from app.workspaces.guest.mux import Channel, splice

_WEB_PORTS = (80, 443)
_CONNECT_SECONDS = 15
_NAME = r"(?:[a-z0-9_-]{1,63}\.){0,20}[a-z0-9_-]{1,63}"
# These carry an IPv4 address inside, which may be a private one.
_TRANSLATED = [ipaddress.ip_network(each) for each in ("::/8", "64:ff9b::/32", "2002::/16")]


def is_public(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    reserved = parsed.is_multicast or parsed.is_reserved or getattr(parsed, "is_site_local", False)
    return parsed.is_global and not reserved and not any(parsed in each for each in _TRANSLATED)


class Egress:
    def __init__(self, allowed_hosts: str) -> None:
        """Takes a list such as `pypi.org, *.example.org, git.example.org:8443`."""
        self._rules: list[tuple[bool, str, tuple[int, ...]]] = []
        for entry in allowed_hosts.lower().replace(",", " ").split():
            if not (rule := re.fullmatch(rf"(\*\.)?({_NAME})(?::(\d{{1,5}}))?", entry)):
                raise SettingsError(
                    f"TOLLBOX_ALLOWED_HOSTS has {entry}: list names such as pypi.org,*.example.org"
                )
            self._rules.append((bool(rule[1]), rule[2], (int(rule[3]),) if rule[3] else _WEB_PORTS))

    def __bool__(self) -> bool:
        return bool(self._rules)

    def allows(self, host: str, port: object) -> bool:
        return bool(re.fullmatch(_NAME, host)) and any(
            (host.endswith(f".{name}") if is_wildcard else host == name) and port in ports
            for is_wildcard, name, ports in self._rules
        )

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

    @staticmethod
    async def _connect(
        host: str, port: int
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter] | None:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        *addresses, last = everything = [str(each[4][0]) for each in found]
        if not all(map(is_public, everything)):
            return None
        # To the addresses that were checked: a second lookup might give others.
        for address in addresses:
            with suppress(OSError):
                return await asyncio.open_connection(address, port)
        return await asyncio.open_connection(last, port)
