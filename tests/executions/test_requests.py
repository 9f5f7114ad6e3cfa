import json

import pytest

from app.units import MIB
from app.web.bodies import LARGE_BODY
from harness.services import program
from tests.support.messages import names
from tests.support.results import EVERY_STATUS, check_result
from tests.support.schemas import fitting

GOOD = program("print('ž🙂')")
TEXT = json.dumps(GOOD, ensure_ascii=False, indent=1)


@pytest.fixture(scope="module")
async def key(service):
    return (await service.agent())[1]


@pytest.fixture
async def refusal(service):
    """Sends a body unpaid, with a payment and with a key: each time the same error, for free."""
    wallet, before, (_, key) = (
        service.wallet(),
        service.revenue(),
        await service.agent(funds=20_000),
    )

    async def send(content):
        answers = set()
        for paying in ({}, wallet.pay(), key):
            body = content() if callable(content) else content
            reply = await service.http.post("/api/execute", content=body, headers=paying)
            fitting("error", reply.json())
            answers.add((reply.status_code, reply.json()["message"]))
        assert service.revenue() == before
        assert (await service.http.get("/api/agents/me", headers=key)).json()["balance"] == 0.02
        [answer] = answers
        return answer

    return send


def file(path, **more):
    return {"path": path, "content": "", **more}


@pytest.mark.parametrize(("status", "fields"), EVERY_STATUS)
async def test_every_kind_of_result_is_a_200_that_fits_the_schema(service, key, status, fields):
    check_result(await service.execute(fields, key), status)


@pytest.mark.parametrize(
    ("spellings", "code", "main"),
    [
        (["JavaScript", "js", "NODE"], "console.log(__filename)", "main.js"),
        (["TypeScript", "ts"], "console.log(__filename)", "main.ts"),
        ([" Python ", "py", "Python3"], "print(__file__)", "main.py"),
        (["BASH", "sh", "shell"], "echo $0", "main.sh"),
    ],
)
async def test_choices_may_be_in_any_case_or_an_alias(service, key, spellings, code, main):
    for spelling in spellings:
        reply = await service.execute(program(code, spelling, "Basic"), key)

        assert reply.json()["output"].endswith(f"{main}\n")


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (TEXT.encode(), None),
        (TEXT.encode(), "application/x-www-form-urlencoded"),
        (TEXT.replace("\n", "\r\n").encode("utf-8-sig"), "text/plain"),
        (TEXT.encode("utf-16"), "application/json"),
        (TEXT.encode("utf-16-be"), "application/json"),
        (json.dumps(GOOD | {"stdin": '",' + "a," * 50_000}).encode("utf-16"), None),
        (json.dumps(GOOD | {"stdin": '\\"[{' * 50_000}).encode(), None),
        (json.dumps(GOOD | {"stdin": None, "files": None, "metadata": {"a": [1]}}).encode(), None),
        (f'{TEXT[:-1]}, "_meta": {"[" * 63}{"]" * 63}}}'.encode(), None),
    ],
    ids=["bare", "curl", "BOM", "UTF-16", "BE", "UTF-16 CSV", "brackets", "nulls", "extra"],
)
async def test_a_body_is_read_however_it_was_saved_or_labelled(service, key, body, content_type):
    headers = key | ({"content-type": content_type} if content_type else {})

    reply = await service.http.post("/api/execute", content=body, headers=headers)

    assert reply.json().get("output") == "ž🙂\n", reply.text


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"code": None}, "code string"),
        ({"code": ""}, "code string"),
        ({"code": ["print(1)"]}, "code string"),
        ({"tier": "gold"}, "tier basic standard premium"),
        ({"language": 3}, "language javascript typescript python bash"),
        ({"stdin": 5}, "stdin string"),
        ({"timeoutSecs": 0}, "timeoutSecs number 0"),
        ({"timeoutSecs": "5"}, "timeoutSecs number 0"),
        ({"timeoutSecs": True}, "timeoutSecs number 0"),
        ({"timeoutSecs": 11}, "timeoutSecs 10 basic"),
        ({"timeoutSecs": 10**400}, "timeoutSecs"),
        ({"timeout": 5}, "timeout timeoutSecs"),
        ({"timeout_ms": 5}, "timeout_ms timeoutSecs"),
        ({"StdIn": "x"}, "StdIn stdin"),
        ({"testCases": [{}]}, "testCases cases"),
        ({"tests": [{}]}, "tests cases"),
        ({"input": "x"}, "input stdin"),
        ({"stdni": "x"}, "stdni stdin"),
        ({"tolerence": 1}, "tolerence tolerance"),
        ({"time_limit_ms": 1}, "time_limit_ms timeoutSecs"),
        ({"cases": [{"expect": "2"}]}, "cases[0].expect expectedOutput"),
        (
            {"expected_output": "2"},
            "expected_output expectedOutput cases",
        ),
        (
            {"cases": [{}, {"gold": "2"}]},
            "cases[1].gold stdin args expectedOutput",
        ),
        (
            {"files": [file("a", base64=True)]},
            "files[0].base64 path content encoding",
        ),
        ({"files": {"a": "b"}}, "files list 1000"),
        ({"files": [file("a")] * 1001}, "files list 1000"),
        ({"files": ["a"]}, "files[0] object"),
        ({"files": [{"path": "a"}]}, "files[0].content string"),
        ({"files": [file("a", encoding="hex")]}, "files[0].encoding utf-8 base64"),
        (
            {"files": [file("a", content="ž", encoding="Base64")]},
            "files[0].content base64",
        ),
        ({"files": [file("/a")]}, "files[0].path relative"),
        ({"files": [file("main.py")]}, "files[0].path main.py"),
        (
            {"files": [file("a"), file("a/b")]},
            "files[1].path",
        ),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
