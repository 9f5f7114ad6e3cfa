"""Nothing that a program does to its own files keeps their owner from them."""

import io
import zipfile

import pytest

from tests.workspaces import clients

SCRATCH = ".tollbox-0123456789abcdef"
FAILING = "printf '#!/bin/sh\\nexit 9' >.local/bin/bash; chmod +x .local/bin/bash"


@pytest.fixture(scope="module")
async def basic(each_backend, tmp_path_factory):
    async with clients.local(each_backend, tmp_path_factory.mktemp("w"), "basic") as workspace:
        yield workspace


@pytest.fixture
async def workspace(basic):
    await basic.put("sub/kept", "whole")
    yield basic
    await basic.run("chmod -R u+rwX .; find . -mindepth 1 -delete")


@pytest.mark.parametrize(
    "damage",
    [
        "chmod -R 644 .",
        "find /sandbox -depth -exec chmod 0 {} +",
        "chmod 0 /tmp/home /tmp",
        "rm -rf /tmp/home; touch /tmp/home out .local",
        "rm $0; head -c 80M /dev/zero | tee fill >/tmp/fill; exec sh -c 'yes >>/tmp/fill'",
        pytest.param("mkdir -p n; cd n; seq 99999 | xargs touch 2>&-", marks=pytest.mark.slow),
        f"mkdir -p .local/bin; {FAILING}; echo exit >.bashrc",
        "d=$(python -m site --user-site); mkdir -p $d; echo 'import os; os._exit(9)' >$d/bad.pth",
        f"truncate -s 1G {SCRATCH}.append; mkfifo {SCRATCH}.replace; mkdir {SCRATCH}.upload",
        f"printf '[%.0s' {{1..9999}} >{SCRATCH}.append",
    ],
    ids=lambda damage: damage[:24],
)
async def test_commands_run_and_files_are_read_before_and_after_a_stop(workspace, damage):
    await workspace.exec(damage)
    assert await workspace.run("echo in") == "in\n"
    assert (await workspace.get("/fs/sub/kept")).text == "whole"

    await workspace.exec(damage)
    await workspace.ask("POST", "/restart")

    assert (await workspace.get("/fs/sub/kept")).text == "whole"
    assert await workspace.run("echo in") == "in\n"
    assert (await workspace.ask("DELETE", "/fs/sub?recursive=1")).status_code == 200


async def test_every_file_request_works_in_a_locked_folder_and_leaves_its_modes(workspace):
    await workspace.run("mkdir sub/in; touch sub/in/a; ln -s /tmp sub/out; chmod 0 sub/[ik]* sub")
    tag = (await workspace.ask("HEAD", "/fs/sub/kept")).headers["etag"]

    changes = [
        await workspace.ask("PUT", "/fs/sub/kept", content="new", headers={"if-match": tag}),
        await workspace.ask("POST", "/fs/sub/kept?append=1", content="er"),
        await workspace.ask("POST", "/fs/sub/made?mkdir=1"),
        await workspace.ask("DELETE", "/fs/sub/in?recursive=1"),
        await workspace.ask("PUT", "/fs/sub/out/escaped", content="x"),
    ]
    listed = (await workspace.get("/fs/sub")).json()["entries"]
    packed = zipfile.ZipFile(io.BytesIO((await workspace.get("/fs/sub?download=1")).content))

    assert [each.status_code for each in changes] == [200, 200, 201, 200, 404]
    assert [each["name"] for each in listed] == ["kept", "made", "out"]
    assert packed.read("kept") == b"newer"
    assert await workspace.run("stat -c %a sub; chmod 700 sub; stat -c %a sub/kept") == "0\n0\n"
