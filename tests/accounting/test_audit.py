"""The audit on a free plan: a few blocks at a time, and each block once."""

import pytest
from sqlalchemy import update

from app.accounting import scan
from app.accounting.audit import audit
from app.chain import reader
from app.chain.reader import Chain
from app.chain.rpc import ChainError
from app.store.tables import claims
from harness.nodes import rpc_error
from harness.services import sql
from tests.support.ledger import claims_of, differences, unique_program
from tests.support.messages import names


@pytest.fixture
async def service(start_service, own_chain, node, database_url, monkeypatch):
    monkeypatch.setattr(reader, "REORG_SECONDS", 0)  # These tests' blocks all have one time.
    node.limit_logs(5)
    return await start_service(own_chain, rpc_url=node.url, database_url=database_url)


async def sell_and_wait(service, blocks):
    wallet = service.wallet()
    assert (await service.execute(unique_program(), wallet.pay())).status_code == 200
    service.chain.ask("anvil_mine", blocks, 0)
    return claims_of(service, wallet.address)[0]


def blocks_scanned(node):
    scanned, limited = [], node.before["eth_getLogs"]

    async def note(params):
        if (refused := await limited(params)) is None:
            scanned.extend(
                range(int(params[0]["fromBlock"], 16), int(params[0]["toBlock"], 16) + 1)
            )
        return refused

    node.before["eth_getLogs"] = note
    return scanned


async def test_an_audit_reads_only_what_is_new_and_still_checks_every_claim(service, node):
    old = await sell_and_wait(service, 60)
    assert await differences(service) == []
    read_before = int(service.chain.ask("eth_blockNumber"), 16)
    await sell_and_wait(service, 30)
    scanned = blocks_scanned(node)

    assert await differences(service) == []

    assert min(scanned) >= read_before - 1
    assert len(scanned) == len(set(scanned))
    sql(service, update(claims).where(claims.c.id == old.id).values(amount=1))
    [difference] = await differences(service)
    assert names(difference, f"{old.id} paid")


async def test_a_reorg_behind_the_checkpoint_is_noticed(service):
    claim = await sell_and_wait(service, 15)
    sql(service, update(claims).values(check_at=None, paid_at=1))
    assert await differences(service) == []
    mined_in = service.chain.ask("eth_getTransactionReceipt", claim.tx)["blockNumber"]

    depth = int(service.chain.ask("eth_blockNumber"), 16) - int(mined_in, 16) + 1
    service.chain.ask("anvil_reorg", depth, [])

    [difference] = await differences(service)
    assert names(difference, f"{claim.id} paid")


async def test_an_interrupted_audit_shows_progress_and_goes_on_where_it_stopped(
    service, node, monkeypatch
):
    monkeypatch.setattr(scan, "_CHECKPOINT_SECONDS", 1e-3)
    await sell_and_wait(service, 60)
    scanned, said = blocks_scanned(node), []
    working = node.before["eth_getLogs"]

    async def quota_runs_out(params):
        if len(scanned) >= 30:
            return rpc_error(429, 429, "Monthly capacity limit exceeded.")
        return await working(params)

    node.before["eth_getLogs"] = quota_runs_out
    with service.database() as database:
        async with Chain(node.url, service.terms.network, patience=0.3) as chain:
            with pytest.raises(ChainError, match="Monthly capacity limit exceeded"):
                await audit(database, chain, service.terms.payee, said.append)
    node.before["eth_getLogs"], first_run = working, len(scanned)

    assert await differences(service) == []
    assert "blocks" in said[-1]
    assert scanned[first_run] > scanned[0] + 15


async def test_the_command_paces_itself_under_a_rate_limit(service, node):
    await sell_and_wait(service, 100)
    node.per_second = 15

    done = await service.command("ledger", "audit")

    assert done.returncode == 0, done.stdout
    assert node.asked["refused"]
