"""Refuses a data folder that would start a second ledger."""

import os
import socket
from ipaddress import ip_address

from app.settings import Settings, SettingsError
from app.store.folder import SQLITE_FILE


def check_only_ledger(settings: Settings) -> None:
    """Fly gives each further Machine of an app an empty volume, and a share of the calls."""
    app, own = os.environ.get("FLY_APP_NAME"), os.environ.get("FLY_PRIVATE_IP")
    if not app or not own or settings.database_url or (settings.data_dir / SQLITE_FILE).exists():
        return
    try:
        running = socket.getaddrinfo(f"{app}.internal", None, socket.AF_INET6)
    except socket.gaierror:  # A Machine is listed only some time after it has started.
        return
    if any(ip_address(each[4][0]) != ip_address(own) for each in running):
        raise SettingsError(
            f"another Machine of {app} is running, and this one would start a second ledger: "
            "run `fly scale count 1`, or give them all one TOLLBOX_DATABASE_URL"
        )
