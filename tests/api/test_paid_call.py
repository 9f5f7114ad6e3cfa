import asyncio

from app.http import contract
from tests.rig.services import program
from tests.rig.wallets import PRICE, decoded


async def test_a_payment_buys_the_advertised_example(open_shop, each_backend, database_url):
    shop = await open_shop(walls=each_backend, database_url=database_url)
    example = contract.schema("execute-request")["examples"][0]
    assert (await shop.execute(example)).status_code == 402

    reply = await shop.execute(example, shop.wallet().pay())

    assert reply.json()["output"] == "6\n"
    assert decoded(reply.headers["payment-response"])["success"] is True
    assert shop.takings() == PRICE


async def test_twenty_copies_of_one_payment_run_once(open_shop, database_url):
    shop = await open_shop(database_url=database_url)
    wallet, body = shop.wallet(), program("import secrets; print(secrets.token_hex())")
    authorization = wallet.authorize()
    copies = [wallet.header(authorization, version) for version in (1, 2)] * 10

    replies = await asyncio.gather(*(shop.execute(body, copy) for copy in copies))

    assert {reply.status_code for reply in replies} == {200}
    assert len({reply.content for reply in replies}) == 1
    assert (await shop.http.get("/health.json")).status_code == 200
    assert shop.takings() == PRICE


async def test_a_burst_of_fifty_calls_is_all_served(shop):
    wallet, before = shop.wallet(), shop.takings()
    calls = [shop.execute(program(f"print({n})", tier="standard"), wallet.pay()) for n in range(50)]

    replies = await asyncio.gather(*calls)

    assert [reply.json().get("output") for reply in replies] == [f"{n}\n" for n in range(50)]
    assert shop.takings() - before == 50 * PRICE


async def test_credit_pays_and_each_result_carries_the_balance(open_shop, database_url):
    shop = await open_shop(database_url=database_url)
    bought = await shop.http.post(
        "/api/agents", json={"name": "a"}, headers=shop.wallet().pay(100_000)
    )
    key = {"Authorization": f"Bearer {bought.json()['apiKey']}"}

    replies = [await shop.execute(program("print(1)"), key) for _ in range(6)]

    assert [reply.json().get("balance") for reply in replies] == [0.08, 0.06, 0.04, 0.02, 0, None]
    assert replies[-1].status_code == 402
    assert (await shop.command("ledger", "audit")).returncode == 0
