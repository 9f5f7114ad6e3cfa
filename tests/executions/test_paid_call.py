import asyncio

from harness.services import program
from harness.wallets import PRICE, decoded
from tests.support.ledger import keyed
from tests.support.schemas import published


async def test_a_payment_buys_the_advertised_example(start_service, each_backend, database_url):
    service = await start_service(isolation=each_backend, database_url=database_url)
    example = published("execute-request")["examples"][0]
    assert (await service.execute(example)).status_code == 402

    reply = await service.execute(example, service.wallet().pay())

    assert reply.json()["output"] == "6\n"
    assert decoded(reply.headers["payment-response"])["success"] is True
    assert service.revenue() == PRICE


async def test_twenty_copies_of_one_payment_run_once(start_service, database_url):
    service = await start_service(database_url=database_url)
    wallet, body = service.wallet(), program("import secrets; print(secrets.token_hex())")
    authorization = wallet.authorize()
    copies = [keyed(wallet.header(authorization, version)) for version in (1, 2)] * 10

    replies = await asyncio.gather(*(service.execute(body, copy) for copy in copies))

    assert {reply.status_code for reply in replies} == {200}
    assert len({reply.json()["output"] for reply in replies}) == 1
    assert (await service.http.get("/health.json")).status_code == 200
    assert service.revenue() == PRICE


async def test_a_burst_of_fifty_calls_is_all_served(service):
    wallet, before = service.wallet(), service.revenue()
    calls = [
        service.execute(program(f"print({n})", tier="standard"), wallet.pay()) for n in range(50)
    ]

    replies = await asyncio.gather(*calls)

    assert [reply.json().get("output") for reply in replies] == [f"{n}\n" for n in range(50)]
    assert service.revenue() - before == 50 * PRICE


async def test_credit_pays_and_each_result_carries_the_balance(start_service, database_url):
    service = await start_service(database_url=database_url)
    bought = await service.http.post(
        "/api/agents", json={"name": "a"}, headers=service.wallet().pay(100_000)
    )
    key = {"Authorization": f"Bearer {bought.json()['apiKey']}"}

    replies = [await service.execute(program("print(1)"), key) for _ in range(6)]

    assert [reply.json().get("balance") for reply in replies] == [0.08, 0.06, 0.04, 0.02, 0, None]
    assert replies[-1].status_code == 402
    assert (await service.command("ledger", "audit")).returncode == 0
