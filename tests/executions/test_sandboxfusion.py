"""SandboxFusion's API, with its own client from PyPI."""

import asyncio
import base64

import pytest
import sandbox_fusion
from sandbox_fusion import RunCodeRequest

from app.compat.sandboxfusion import fusion_order as order
from harness.services import eventually
from harness.wallets import PRICE
from tests.support.ledger import states


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def endpoint(service, key):
    return f"{service.url}/compat/sandboxfusion/{key['Authorization'].split()[1]}"


async def run_code(url, code, language="python", **more):
    request = RunCodeRequest(code=code, language=language, **more)
    return await asyncio.to_thread(sandbox_fusion.run_code, request, url, 1)


async def balance(service, key):
    return round((await service.http.get("/api/agents/me", headers=key)).json()["balance"] * 10**6)


async def test_the_client_runs_programs_and_pays_from_its_key(service, capfd):
    _, key = await service.agent(funds=4 * PRICE)
    url = endpoint(service, key)

    good = await run_code(url, "print(input() * 2)", stdin="a")
    failed = await run_code(url, "console.error('no'); process.exit(3)", "nodejs")
    slow = await run_code(url, "echo a; sleep 9", "bash", run_timeout=2)
    empty = await sandbox_fusion.run_code_async(RunCodeRequest(code="", language="python"), url, 1)

    assert (good.status, good.compile_result, good.run_result.stdout) == ("Success", None, "aa\n")
    assert 0 < good.run_result.execution_time < slow.run_result.execution_time < 9
    assert (failed.status, failed.run_result.status) == ("Failed", "Finished")
    assert (failed.run_result.return_code, failed.run_result.stderr) == (3, "no\n")
    assert (slow.status, slow.run_result.status) == ("Failed", "TimeLimitExceeded")
    assert (slow.run_result.return_code, slow.run_result.stdout) == (None, "a\n")
    assert empty.status == "Success"
    with pytest.raises(Exception, match=r"402.*insufficient_credit"):
        await run_code(url, "1")
    await service.http.get(f"{url}/run_code")
    await service.http.post(f"{url}/run_jupyter")
    logged = "".join(capfd.readouterr())
    assert "/compat/sandboxfusion/{apiKey}/run_code" in logged
    assert url.rpartition("/")[2] not in logged


async def test_files_go_in_and_the_named_ones_come_out(service):
    url, encoded = endpoint(service, (await service.agent())[1]), base64.b64encode(b"\xff").decode()
    code = "cat in/a in/a >b; printf text >c; touch unasked; rm gone"

    result = await run_code(
        url,
        code,
        "bash",
        files={"in/a": encoded, "gone": encoded, "none": None},
        fetch_files=["b", "./c", "in/a", "absent", "gone"],
    )

    fetched = {name: base64.b64decode(content) for name, content in result.files.items()}
    assert fetched == {"b": b"\xff\xff", "./c": b"text", "in/a": b"\xff"}


async def test_a_test_input_may_be_larger_than_the_paid_calls(service):
    url = endpoint(service, (await service.agent())[1])

    result = await run_code(url, "wc -c", "bash", stdin="a" * 2_000_000)

    assert result.run_result.stdout == "2000000\n"


async def test_bad_input_is_named_and_free(service):
    _, key = await service.agent(funds=PRICE)
    url = endpoint(service, key)

    for more, cause in (
        ({"language": "cpp"}, "cpp is not installed"),
        ({"language": "lean"}, "language must be one of"),
        ({"run_timeout": 301}, "run_timeout must be"),
        ({"files": {"../a": ""}}, "must be relative"),
        ({"fetch_files": ["/tmp/a"]}, "fetch_files.0. must be relative"),
    ):
        with pytest.raises(Exception, match=f"400.*{cause}"):
            await run_code(url, "1", **more)
    with pytest.raises(Exception, match=r"401.*invalid_key"):
        await run_code(f"{url}x", "1")
    assert await balance(service, key) == PRICE


