"""Takes a request's fields and returns its answer, with a real sandbox but no payment."""

import base64
from contextlib import asynccontextmanager
from types import SimpleNamespace

import msgspec

from app.executions.paid_request import check_execution
from app.executions.run_orders import RunOrder
from app.server import wiring
from app.settings import read_settings
from app.web import contract
from harness.services import program, variables
from tollbox.contract.runs import ExecuteRequest, File, OmittedFile

PNG = b"\x89PNG\r\n\x1a\n"


@asynccontextmanager
async def running_on(isolation, pool_mib=96):
    """Its payer comes back, so on the native backend most of Python's sandboxes are forked."""
    async with wiring.engine(read_settings(variables(pool_mib=pool_mib)), isolation) as engine:

        async def run(code, language="python", tier="standard", **more):
            asked = contract.convert(
                ExecuteRequest, program(code, language, tier, **more), engine.languages
            )
            request = check_execution(asked, engine.languages)
            order = RunOrder(engine, request.program(), 0, grading=request.grading)
            async with order.reserve("tester") as work:
                order.on_settlement_ended()
                fulfilled = await work(SimpleNamespace(id="test", amount=0, metered=False))
            order.on_spooled()
            result = msgspec.json.decode(fulfilled.body)
            result["files"] = msgspec.convert(result["files"], list[File])
            return result | {
                "omittedFiles": msgspec.convert(result["omittedFiles"], list[OmittedFile])
            }

        yield run


def returned(result):
    return {
        file.path: base64.b64decode(file.content) if file.encoding == "base64" else file.content
        for file in result["files"]
    }


def omitted(result):
    return {each.path: each.reason for each in result["omittedFiles"]}
