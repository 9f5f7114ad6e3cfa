"""The public addresses at which a bridge can be shared."""

from urllib.parse import urlsplit

from app.workspaces.bridges import Bridge


def host_name(host: str) -> str:
    return host if host.endswith("]") else host.rpartition(":")[0] or host


class Previews:
    """Where a bridge can be shared: under /p/, or on a host name of its own."""

    def __init__(self, url: str, domain: str | None) -> None:
        self._url, self.domain = url, domain

    def url(self, bridge: Bridge) -> str | None:
        if bridge.preview is None or self.domain is None:
            return bridge.preview and f"{self._url}/p/{bridge.preview}/"
        ours = urlsplit(self._url)
        port = f":{ours.port}" if ours.port else ""
        return f"{ours.scheme}://{bridge.preview}.{self.domain}{port}{self.inner_path(bridge)}/"

    def inner_path(self, bridge: Bridge) -> str:
        """The path at which the bridge's server is asked for the preview's first page."""
        if not bridge.keeps_prefix:
            return bridge.target_path
        return f"/p/{bridge.preview}" if bridge.preview and self.domain is None else bridge.path

    def named_by(self, host: str) -> str | None:
        """The preview that has this host name, if it is one."""
        label, _, domain = host.partition(".")
        return label if len(label) == 32 and host_name(domain) == self.domain else None
