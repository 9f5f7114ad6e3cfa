"""A web page that the developer happens to visit gets no money to run programs with."""

import httpx
import pytest

from app.devnet.service import faucet
from app.web.asgi import application


@pytest.mark.parametrize(
    ("origin", "status"),
    [("http://localhost:5173", 200), ("https://localhost.example", 403), ("null", 403)],
)
async def test_only_pages_of_this_machine_may_use_the_faucet(chain, origin, status):
    transport = httpx.ASGITransport(application([faucet(chain)]))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
        body = {"address": "0x" + "12" * 20}
        reply = await http.post("/dev/faucet", json=body, headers={"Origin": origin})

    assert reply.status_code == status
