"""Cases through the paid call."""

import json

import pytest

from app.units import MIB
from harness.services import program
from harness.wallets import PRICE
from tests.support.ledger import as_stored, repeatable
from tests.support.mcp import execute
from tests.support.messages import names
from tests.support.schemas import fitting

CASES = [{"stdin": str(n), "expectedOutput": str(2 * n)} for n in range(3)]
JOB = program("print(2 * int(input()))", cases=CASES)


async def test_one_payment_buys_all_the_cases_and_is_bound_to_them(service):
    payment, before = repeatable(service.wallet().pay()), service.revenue()

    result, again = [(await service.execute(JOB, payment)).json() for _ in range(2)]

    fitting("execute-response", result)
    assert (result["success"], result["passed"], as_stored(again)) == (True, 3, result)
    changes = [{"compare": "exact"}, {"tolerance": 0}, {"caseTimeoutSecs": 3}, {"cases": None}]
    for last in (
        {"stdin": "9"},
        {"expectedOutput": "9"},
        {"args": ["9"]},
        {"expectedOutput": None},
    ):
        changes.append({"cases": [*CASES[:2], CASES[2] | last]})
    for change in changes:
        assert (await service.execute(JOB | change, payment)).status_code == 409, change
    assert service.revenue() - before == PRICE


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"cases": []}, "cases list 500"),
        ({"cases": [{}] * 501}, "cases 500"),
        ({"cases": ["1"]}, "cases[0] object"),
        ({"cases": [{"expectedOutput": 3}]}, "cases[0].expectedOutput string"),
        ({"cases": [{"expected_output": "3"}]}, "expectedOutput"),
        ({"cases": [{"output": "3"}]}, "expectedOutput"),
        ({"cases": [{"expected": "3"}]}, "expectedOutput"),
        ({"cases": [{"input": "3"}]}, "stdin"),
        ({"cases": [{"args": ["\0"]}]}, "cases[0].args NUL"),
        ({"cases": [{}, {"expectedOutput": "a" * (MIB + 1)}]}, "cases[1].expectedOutput"),
        ({"caseTimeoutSecs": 10**400}, "caseTimeoutSecs"),
        ({"tolerance": 10**400}, "tolerance"),
        ({"caseTimeoutSecs": 11}, "10 basic"),
        ({"compare": "EXACT", "tolerance": 0.1}, "tolerance exact"),
        ({"compare": "exact", "tolerance": 0}, "tolerance exact"),
        ({"cases": [{"stdin": "1"}], "tolerance": 0.1}, "tolerance expectedOutput"),
        ({"mode": "notebook"}, "cases script"),
        ({"cases": None, "compare": "exact"}, "compare cases"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_bad_cases_are_named_and_cost_nothing(service, change, cause):
    before = service.revenue()

    reply = await service.execute(JOB | change, service.wallet().pay())

    assert reply.is_client_error
    assert names(reply.json()["message"], cause)
    # A near miss gets its own suggestion, not the list of every field.
    assert not names(reply.json()["message"], "stdin expectedOutput")
    assert service.revenue() == before


async def test_an_exact_comparison_takes_input_and_output_as_the_bytes_that_they_are(service):
    pairs = [("a\r\n", "a\r\n"), ("a\n", "a\r\n"), ("a\r\n", "a\n"), ("\ufeffa", "a")]
    cases = [{"stdin": given, "expectedOutput": wanted} for given, wanted in pairs]
    job = program("cat", "bash", cases=cases, compare="exact", caseTimeoutSecs=10)

    result = (await service.execute(job, service.wallet().pay())).json()

    assert [case["passed"] for case in result["cases"]] == [True, False, False, False]


async def test_over_mcp_the_failures_come_first_and_the_rest_is_a_link(service):
    cases = [{"stdin": "a" * 900}] * 199 + [{"stdin": "b", "expectedOutput": "c"}]
    job = program("cat", "bash", "standard", cases=json.dumps(cases))

    facts = (await execute(service, job, headers=(await service.agent())[1])).structured_content

    assert (facts["passed"], facts["cases"][0]["index"]) == (199, 199)
    assert len(json.dumps(facts)) < 12_000
    assert len((await service.http.get(facts["links"][0]["uri"])).json()["cases"]) == 200
