"""Reads a buyer's keys, and says where they may be sent. No message here quotes one."""

import difflib
import ipaddress
import os
import re
from contextlib import suppress
from pathlib import Path

import httpx

from tollbox import saved
from tollbox.errors import TollboxError

_PREFIX = "TOLLBOX_"
_VARIABLES = ("TOLLBOX_URL", "TOLLBOX_API_KEY", "TOLLBOX_WALLET_KEY")
_LOCAL_SERVER = "http://localhost:3000"
_PRIVATE_NAME = re.compile(r"[^.]+|.+\.(localhost|local|internal)")
_PRIVATE_KEY = re.compile(r"(0[xX])?[0-9a-fA-F]{64}")
_CURVE_ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141  # Of secp256k1.


def trimmed(text: str | None) -> str:
    """Without what an editor saves around it."""
    return (text or "").strip("\ufeff \t\r\n")


def variable(name: str) -> str:
    return trimmed(os.environ.get(name))


def check_spelling() -> None:
    """A misspelt variable would leave the wrong key to pay. A server's settings are let be."""
    ours = [name.removeprefix(_PREFIX) for name in _VARIABLES]
    for name in os.environ.keys() - set(_VARIABLES):
        before, _, rest = trimmed(name).upper().partition(_PREFIX)
        if not before and (near := difflib.get_close_matches(rest, ours, 1, 0.75)):
            message = f"{name} is not a setting: did you mean {_PREFIX}{near[0]}?"
            raise TollboxError("invalid_setting", message)


def read_api_key(text: str) -> str:
    if _PRIVATE_KEY.fullmatch(text):
        message = "the API key looks like a wallet's private key, which no server may see"
        raise TollboxError("invalid_key", message)
    if not re.fullmatch(r"[\w.~+/=-]+", text, re.ASCII):
        message = "the API key must be one line, with no quotes or spaces"
        raise TollboxError("invalid_key", message)
    return text


def read_wallet_key(text: str) -> str:
    if _PRIVATE_KEY.fullmatch(text) and 0 < int(text, 16) < _CURVE_ORDER:
        return text
    raise TollboxError("invalid_key", "the wallet's key must be a private key of 64 hex digits")


def server_url(url: str | None = None) -> str:
    """`url`, else TOLLBOX_URL, else the one that was saved."""
    url = trimmed(url) or variable("TOLLBOX_URL") or saved.read(saved.folder(saved.SERVER))
    return (url or _LOCAL_SERVER).rstrip("/").removesuffix("/api/execute").removesuffix("/mcp")


def server_of_variable() -> str:
    """The server that TOLLBOX_API_KEY belongs to."""
    return server_url(variable("TOLLBOX_URL") or _LOCAL_SERVER)


def _place(text: str) -> tuple[object, ...]:
    url = _parsed(text)
    host = "localhost" if url.host in ("127.0.0.1", "::1") else url.host
    return url.scheme, host, url.port, url.path


def is_same_server(one: str, other: str) -> bool:
    return _place(one) == _place(other)


def saved_for(url: str, *names: str) -> Path:
    return saved.of_server(_place(url), *names)


def saved_api_keys(url: str) -> dict[str, str]:
    """By agent, the one that pays first. An earlier one is kept, since it may have credit."""
    return {file.name: saved.read(file) for file in saved.newest_first(saved_for(url, "keys"))}


def save_api_key(url: str, agent_id: str, key: str) -> None:
    saved.write(saved_for(url, "keys", file_name(agent_id)), key)


def workspace_file(url: str, workspace_id: str) -> Path:
    """It holds the workspace's URL."""
    return saved_for(url, "workspaces", file_name(workspace_id))


def file_name(name: str) -> str:
    """For an id from a server, which is not trusted with our disk."""
    return re.sub(r"[^A-Za-z0-9_]", "_", name)[:80] or "_"


def origin(text: str) -> str:
    """What a message may show of a URL, whose path or password may be a secret."""
    url = _parsed(text)
    return f"{url.scheme}://{url.netloc.decode()}"


def check_private(text: str) -> None:
    """Raises unless what is sent to this URL is encrypted, or stays off the internet."""
    url = _parsed(text)
    try:
        is_private = not ipaddress.ip_address(url.host).is_global
    except ValueError:
        is_private = bool(_PRIVATE_NAME.fullmatch(url.host))
    if url.scheme != "https" and not is_private:
        message = f"anyone on the way to {origin(text)} could read keys and results: use https://"
        raise TollboxError("invalid_url", message)


def _parsed(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, UnicodeError):
        if (url := httpx.URL(text)).scheme in ("http", "https") and url.host:
            return url
    raise TollboxError("invalid_url", "a URL must be like https://example.org or " + _LOCAL_SERVER)
