"""Takes a request's fields and returns its answer, with a real sandbox but no payment."""

import base64
from contextlib import asynccontextmanager

from app.executions.request import read_program
from app.executions.result import describe
from app.sandbox.tiers import TIERS
from app.server import wiring
from app.settings import read_settings
from tests.support.services import program, variables

PNG = b"\x89PNG\r\n\x1a\n"


@asynccontextmanager
async def running_on(isolation, pool_mib=96):
    async with wiring.engine(read_settings(variables(pool_mib=pool_mib)), isolation) as engine:

        async def run(code, language="python", tier="standard", **more):
            fields = program(code, language, **more)
            wanted = read_program(fields, TIERS[tier], languages=engine.languages)
            async with engine.reserve(wanted, "tester") as start:
                return describe("exec_test", wanted, await start(None), engine.languages)

        yield run


def returned(result):
    return {
        file.path: base64.b64decode(file.content) if file.encoding == "base64" else file.content
        for file in result["files"]
    }


def omitted(result):
    return {each.path: each.reason for each in result["omittedFiles"]}
