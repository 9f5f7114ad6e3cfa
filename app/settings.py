"""Every setting, read from TOLLBOX_* variables. docs/settings.md describes each."""

import difflib
import os
import re
from collections.abc import Mapping
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct, field

from tollbox.contract.money import atomic

PREFIX = "TOLLBOX_"
_LARGE_FACTOR = 5
_CURVE_ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141

Positive = Annotated[float, Meta(gt=0, le=10**6, description="a number above 0")]
Rate = Annotated[float, Meta(ge=0, le=1000, description="dollars, from 0 to 1000")]
Count = Annotated[int, Meta(ge=1, le=10**8, description="a whole number from 1")]
Url = Annotated[str, Meta(pattern=r"^https?://[^\s/?#]+\S*$", description="an http(s):// URL")]
SourceUrl = Annotated[
    str, Meta(pattern=r"^https://[\w.:/~+-]+$", description="the https:// URL of a git repository")
]
Address = Annotated[str, Meta(pattern="^0x[0-9a-fA-F]{40}$", description="0x and 40 hex digits")]
Key = Annotated[
    str, Meta(pattern="^(0x)?[0-9a-fA-F]{64}$", description="a private key of 64 hex digits")
]
DatabaseUrl = Annotated[
    str, Meta(pattern=r"^postgres(ql)?(\+psycopg)?://", description="a postgresql:// URL")
]
Domain = Annotated[str, Meta(pattern=r"^[a-z0-9.-]+$", description="a domain, such as box.example")]
Token = Annotated[str, Meta(pattern="^[ -~]+$", description="one line of ASCII")]
Networks = tuple[IPv4Network | IPv6Network, ...]

# What Kubernetes gives every pod for a Service named tollbox or tollbox-anything, as NAME=value.
_SERVICE_LINK = re.compile(
    r"\w+_(SERVICE_(HOST|PORT\w*)=|PORT_\d+_(TCP|UDP|SCTP)\w*=|PORT=(tcp|udp|sctp)://)"
)
# A shell removes quotes and comments, and `docker --env-file` keeps them.
_SHELL_SYNTAX = re.compile(r"""^["'\u2018\u201c]|^#\s|\s#""")
# No private range is wider than these, and no provider's.
_WIDEST_PREFIX = {4: 8, 6: 7}
_ALL_IPV4_MAPPED = IPv6Network("::ffff:0:0/96")


class SettingsError(Exception):
    """The message names the setting and the fix."""


class Prices:
    """Written `0.02`, `premium=0.05` or `0.01,premium=0.05`. Unless it is named, the large tier
    costs a multiple of the general price."""

    def __init__(self, text: str, default: int) -> None:
        named = [part.strip().lower().rpartition("=") for part in text.split(",") if part.strip()]
        self.by_tier = {tier.strip(): atomic(price) for tier, _, price in named}
        if len(self.by_tier) < len(named):  # Else 1,50 would be read as 50 dollars.
            raise ValueError("one price for each tier, with a point before the cents")
        self._default = self.by_tier.pop("", default)

    def __getitem__(self, tier: str) -> int:
        return self.by_tier.get(tier, self._default * (_LARGE_FACTOR if tier == "large" else 1))


_DEFAULT_PRICES = {"prices": 20_000, "workspace_prices": 50_000}


def _runtime_dir() -> Path:
    # Sandboxes run as other users, who cannot see into root's home.
    return Path("/opt/tollbox") if os.geteuid() == 0 else Path.home() / ".cache/tollbox"


