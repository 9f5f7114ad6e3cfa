"""Signed receipts, and checking them."""

import hashlib
import json
import secrets

import pytest
from eth_account import Account
from eth_account.messages import encode_typed_data

from app.settings import SettingsError
from harness.commands import run_command
from harness.services import program, variables
from tests.support import mcp
from tests.support.ledger import as_stored, keyed, status_and_code
from tollbox.contract import receipts

REQUEST = program("print('é', 6 * 7)", "Python", "basic", receipt=True, stdin=None, note=1.0)


async def signers(service):
    return (await service.http.get("/api/signers")).json()


@pytest.fixture(scope="module")
async def signer(service):
    return (await signers(service))["current"]


@pytest.fixture(scope="module")
async def result(service):
    _, key = await service.agent()
    return (await service.execute(REQUEST, key)).json()


async def test_a_receipt_is_plain_eip_712_over_hashes_of_canonical_json(service, signer):
    wallet = service.wallet()
    result = (await service.execute(REQUEST, wallet.pay())).json()
    receipt = result.pop("receipt")

    canonical = (
        """{"code":"print('é', 6 * 7)","language":"Python","note":1,"receipt":true,"""
        '"stdin":null,"tier":"basic"}'
    )
    assert receipt["requestHash"] == "0x" + hashlib.sha256(canonical.encode()).hexdigest()
    assert (result["ignoredFields"], receipt["resultHash"]) == (
        ["note"],
        receipts.json_hash(result),
    )
    version = (await service.health(200))["languages"]["python"]
    stated = (receipt["runtime"], receipt["payer"], receipt["charged"], receipt["signer"])
    assert stated == (f"python {version}", wallet.address.lower(), 20_000, signer)
    types = {"Receipt": [{"name": name, "type": kind} for name, kind in receipts.FIELDS.items()]}
    message = encode_typed_data({"name": "Tollbox receipt", "version": "1"}, types, receipt)
    assert Account.recover_message(message, signature=receipt["signature"]) == signer


def verify(folder, result, request, signer, encoding="utf-8"):
    for name, content in {"result.json": result, "request.json": request}.items():
        text = content if isinstance(content, str) else json.dumps(content, indent=1)
        (folder / name).write_text(text, encoding, newline="\r\n")
    words = ["verify", "result.json", "--request", "request.json", "--signer", signer]
    return run_command(words, variables(), folder)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_the_command_verifies_files_however_they_were_saved(
    tmp_path, result, signer, encoding
):
    done = verify(tmp_path, result | {"balance": 5}, REQUEST, signer.lower(), encoding)

    assert (done.returncode, "$0.02" in done.stdout) == (0, True), done.stderr


@pytest.mark.parametrize(
    ("in_result", "in_receipt", "in_request", "said"),
    [
        ({"output": "é 43\n"}, {}, {}, "the result is not"),
        ({"charged": 0.01}, {}, {}, "the result is not"),
        ({"added": 1}, {}, {}, "the result is not"),
        ({}, {}, {"code": "print('é', 6 * 8)"}, "the request is not"),
        ({}, {"charged": 1}, {}, "not signed by"),
        ({}, {"runtime": "python 4"}, {}, "not signed by"),
        ({}, {"signer": "0x" + "11" * 20}, {}, "not signed by"),
        ({}, {"signature": "0x12"}, {}, "not signed by"),
        ({}, {"issuedAt": [1]}, {}, "malformed"),
        ({"receipt": None}, {}, {}, "has no receipt"),
    ],
)
async def test_any_change_fails(tmp_path, result, signer, in_result, in_receipt, in_request, said):
    changed = result | {"receipt": result["receipt"] | in_receipt} | in_result

    done = verify(tmp_path, changed, REQUEST | in_request, signer)

    assert (done.returncode, said in done.stderr) == (1, True), done.stderr


async def test_another_signer_fails_and_so_does_a_field_given_twice(tmp_path, result, signer):
    twice = '{"output": "forged", ' + json.dumps(result)[1:]

    assert verify(tmp_path, result, REQUEST, Account.create().address).returncode == 1
    assert "twice" in verify(tmp_path, twice, REQUEST, signer).stderr


async def test_a_replay_a_stream_and_mcp_give_a_receipt_that_verifies(service, signer):
    _, key = await service.agent()
    first, again = [(await service.execute(REQUEST, keyed(key))).json() for _ in range(2)]
    stream = await service.execute(REQUEST, key | {"Accept": "text/event-stream"})
    arguments = {"code": "1", "language": "python", "receipt": "true"}
    tool = await mcp.execute(service, arguments, headers=key)

    assert as_stored(again) == as_stored(first)
    receipts.verify(again, REQUEST, signer)
    receipts.verify(json.loads(stream.text.rpartition("data: ")[2]), REQUEST, signer)
    whole = await service.http.get(tool.structured_content["links"][-1]["uri"])
    receipts.verify(whole.json(), arguments, signer)


async def test_a_request_that_has_no_canonical_form_is_refused(service):
    _, key = await service.agent()

    reply = await service.execute(REQUEST | {"note": 2**60}, key)

    assert status_and_code(reply) == (400, "invalid_request")


async def test_an_old_signer_stays_published_and_a_key_with_money_is_refused(
    start_service, tmp_path
):
    key = secrets.token_hex(32)
    shared = await start_service(data_dir=tmp_path / "one")
    old = (await signers(shared))["current"]
    await shared.command("backup", str(tmp_path / "copy"))
    await shared.command("restore", tmp_path / "copy", "--data-dir", tmp_path / "two")

    listed = await signers(await start_service(data_dir=tmp_path / "two", receipt_key=key))

    new = Account.from_key(key).address
    assert (listed["current"], [each["address"] for each in listed["signers"]]) == (new, [old, new])
    assert key.encode() not in b"".join(it.read_bytes() for it in tmp_path.glob("two/tollbox.db*"))
    with pytest.raises(SettingsError, match="TOLLBOX_RECEIPT_KEY"):
        await start_service(receipt_key=key, pay_to=new)