async def test_a_trainers_burst_waits_where_the_paid_call_is_refused(start_service):
    service = await start_service(slots=4, queue=2, queue_seconds=0.05, prices="premium=0.05")
    agent, key = await service.agent(funds=64 * 50_000)
    job = {"code": "echo 1", "language": "bash", "stdin": None, "memory_limit_MB": 1024}
    job |= {"run_timeout": 10, "compile_timeout": 10, "files": {}, "fetch_files": []}

    url = f"{endpoint(service, key)}/run_code"
    replies = await asyncio.gather(*(service.http.post(url, json=job) for _ in range(64)))

    assert [reply.json()["run_result"]["stdout"] for reply in replies] == ["1\n"] * 64
    assert (states(service, agent).count("paid"), await balance(service, key)) == (64, 0)


async def test_a_wait_that_is_too_long_ends_in_a_free_504(start_service, runs, monkeypatch):
    service = await start_service(slots=2)
    _, key = await service.agent(funds=2 * PRICE)
    url = endpoint(service, key)
    runs.may_go.clear()
    first = asyncio.create_task(run_code(url, "1"))
    await eventually(lambda: runs.started)
    monkeypatch.setattr(order, "WAIT_SECONDS", 0.2)

    with pytest.raises(Exception, match=r"504.*charged"):
        await run_code(url, "2")
    runs.may_go.set()

    assert ((await first).status, await balance(service, key)) == ("Success", PRICE)


async def test_a_free_key_is_never_charged(audited_service):
    _, key = await audited_service.agent(funds=0, is_free=True)
    job = {"code": "print(1)", "language": "python", "tier": "premium"}

    assert (await run_code(endpoint(audited_service, key), "1")).status == "Success"
    assert (await audited_service.execute(job, key)).json()["balance"] == 0
    assert (await audited_service.http.get("/api/agents/me", headers=key)).json()["free"] is True
    top_up = await audited_service.http.post("/api/agents/topup", json={}, headers=key)
    assert (top_up.status_code, top_up.json()["code"]) == (400, "invalid_request")


async def test_the_compiler_has_a_result_of_its_own(start_service, all_languages):
    service = await start_service(isolation=all_languages)
    url = endpoint(service, (await service.agent())[1])
    code = "#warning early\n#include <cstdio>\n#include <openssl/md5.h>\n"
    code += 'static_assert(__cplusplus == 201703); int main() { std::fputs("late", stderr); }'

    good, bad = await run_code(url, code, "cpp"), await run_code(url, "int main(", "cpp")
    slow = await run_code(url, "#include <regex>", "cpp", compile_timeout=0.05)

    assert (good.compile_result.return_code, good.run_result.stderr) == (0, "late")
    assert "early" in good.compile_result.stderr
    assert (bad.status, bad.compile_result.return_code, bad.run_result) == ("Failed", 1, None)
    assert (slow.compile_result.status, slow.run_result) == ("TimeLimitExceeded", None)
    assert (await run_code(url, "cat(1)", "R")).run_result.stdout == "1"


async def test_an_endless_solution_does_not_keep_a_right_one_waiting(start_service):
    service = await start_service(slots=8)
    url = f"{endpoint(service, (await service.agent())[1])}/run_code"
    job = {"language": "bash", "run_timeout": 3, "compile_timeout": 0.1}
    endless = [
        asyncio.create_task(service.http.post(url, json=job | {"code": "sleep 9", "stdin": str(n)}))
        for n in range(6)
    ]
    await asyncio.sleep(0.5)

    right = await service.http.post(url, json=job | {"code": "ulimit -s"})
    waiting = sum(not each.done() for each in endless)

    assert (right.json()["run_result"]["stdout"], waiting > 3) == (f"{512 * 1024}\n", True)
    assert {each.status_code for each in await asyncio.gather(*endless)} == {200, 504}