class Settings(Struct, frozen=True, kw_only=True):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=1, le=65535, description="a port from 1 to 65535")] = 3000
    public_url: Url | None = None
    private_url: Url | None = None
    source_url: SourceUrl | None = None
    behind_fly: bool = False
    trusted_proxies: Networks | None = None
    data_dir: Path = Path("data")
    database_url: DatabaseUrl | None = None
    metrics_token: Token | None = None
    mcp_origins: str | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    network: Literal["base", "base-sepolia"] = "base-sepolia"
    pay_to: Address | None = None
    rpc_url: Url | None = None
    rpc_per_second: Count = 1000
    facilitator_url: Url | None = None
    cdp_key_id: str | None = None
    cdp_key_secret: str | None = None
    relayer_key: Key | None = None
    relayer_max_gwei: Positive = 0.1
    relayer_gas_limit: Count = 300_000
    settle_seconds: Positive = 30
    prices: Prices = field(default_factory=lambda: Prices("", _DEFAULT_PRICES["prices"]))
    metered: bool | None = None
    metered_per_call: Rate = 0.0001
    metered_per_core_second: Rate = 0.00005
    metered_per_mib: Rate = 0.0005
    claim_minutes: Annotated[float, Meta(gt=0, le=360, description="above 0, up to 360")] = 60
    receipt_key: Key | None = None
    result_hours: Positive = 24
    results_mib: Count = 4096
    refund_key: Key | None = None
    refund_dollars_a_day: Positive = 5

    backend: Literal["auto", "native", "docker"] = "auto"
    docker_runtime: str | None = None
    docker_base_image: str = "node:24-bookworm-slim"
    runtime_dir: Path = field(default_factory=_runtime_dir)
    packages_file: Path | None = None
    languages: str | None = None
    slots: Count | None = None
    queue: Count = 256
    queue_per_payer: Count = 64
    queue_seconds: Positive = 30
    pool_mib: Annotated[int, Meta(ge=0, description="a whole number from 0")] = 512

    packages: bool = True
    pypi_url: Url = "https://pypi.org/simple"
    npm_url: Url = "https://registry.npmjs.org"
    package_cache_mib: Count = 4096

    feed: bool = True
    run_days: Positive = 7
    workspaces: bool = True
    workspace_prices: Prices = field(
        default_factory=lambda: Prices("", _DEFAULT_PRICES["workspace_prices"])
    )
    workspace_gib_price: Rate = 0.01
    workspace_minutes: Positive = 30
    workspace_idle_minutes: Positive = 15
    workspace_days: Positive = 7
    preview_domain: Domain | None = None
    allowed_hosts: str = ""
    private_hosts: str = ""

    # Whom the buyer's commands pay, and with what.
    server_url: Url | None = field(default=None, name="url")
    wallet_key: Key | None = None
    api_key: Token | None = None

    @property
    def url(self) -> str:
        return (self.public_url or f"http://localhost:{self.port}").rstrip("/")

    def __repr__(self) -> str:
        return "Settings(...)"  # It holds keys.


class LocalSettings(Settings, frozen=True, kw_only=True):
    """Those of a service on the local chain, which no variable can ask for."""


def read_settings(environment: Mapping[str, str] = os.environ, **overrides: Any) -> Settings:
    """An empty variable, like an override of None, counts as not given."""
    kinds = {PREFIX + each.encode_name.upper(): each for each in msgspec.structs.fields(Settings)}
    values: dict[str, Any] = {}
    for pair in environment.items():
        variable, text = (each.replace("\ufeff", "").strip() for each in pair)
        if not variable.upper().startswith(PREFIX) or _SERVICE_LINK.match(f"{variable}={text}"):
            continue
        if variable not in kinds:
            near = difflib.get_close_matches(variable.upper(), kinds, 1, 0.75)
            fix = f"did you mean {near[0]}?" if near else "remove it, or see docs/settings.md."
            raise SettingsError(f"{variable} is not a setting: {fix}")
        if text:
            name = kinds[variable].name
            try:
                values[name] = _parse(name, kinds[variable].type, text)
            except ValueError as error:
                # The value is left out: it may be a key.
                raise SettingsError(f"{variable} must be {error}.") from None
    return Settings(**values | {name: v for name, v in overrides.items() if v is not None})


def _networks(text: str) -> Networks:
    try:
        networks = tuple(map(ip_network, text.replace(",", " ").split()))
    except ValueError as error:
        raise ValueError(f"addresses or CIDRs, such as 127.0.0.1,10.0.0.0/8 ({error})") from None
    for each in networks:
        if each.prefixlen < _WIDEST_PREFIX[each.version] or (
            isinstance(each, IPv6Network) and each.supernet_of(_ALL_IPV4_MAPPED)
        ):
            raise ValueError(f"your own proxies only: anyone in {each} could claim any address")
    return networks


def _parse(name: str, kind: Any, text: str) -> object:
    if _SHELL_SYNTAX.search(text):
        raise ValueError("written without quotes or a comment, which Docker's env files keep")
    if kind is Prices:
        try:
            return Prices(text, _DEFAULT_PRICES[name])
        except ValueError as error:
            raise ValueError(f"{error}, or a list such as 0.02,premium=0.05") from None
    if kind == Networks | None:
        return _networks(text)
    if kind in (Path, Path | None):
        return Path(os.path.expanduser(text)).absolute()
    schema = msgspec.json.schema(kind)
    schema = schema.get("anyOf", [schema])[0]
    try:
        value = msgspec.convert(text.lower() if "enum" in schema else text, kind, strict=False)
        if name.endswith("_url") and urlsplit(text).port == 0:
            raise ValueError
        if kind == Key | None and not 0 < int(text, 16) < _CURVE_ORDER:
            raise ValueError
    except (ValueError, msgspec.ValidationError):
        choices = " or ".join(schema.get("enum", ("true", "false")))
        raise ValueError(schema.get("description", choices)) from None
    return value
