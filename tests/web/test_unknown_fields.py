"""No route charges for a request that it understood only in part."""

import json

import pytest

from harness.services import api_key, program
from tests.support.ledger import balance
from tests.support.mcp import execute
from tests.support.messages import names

RUN = {"code": "print(1)", "language": "python"}
FUSION = "/compat/sandboxfusion/{key}/run_code"


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        ("/api/execute", program("1", checks=[{"in": "1"}]), "checks"),
        ("/api/execute", program("1", limits={"cpu": 1}), "limits"),
        ("/api/execute", program("1") | dict.fromkeys(map(str, range(65)), 1), "64"),
        ("/api/execute", program("1", test_code="assert 0"), "test_code"),
        ("/api/execute", program("1", idempotencyKey="k"), "idempotencyKey"),
        ("/api/execute?timeout=1", program("1"), "timeoutSecs body"),
        ("/api/execute?tier=premium", program("1"), "tier body"),
        (FUSION, RUN | {"input": "1"}, "input stdin"),
        (FUSION, RUN | {"timeoutSecs": 1}, "timeoutSecs run_timeout"),
        (FUSION, RUN | {"tier": "premium"}, "tier"),
        (FUSION, RUN | {"receipt": True}, "receipt"),
        ("/api/agents", {"name": "a", "credit": 5}, "amount"),
        ("/api/agents", {"name": "a", "daily_limt": 5}, "daily_limt dailyLimit"),
        ("/api/agents?public=false", {"name": "a"}, '"private": true'),
        ("/api/agents/topup", {"ammount": 5}, "amount"),
        ("/api/agents/topup?amount=5", {}, "amount body"),
        ("/api/agents/me/withdraw?amount=0.1", {}, "amount body"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_an_order_with_an_option_that_would_be_lost_is_a_free_400(service, path, body, named):
    (_, key), before = await service.agent(funds=1_000_000), service.revenue()
    paying = key | service.wallet().pay(100_000) if "agents" in path else key

    reply = await service.http.post(path.format(key=api_key(key)), json=body, headers=paying)

    assert reply.status_code == 400
    assert names(reply.json()["message"], named)
    assert (await balance(service, key), service.revenue()) == (1, before)


@pytest.mark.parametrize(
    "more", [{"tests": [{}]}, {"checks": json.dumps([{}])}, {"timeoutSecs": '1, "stdin": "a"'}]
)
async def test_a_tools_arguments_are_held_to_the_same_rule_even_in_a_string(service, more):
    _, key = await service.agent(funds=1_000_000)

    result = await execute(service, RUN | more, headers=key)

    assert result.is_error
    assert result.structured_content["message"].startswith(*more)
    assert await balance(service, key) == 1
