"""`tollbox dev` as a process."""

from contextlib import asynccontextmanager

import httpx

from app.devnet import anvil
from harness.services import Service, as_process
from tollbox.payer import read_challenge


@asynccontextmanager
async def dev(given, log):
    service = Service(None, given)
    with (
        as_process(["dev"], given, log, forked=True) as service.process,
        httpx.Client(trust_env=False) as http,
    ):
        async with service.http:
            service.chain = anvil.Anvil(anvil.url_if_running(given["data_dir"] / "chain"), http)
            quote = await service.http.get("/api/execute")
            service.terms, _ = read_challenge(quote.headers["payment-required"])
            yield service
