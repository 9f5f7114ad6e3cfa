"""POST /compat/sandboxfusion/{apiKey}/run_code. Its clients can send a key only in the path."""

import asyncio
from typing import Annotated, Any
from weakref import WeakValueDictionary

from litestar import Router, post
from litestar.params import PathParameter
from litestar.types import ASGIApp, Receive, Scope, Send
from msgspec import Struct, field
from msgspec.structs import replace

from app.agents.registry import Agents
from app.compat.sandboxfusion.fusion_order import QueuedRunOrder, Turns
from app.compat.sandboxfusion.messages import RunCodeRequest, RunCodeResult
from app.concurrency import in_thread_if
from app.executions.engine import Engine
from app.executions.offers import TOPIC
from app.executions.request import case_input, check_run
from app.sandbox.program import COMPILE_SECONDS, Program, path_fault
from app.sandbox.tiers import LARGE, SMALLEST, Tier
from app.settings import Prices
from app.units import MIB
from app.web.bodies import LARGE_BODY, Incoming, is_large, read_message
from app.web.injection import Given, provide
from app.web.operations import Operation
from app.web.paywall import Paywall
from tollbox.contract.errors import InvalidError
from tollbox.contract.runs import ProgramRequest, Upload

_COMPILER_OPTIONS = {"cpp": ["-std=gnu++17", "-lcrypto", "-lssl"]}
_SPARE_SECONDS = 8
_DESCRIBED = Operation(
    TOPIC,
    "sandboxFusionRunCode",
    "The same call in SandboxFusion's form, paid from the key in the path",
    RunCodeResult,
    RunCodeRequest,
    errors=(401, 402, 409, 410, 504),
    description="It waits for a sandbox where the paid call would be refused.",
)


class Seller(Struct, frozen=True):
    paywall: Paywall
    agents: Agents
    engine: Engine
    prices: Prices
    turns: Turns = field(default_factory=WeakValueDictionary)


def _tiers(engine: Engine) -> list[Tier]:
    return [tier for tier in engine.capacity.tiers.values() if tier not in (SMALLEST, LARGE)] or [
        SMALLEST
    ]


def _tier(asked: RunCodeRequest, engine: Engine) -> Tier:
    """From standard up, the first that has the time and the memory; else the largest."""
    offered, memory = _tiers(engine), asked.memory_limit * MIB
    fitting = (t for t in offered if t.seconds >= asked.run_timeout and t.memory >= memory)
    tier = next(fitting, offered[-1])
    return replace(tier, cpu=min(tier.cpu, 1))  # A test uses one core, so more of them fit at once.


def _program(asked: RunCodeRequest, engine: Engine) -> Program:
    given = asked.files.items()
    files = [Upload(path, content, "base64") for path, content in given if content is not None]
    fetched = [name.removeprefix("./") for name in asked.fetch_files]
    for index, path in enumerate(fetched):
        if fault := path_fault(path):
            raise InvalidError("invalid_request", f"fetch_files[{index}] {fault}.")
    ours = ProgramRequest(
        code=asked.code,
        language=asked.language,
        files=files,
        timeout_secs=asked.run_timeout,
        compiler_options=_COMPILER_OPTIONS.get(asked.language, []),
    )
    return replace(
        check_run(ours, _tier(asked, engine), engine.languages).program(),
        stdin=case_input("stdin", asked.stdin),
        compile_seconds=min(asked.compile_timeout, COMPILE_SECONDS),
        returns_all_files=bool(fetched),
        has_large_stack=True,
        returned_uploads=frozenset(fetched),
    )


def _retryable(app: ASGIApp) -> ASGIApp:
    """verl tries again only after a 504, and takes any other refusal for a failed test."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_as_504(message: Any) -> None:
            await send(
                message | {"status": 504} if message.get("status") in (429, 503) else message
            )

        await app(scope, receive, send_as_504)

    return serve


async def run_code(
    request: Incoming, key: Annotated[str, PathParameter(name="apiKey")], seller: Given[Seller]
) -> ASGIApp:
    arrived = asyncio.get_running_loop().time()
    agent, engine = await seller.agents.authenticate(key), seller.engine
    asked = await read_message(request, RunCodeRequest, LARGE_BODY, engine.languages)
    program = await in_thread_if(is_large(request), lambda: _program(asked, engine))
    # verl waits for both time limits and ten seconds, and the run itself may take its own.
    deadline = (
        arrived + asked.compile_timeout + _SPARE_SECONDS - (program.most_seconds - program.seconds)
    )
    price = seller.prices[program.tier.name]
    order = await in_thread_if(
        is_large(request),
        lambda: QueuedRunOrder(engine, program, price, asked.fetch_files, seller.turns, deadline),
    )
    return seller.paywall.sell(request, order, seller.agents.credit_of(agent))


def router(paywall: Paywall, agents: Agents, engine: Engine, prices: Prices) -> Router:
    charged = {tier.name: prices[tier.name] for tier in _tiers(engine)}
    priced = replace(_DESCRIBED, credit_prices=charged)
    route = post("/{apiKey:str}/run_code", operation=priced, middleware=[_retryable])
    return Router(
        "/compat/sandboxfusion",
        route_handlers=[route(run_code)],
        dependencies=provide(seller=Seller(paywall, agents, engine, prices)),
    )