async def test_a_bad_field_is_named_with_what_is_allowed(refusal, change, named):
    status, message = await refusal(json.dumps(GOOD | change))

    assert status == 400
    assert names(message, named)
    # A near miss gets its own suggestion, not the list of every field.
    assert not names(message, "stdin timeoutSecs")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (TEXT[:-1], "JSON line 5"),
        ("code=1&tier=basic", "JSON"),
        ("[]", "JSON object"),
        (f'{TEXT[:-1]}, "code": "2"}}', "code twice"),
        (f'{TEXT[:-1]}, "cases": [{{"stdin": "1", "stdin": "2"}}]}}', "stdin twice"),
        (json.dumps(TEXT), "JSON object"),
        (TEXT.replace("🙂", "").encode("cp1250"), "UTF-8"),
        (json.dumps(program("\ud83d")), "Unicode"),
        (f'{TEXT[:-1]}, "timeoutSecs": NaN}}', "number"),
        (f'{TEXT[:-1]}, "timeoutSecs": 1e999}}', "timeoutSecs"),
        (f'{TEXT[:-1]}, "timeoutSecs": {"9" * 5000}}}', "number"),
        (f'{TEXT[:-1]}, "stdin": {"[" * 500}{"]" * 500}}}', "nested"),
        ("[" * 100_000, "nested"),
        ('{"a":' * 100_000, "nested"),
    ],
    ids=lambda value: repr(value[-24:]),
)
async def test_a_body_that_cannot_be_read_is_told_why(refusal, body, cause):
    status, message = await refusal(body)

    assert status == 400
    assert names(message, cause)


@pytest.mark.parametrize(
    ("field", "value", "named"),
    [
        ("code", lambda: "ž" * (MIB // 2 + 1), "code 1 MiB"),
        ("stdin", lambda: "x" * (MIB + 1), "stdin 1 MiB"),
        ("files", lambda: [file("a", content="x" * (16 * MIB + 1))], "files 16 MiB"),
        ("note", lambda: [0] * 30_000, "20000"),
        ("note", lambda: "x" * LARGE_BODY, f"body {LARGE_BODY}"),
    ],
)
async def test_too_much_is_a_413_that_names_the_limit(refusal, field, value, named):
    status, told = await refusal(json.dumps(GOOD | {field: value()}, ensure_ascii=False))

    assert status == 413
    assert names(told, named)


async def test_a_chunked_body_has_the_same_limit(refusal, service, key):
    async def chunked(padding=LARGE_BODY // MIB):
        yield TEXT.encode()
        for _ in range(padding):
            yield b" " * MIB

    assert (await refusal(chunked))[0] == 413
    assert (await service.http.post("/api/execute", content=chunked(2), headers=key)).is_success


@pytest.mark.parametrize("body", ["", " {}\r\n", "\ufeff"])
async def test_an_empty_body_asks_for_the_price_unless_it_brings_money(service, body):
    for paying, status in (({}, 402), (service.wallet().pay(), 400)):
        reply = await service.http.post("/api/execute", content=body, headers=paying)

        assert reply.status_code == status
        fitting("error", reply.json())


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [("GET", "/api/nothing", 404), ("PUT", "/api/execute", 405), ("GET", "/api/agents/me", 401)],
)
async def test_errors_of_routing_have_the_same_shape(service, method, path, status):
    reply = await service.http.request(method, path)

    assert reply.status_code == status
    fitting("error", reply.json())


@pytest.mark.parametrize(
    ("more", "status", "cause"),
    [
        ({"mode": "cell"}, 400, "mode script notebook"),
        ({"mode": "notebook", "language": "bash"}, 400, "notebook python"),
        ({"args": "a b"}, 400, "args list"),
        ({"args": [1]}, 400, "args[0] string"),
        ({"args": ["a\0"]}, 400, "NUL"),
        ({"env": {"A": 1}}, 400, "env.A string"),
        ({"env": {"A=B": ""}}, 400, "env A=B"),
        ({"args": ["a" * 40_000], "env": {"A": "a" * 40_000}}, 413, "65536"),
    ],
)
async def test_a_bad_mode_argument_or_variable_is_named(refusal, more, status, cause):
    answered, message = await refusal(json.dumps(GOOD | more))

    assert answered == status
    assert names(message, cause)


async def test_mode_args_and_env_are_part_of_what_a_payment_bought(service, key):
    async def status(**more):
        return (await service.execute(GOOD | more, key | {"Idempotency-Key": "one"})).status_code

    assert await status() == await status(mode="Script", args=[], env={}) == 200
    assert await status(mode="notebook") == 409
    assert await status(args=["a"]) == await status(env={"A": "a"}) == 409


async def test_unknown_fields_are_named_in_the_answer_to_the_request_that_had_them(service, key):
    key = key | {"Idempotency-Key": "two"}
    more = {"note": "3", "model": "m", "requestId": 1, "metadata": {"a": [1]}}
    with_them = await service.execute(GOOD | more, key, params={"ref": "a"})
    replayed = await service.execute(GOOD, key)
    fields = {"name": "a", "maxSpend": 1}
    bought = await service.http.post(
        "/api/agents", json=fields, headers=service.wallet().pay(100_000)
    )

    assert with_them.json()["ignoredFields"] == [*more, "?ref"]
    assert with_them.json()["executionId"] == replayed.json()["executionId"]
    assert "ignoredFields" not in replayed.json()
    assert bought.json()["ignoredFields"] == ["maxSpend"]
