"""A service on a local chain, for the checks that pay for each of their programs."""

import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from app.devnet import anvil
from app.server import wiring
from app.settings import read_settings
from harness.services import in_process, on_chain
from tollbox.contract.money import dollars


@asynccontextmanager
async def paid_service(languages):
    settings = read_settings(languages=",".join(languages))
    isolation = wiring.isolation(settings, for_strangers=False)
    isolation.build(print)
    binary = anvil.install(settings.runtime_dir, print)
    with (
        tempfile.TemporaryDirectory() as scratch,
        anvil.running(binary, Path(scratch), lasting=False) as chain,
    ):
        async with in_process(chain, isolation, on_chain(chain, Path(scratch))) as service:
            yield service
            print(f"The payee received ${dollars(service.revenue())}.")
