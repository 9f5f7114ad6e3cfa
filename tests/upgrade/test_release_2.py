"""What the second release added: channels, metered keys, withdrawals and compressed results."""

import pytest

from tests.upgrade.release import RELEASES, Copy, holds, serving
from tollbox import Client


@pytest.fixture(
    scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)]
)
def second(request, tmp_path_factory, isolation):
    postgres = request.getfixturevalue("postgres") if request.param == "postgres" else None
    with serving(Copy(RELEASES[1], tmp_path_factory.mktemp("release"), postgres)) as service:
        yield service


def test_a_compressed_result_is_served_and_a_metered_key_keeps_its_balance(second):
    purchase, metered = second.purchases["metered_large"], second.manifest["metered"]

    reply = second.retry(purchase)

    assert reply.json()["stdout"] == purchase["answer"]["stdout"]
    assert holds(second.agent(metered["apiKey"]), metered["answer"])


def test_the_rest_of_an_open_channel_comes_back(second):
    channel = second.manifest["channels"]["open"]

    with Client(str(second.http.base_url), wallet_key=channel["walletKey"], channel=True) as client:
        refund = client.refund_channel()

    assert round(refund * 10**6) == channel["deposit"] - channel["charged"]
