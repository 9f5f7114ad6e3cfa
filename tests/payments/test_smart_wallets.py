"""A payer with code is asked through EIP-1271, as USDC asks it."""

import pytest
from eth_abi import encode
from eth_account import Account

from tests.rig import tokens
from tests.rig.tills import lottery, verdict
from tests.rig.wallets import PRICE

BAD_SIGNATURE = (402, "invalid_exact_evm_payload_signature")


def funded_contract(shop, owner, rounds=0):
    address = tokens.smart_wallet(shop.chain, owner.address, rounds)
    shop.chain.mint(address, PRICE)
    return address.lower()


def wrapped(authorization, factory, calldata):
    """As ERC-6492 has it."""
    kinds, suffix = ["address", "bytes", "bytes"], b"\x64\x92" * 16
    return tokens.resigned(
        authorization, lambda inner: encode(kinds, [factory, calldata, inner]) + suffix
    )


@pytest.mark.parametrize("is_wrapped", [False, True])
async def test_a_contract_wallet_pays_with_its_owners_signature_only(shop, runs, is_wrapped):
    owner, stranger = shop.wallet(0), shop.wallet(0)
    address = funded_contract(shop, owner)
    signed = owner.authorize(payer=address)

    assert verdict(await shop.execute(lottery(), stranger.pay(payer=address))) == BAD_SIGNATURE
    reply = await shop.execute(
        lottery(), owner.header(wrapped(signed, address, b"") if is_wrapped else signed)
    )

    assert (reply.status_code, runs.started, shop.chain.balance(address)) == (200, 1, 0)


async def test_a_delegated_account_pays_if_its_delegate_speaks_for_it(shop, runs):
    wallet = shop.wallet(2 * PRICE)

    tokens.delegate(shop.chain, wallet.account, tokens.mute_contract(shop.chain))
    assert verdict(await shop.execute(lottery(), wallet.pay())) == BAD_SIGNATURE
    assert runs.started == 0

    second_key = shop.wallet(0)
    tokens.delegate(shop.chain, wallet.account, tokens.smart_wallet(shop.chain, second_key.address))
    reply = await shop.execute(lottery(), second_key.pay(payer=wallet.address.lower()))
    assert (reply.status_code, shop.chain.balance(wallet.address)) == (200, PRICE)


async def test_a_wallet_that_burns_gas_or_asks_for_a_deployment_costs_the_relayer_nothing(shop):
    relayer, owner = Account.from_key(shop.settings.relayer_key).address, shop.wallet(0)
    ether = shop.chain.ask("eth_getBalance", relayer, "latest")
    undeployed = Account.create().address.lower()
    shop.chain.mint(undeployed, PRICE)
    errand = tokens.call("mint(address,uint256)", owner.address, 1)

    for authorization in (
        owner.authorize(payer=funded_contract(shop, owner, rounds=10_000)),
        wrapped(owner.authorize(payer=undeployed), shop.terms.network.usdc, errand),
    ):
        assert verdict(await shop.execute(lottery(), owner.header(authorization))) == BAD_SIGNATURE

    assert shop.chain.ask("eth_getBalance", relayer, "latest") == ether


async def test_a_wallet_that_reverts_only_when_mined_gets_three_transactions(open_shop):
    shop = await open_shop()
    wallet, relayer = shop.wallet(), Account.from_key(shop.settings.relayer_key).address
    # It says yes while the gas price is zero, as it is in a simulation.
    two_faced = "0x3a601457631626ba7e60e01b60005260206000f35b60006000fd"
    shop.chain.ask("anvil_setCode", wallet.address, two_faced)
    body, header = lottery(), wallet.pay()

    replays = [(await shop.execute(body, header)).status_code for _ in range(6)]
    fresh = await shop.execute(body | {"stdin": "another"}, wallet.pay())

    assert (replays, verdict(fresh)) == ([402] * 6, (429, "payments_failed"))
    assert shop.chain.ask("eth_getTransactionCount", relayer, "latest") == "0x3"
