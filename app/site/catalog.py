"""The facts that every document, page and tool description is made from."""

import functools
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import jinja2
import msgspec
from msgspec.structs import asdict

from app.agents.key_routes import DEFAULT_AMOUNT
from app.executions.offers import run_description
from app.executions.request import MAX_CODE_BYTES, MAX_FILE_BYTES, MAX_STDIN_BYTES
from app.feature import Feature
from app.packages import installer
from app.sandbox.packages import Packages
from app.sandbox.program import COMPILE_SECONDS, MAX_BYTES_OUT, MAX_FILES_OUT
from app.sandbox.tiers import SMALLEST
from app.settings import Settings
from app.site import openapi, reference
from app.site.discovery import resources
from app.units import MIB
from app.web import contract
from app.web.contract.offered_tiers import narrowed
from app.web.operations import by_topic
from tollbox.contract.message import PUBLISHED
from tollbox.contract.money import dollars
from tollbox.contract.runs import STATUSES, ExecuteRequest, ExecuteResult
from tollbox.contract.service import Health
from tollbox.contract.x402.networks import NETWORKS

_INSTALL = 'pip install "tollbox-client[mcp] @ git+{}#subdirectory=client"'


class Catalog:
    def __init__(
        self,
        settings: Settings,
        health: Health,
        features: Sequence[Feature],
        packages: Packages,
        versions: Mapping[str, str],
    ) -> None:
        """`versions` gains the added languages' as they are checked."""
        languages, tiers = packages.languages, health.tiers
        rates = asdict(health.metered) if health.metered else {}
        request = narrowed(contract.schema(ExecuteRequest, tuple(languages)), tiers)
        self._versions = versions
        self.facts: dict[str, Any] = {
            "url": settings.url,
            "install": settings.source_url and _INSTALL.format(settings.source_url),
            "description": run_description(languages),
            "network": NETWORKS[settings.network],
            "tiers": tiers,
            "rates": {name: f"{Decimal(str(it)):f}" for name, it in rates.items()},
            "versions": lambda: {name: versions.get(name) for name in languages},
            "describe_sandbox": lambda: self._text("sandbox.txt").decode(),
            "version_of": {name: language.version_of for name, language in languages.items()},
            "compiled": [name for name, language in languages.items() if language.compile],
            "notebooks": [name for name, language in languages.items() if language.notebook],
            "compile_seconds": COMPILE_SECONDS,
            "packages": packages.with_versions(),
            "least_price": dollars(min(settings.prices[tier] for tier in tiers)),
            "most_price": dollars(max(settings.prices[tier] for tier in tiers)),
            "first_credit": dollars(max(DEFAULT_AMOUNT, settings.prices[SMALLEST.name])),
            "one_price": len({settings.prices[tier] for tier in tiers}) == 1,
            "request_fields": list(reference.fields(request)),
            "example": request["examples"][0],
            "example_with": {field: each for each in request["examples"] for field in each},
            "most_cases": request["properties"]["cases"]["maxItems"],
            "answer": narrowed(contract.schema(ExecuteResult)["examples"][0], tiers),
            "statuses": STATUSES,
            "fetch_seconds": installer.MOST_SECONDS if settings.packages else 0,
            "waits": math.ceil(settings.queue_seconds + settings.settle_seconds),
            "result_hours": f"{settings.result_hours:g}",
            "most": {
                "code": MAX_CODE_BYTES // MIB,
                "stdin": MAX_STDIN_BYTES // MIB,
                "files": MAX_FILE_BYTES // MIB,
                "returned": MAX_BYTES_OUT // MIB,
                "files_returned": MAX_FILES_OUT,
            },
            "links": {k: v for each in features for k, v in each.links.items()} | {"Docs": "/docs"},
            "buttons": {k: v for each in features for k, v in each.buttons.items()},
            "tier_prices": [row for each in features for row in each.tier_prices],
        }
        texts = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).with_name("texts")),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        texts.filters["json"] = lambda value: msgspec.json.encode(value).decode()
        topics = by_topic([*(route for each in features for route in each.routes), resources([])])
        notes = {topic: note for each in features for topic, note in each.notes.items()}

        @functools.lru_cache(8)
        def render(name: str, _versions: object) -> bytes:
            return texts.get_template(name).render(self.facts, topics=topics, notes=notes).encode()

        self._render = render
        guidance = self._text("guidance.txt").decode()
        self.openapi = narrowed(openapi.document(settings.url, topics, guidance, languages), tiers)
        schemas = self.openapi["components"]["schemas"]
        requests = {it.operation.name: it.operation.request for of in topics.values() for it in of}
        for row in self.facts["tier_prices"]:
            if kind := requests[row.operation]:
                name = PUBLISHED[kind].name
                schemas[name] = narrowed(schemas[name], row.by_tier)
        # The other paid routes need a key or an id, so a catalog's probe would get no 402 there.
        quoted = [each for some in topics.values() for each in some if not each.operation.response]
        self.resources = [settings.url + each.path for each in quoted]

    def llms(self) -> bytes:
        return self._text("llms.txt")

    def _text(self, name: str) -> bytes:
        return self._render(name, tuple(self._versions.items()))
