"""The facts that every document, page and tool description is made from."""

import math
import re
from pathlib import Path
from typing import Any

import jinja2
import msgspec

from app.api import contract
from app.api.discovery import openapi
from app.api.discovery.operations import by_topic
from app.api.offers import RUN_DESCRIPTION
from app.executions.request import MAX_CODE_BYTES, MAX_FILE_BYTES, MAX_STDIN_BYTES
from app.payments.networks import NETWORKS
from app.sandbox.program import MAX_BYTES_OUT, MAX_FILES_OUT
from app.sandbox.runtime import Packages
from app.sandbox.tiers import MIB, TIERS
from app.settings import Settings, dollars


def _named(pin: str) -> str:
    return re.sub(r"==|(?<=.)@", " ", pin)


class Catalog:
    def __init__(self, settings: Settings, health: dict[str, Any]) -> None:
        """`health` is a report, which has the tiers and each language's real version."""
        packages = msgspec.structs.asdict(Packages.read(settings.packages_file))
        self.facts: dict[str, Any] = {
            "url": settings.url,
            "description": RUN_DESCRIPTION,
            "network": NETWORKS[settings.network],
            "tiers": health["tiers"],
            "languages": health["languages"],
            "packages": {kind: [_named(pin) for pin in pins] for kind, pins in packages.items()},
            "least_price": dollars(min(settings.prices[tier] for tier in TIERS)),
            "one_price": len({settings.prices[tier] for tier in TIERS}) == 1,
            "example": contract.schema("execute-request")["examples"][0],
            "answer": contract.schema("execute-response")["examples"][0],
            "statuses": contract.schema("execute-response")["properties"]["status"]["enum"],
            "waits": math.ceil(settings.queue_seconds + settings.settle_seconds),
            "result_hours": f"{settings.result_hours:g}",
            "most": {
                "code": MAX_CODE_BYTES // MIB,
                "stdin": MAX_STDIN_BYTES // MIB,
                "files": MAX_FILE_BYTES // MIB,
                "returned": MAX_BYTES_OUT // MIB,
                "files_returned": MAX_FILES_OUT,
            },
            "has_feed": settings.feed,
            "has_workspaces": settings.workspaces,
            "workspace_prices": {tier: dollars(settings.workspace_prices[tier]) for tier in TIERS},
            "workspace_minutes": f"{settings.workspace_minutes:g}",
        }
        texts = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).with_name("texts")),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        texts.filters["json"] = lambda value: msgspec.json.encode(value).decode()
        topics = by_topic(settings)

        def text(name: str) -> str:
            return texts.get_template(name).render(self.facts, topics=topics)

        self.llms, self.sandbox = text("llms.txt"), text("sandbox.txt")
        self.openapi = openapi.document(settings, text("guidance.txt"))
        # The other paid routes need a key or an id, so a catalog's probe would get no 402 there.
        quoted = [each for some in topics.values() for each in some if each.response is None]
        self.resources = [settings.url + each.route.split()[1] for each in quoted]
