import re

import pytest

from app.devnet.anvil import free_port
from app.server.features import DOCTORS
from harness.services import as_process, on_chain
from tests.support.messages import names

OF_FEATURES = list(DOCTORS)
PARTS = ["sandbox", "database", *OF_FEATURES, "chain", "settlement", "public URL"]


def findings(done):
    return {
        part: (status, text)
        for status, part, text in re.findall(r"^(ok|FAIL) +([\w ]+): (.*)", done.stdout, re.M)
    }


async def test_a_sound_machine_passes_and_sees_what_it_can_earn(
    tollbox, chain, isolation, tmp_path
):
    given = on_chain(chain, tmp_path / "data", slots=8, prices="premium=0.05")

    done = await tollbox("doctor", **given)

    assert done.returncode == 0, done.stdout
    assert {part: status for part, (status, _) in findings(done).items()} == dict.fromkeys(
        PARTS, "ok"
    )
    assert re.search(rf"{isolation.backend} backend.* Ran .*python 3\.11\.", done.stdout)
    assert [line.split() for line in done.stdout.splitlines()[-3:]] == [
        ["basic", "$0.02", "8", "4", "2880", "$57.60"],
        ["standard", "$0.02", "4", "2", "240", "$4.80"],
        ["premium", "$0.05", "2", "1", "24", "$1.20"],
    ]


async def test_every_fault_is_named_with_its_fix(tollbox, tmp_path):
    (tmp_path / "packages.toml").write_text('python = ["flask"]')
    database = f"postgresql://me:hunter2@127.0.0.1:{free_port()}/x"

    done = await tollbox(
        "doctor", packages_file="packages.toml", database_url=database, host="0.0.0.0"
    )

    found = {part: text for part, (status, text) in findings(done).items() if status == "FAIL"}
    assert (done.returncode, list(found)) == (1, PARTS)
    assert "tollbox setup" in found["sandbox"]
    assert "cannot open the database" in found["database"]
    assert "TOLLBOX_PAY_TO" in found["chain"]
    assert "TOLLBOX_PUBLIC_URL" in found["public URL"]
    assert "hunter2" not in done.stdout + done.stderr


async def test_a_wrong_chain_and_a_silent_facilitator_are_found(tollbox, chain, tmp_path):
    silent = f"http://127.0.0.1:{free_port()}"
    given = on_chain(chain, tmp_path / "data", network="base", facilitator_url=silent)

    found = findings(await tollbox("doctor", **given))

    assert found["chain"][0] == "FAIL"
    assert names(found["chain"][1], "TOLLBOX_RPC_URL 84532 base")
    assert found["settlement"][0] == "FAIL"
    assert "TOLLBOX_FACILITATOR_URL" in found["settlement"][1]


async def test_the_folder_of_a_dev_server_fails_with_another_chain(tollbox, tmp_path):
    (tmp_path / "data/chain").mkdir(parents=True)
    (tmp_path / "data/chain/port").touch()
    given = {"rpc_url": f"http://127.0.0.1:{free_port()}", "runtime_dir": tmp_path / "runtime"}

    status, text = findings(await tollbox("doctor", **given))["database"]

    assert status == "FAIL"
    assert "TOLLBOX_DATA_DIR" in text


@pytest.mark.slow
async def test_it_finds_the_chain_of_a_dev_server_in_the_default_folder(tollbox, tmp_path):
    with as_process(
        ["dev"], {"port": free_port(), "data_dir": tmp_path / "data"}, tmp_path / "log", forked=True
    ):
        done = await tollbox("doctor")

    assert done.returncode == 0, done.stdout
