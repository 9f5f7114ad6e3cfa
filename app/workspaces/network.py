"""All that a workspace can reach: the hosts that the operator names, and the registries."""

from contextlib import suppress
from typing import Any

from app.packages.gateway import Gateway, Use, refuse
from app.sandbox.hints import Reach
from app.sandbox.mux import Channel, ClosedError
from app.workspaces.egress import Egress

_PUBLIC_HOSTS = {"pypi": "pypi.org", "npm": "registry.npmjs.org"}
_NO_GATEWAY = "This server fetches no packages, so only uploaded files can be installed."
_TURN_ON = (
    'Installs are off in this workspace. Turn them on with PUT {"installs": true} to /installs '
    "under its URL, or with `tollbox workspaces installs`."
)


class Network:
    def __init__(self, egress: Egress | None = None, gateway: Gateway | None = None) -> None:
        self.egress, self._gateway = egress or Egress(""), gateway
        self.installs: Use | None = None
        """None while they are off."""

    @property
    def through_gateway(self) -> list[str]:
        """The registries that are not among the operator's hosts."""
        return [name for name, host in _PUBLIC_HOSTS.items() if not self.egress.allows(host, 443)]

    @property
    def no_installs(self) -> str | None:
        """Why nothing can be installed from a registry, and what to do."""
        if (self._gateway and self.installs) or len(self.through_gateway) < len(_PUBLIC_HOSTS):
            return None
        return self._refusal

    @property
    def reach(self) -> Reach:
        return Reach(self.no_installs or "Install it with pip, uv or npm.", bool(self.egress))

    @property
    def _refusal(self) -> str:
        return _TURN_ON if self._gateway else _NO_GATEWAY

    async def serve(self, channel: Channel, request: dict[str, Any]) -> None:
        if request.get("do") != "registry":
            await self.egress.serve(channel, request)
        elif self._gateway and self.installs:
            await self._gateway.serve(channel, request, self.installs)
        else:
            with channel, suppress(ClosedError):
                await refuse(channel, 403, self._refusal, advise=True)
