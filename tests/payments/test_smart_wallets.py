"""A payer with code is asked through EIP-1271, as USDC asks it."""

import pytest
from eth_abi import encode
from eth_account import Account

from harness.wallets import PRICE
from tests.support import tokens
from tests.support.ledger import repeatable, status_and_code, unique_program

BAD_SIGNATURE = (402, "invalid_exact_evm_payload_signature")


def funded_contract(service, owner, rounds=0):
    address = tokens.smart_wallet(service.chain, owner.address, rounds)
    service.chain.mint(address, PRICE)
    return address.lower()


def wrapped(authorization, factory, calldata):
    """As ERC-6492 has it."""
    kinds, suffix = ["address", "bytes", "bytes"], b"\x64\x92" * 16
    return tokens.resigned(
        authorization, lambda inner: encode(kinds, [factory, calldata, inner]) + suffix
    )


@pytest.mark.parametrize("is_wrapped", [False, True])
async def test_a_contract_wallet_pays_with_its_owners_signature_only(service, runs, is_wrapped):
    owner, stranger = service.wallet(0), service.wallet(0)
    address = funded_contract(service, owner)
    signed = owner.authorize(payer=address)

    assert (
        status_and_code(await service.execute(unique_program(), stranger.pay(payer=address)))
        == BAD_SIGNATURE
    )
    reply = await service.execute(
        unique_program(), owner.header(wrapped(signed, address, b"") if is_wrapped else signed)
    )

    assert (reply.status_code, runs.started, service.chain.balance(address)) == (200, 1, 0)


async def test_a_delegated_account_pays_if_its_delegate_speaks_for_it(service, runs):
    wallet = service.wallet(2 * PRICE)

    tokens.delegate(service.chain, wallet.account, tokens.mute_contract(service.chain))
    assert status_and_code(await service.execute(unique_program(), wallet.pay())) == BAD_SIGNATURE
    assert runs.started == 0

    second_key = service.wallet(0)
    tokens.delegate(
        service.chain, wallet.account, tokens.smart_wallet(service.chain, second_key.address)
    )
    reply = await service.execute(unique_program(), second_key.pay(payer=wallet.address.lower()))
    assert (reply.status_code, service.chain.balance(wallet.address)) == (200, PRICE)


async def test_a_wallet_that_burns_gas_or_asks_for_a_deployment_costs_the_relayer_nothing(service):
    relayer, owner = Account.from_key(service.settings.relayer_key).address, service.wallet(0)
    ether = service.chain.ask("eth_getBalance", relayer, "latest")
    undeployed = Account.create().address.lower()
    service.chain.mint(undeployed, PRICE)
    factory_call = tokens.call("mint(address,uint256)", owner.address, 1)

    for authorization in (
        owner.authorize(payer=funded_contract(service, owner, rounds=10_000)),
        wrapped(owner.authorize(payer=undeployed), service.terms.network.usdc, factory_call),
    ):
        assert (
            status_and_code(await service.execute(unique_program(), owner.header(authorization)))
            == BAD_SIGNATURE
        )

    assert service.chain.ask("eth_getBalance", relayer, "latest") == ether


async def test_a_wallet_that_reverts_only_when_mined_gets_three_transactions(start_service):
    service = await start_service()
    wallet, relayer = service.wallet(), Account.from_key(service.settings.relayer_key).address
    # It says yes while the gas price is zero, as it is in a simulation.
    two_faced = "0x3a601457631626ba7e60e01b60005260206000f35b60006000fd"
    service.chain.ask("anvil_setCode", wallet.address, two_faced)
    body, header = unique_program(), repeatable(wallet.pay())

    replays = [(await service.execute(body, header)).status_code for _ in range(6)]
    fresh = await service.execute(body | {"stdin": "another"}, wallet.pay())

    assert (replays, status_and_code(fresh)) == ([402] * 6, (429, "payments_failed"))
    assert service.chain.ask("eth_getTransactionCount", relayer, "latest") == "0x3"
