"""What the buyer's commands save, and which of it pays."""

import stat

from eth_account import Account

from harness.services import api_key
from harness.wallets import PRICE

ONE = ("run", "-c", "print(1)")


async def test_a_wallet_is_private_and_never_replaced(tollbox, config_folder):
    made = await tollbox("wallet", "new")
    again = await tollbox("wallet", "new")

    file = config_folder / "wallet.key"
    assert (Account.from_key(file.read_text().strip()).address, again.returncode) == (
        made.stdout.strip(),
        1,
    )
    assert [stat.S_IMODE(each.stat().st_mode) for each in (config_folder, file)] == [0o700, 0o600]
    assert file.read_text().strip() not in made.stdout + made.stderr + again.stderr


async def test_an_empty_wallet_is_told_where_to_send_what(tollbox, service):
    address = (await tollbox("wallet", "new", "--url", service.url)).stdout.strip()

    refusals = [await tollbox(*ONE), await tollbox("wallet", "fund")]
    service.chain.mint(address, 3 * PRICE)
    ran, shown = await tollbox(*ONE), await tollbox("wallet")

    for text in (*(each.stderr for each in refusals), shown.stdout):
        assert address in text
        assert "base-sepolia" in text
    assert ("$0.02" in refusals[0].stderr, ran.stdout, "$0.04" in shown.stdout) == (
        True,
        "1\n",
        True,
    )


async def test_a_saved_key_pays_only_at_its_own_server(tollbox, service, start_service):
    other, address = await start_service(), (await tollbox("wallet", "new")).stdout.strip()
    service.chain.mint(address, 10 * PRICE)
    await tollbox("server", service.url)
    await tollbox("key", "buy")

    ran = [await tollbox(*ONE), await tollbox(*ONE, url=other.url)]
    chosen = await tollbox(*ONE, "--url", service.url, url=other.url)

    assert [each.stdout for each in (*ran, chosen)] == ["1\n"] * 3
    assert (await tollbox("key", "balance")).stdout == "$0.06\n"
    assert (other.revenue(), service.chain.balance(address)) == (PRICE, 4 * PRICE)


async def test_a_variable_comes_before_what_is_saved_and_no_key_is_lost(
    tollbox, service, config_folder
):
    keys, wallet = (
        [api_key((await service.agent(funds=n * PRICE))[1]) for n in (1, 2)],
        service.wallet(),
    )
    for key in keys:
        await tollbox("key", "save", "--url", service.url, typed=f"{key}\r\n")

    await tollbox(*ONE, wallet_key=wallet.account.key.hex())
    stray = await tollbox(*ONE, api_key=keys[0])

    assert ((await tollbox("key", "balance")).stdout, stray.returncode) == ("$0.04\n", 1)
    newer, older = (line.split() for line in (await tollbox("key", "list")).stdout.splitlines())
    await tollbox("key", "use", older[0])
    assert (newer[1], (await tollbox("key", "balance")).stdout) == ("$0.04", "$0.02\n")


async def test_balances_are_read_only_so_often(start_service):
    service = await start_service()
    path = f"/api/wallets/{service.wallet().address}"

    statuses = [(await service.http.get(path)).status_code for _ in range(100)]

    assert (statuses[0], 429 in statuses) == (200, True)
    assert (await service.http.get("/api/wallets/me")).status_code == 400
