"""A change to a file is on the disk when it is answered, and disturbs nobody who uses the file."""

import asyncio
import subprocess

import pytest

from app.units import MIB
from app.workspaces import filesystem
from tests.workspaces import clients


async def use(workspace, tool, **arguments):
    call = {"name": tool, "arguments": arguments}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    result = (await workspace.ask("POST", "/mcp", json=message)).json()["result"]
    assert not result["isError"], result


def put(workspace, path):
    return workspace.put(path, "new\n")


def edit(workspace, path):
    return use(workspace, "edit-file", path=path, oldText="first", newText="new")


@pytest.mark.slow
async def test_a_copy_of_the_disk_has_every_change_that_was_answered(isolation, tmp_path):
    async def copy_shows(command):
        """The copy is what a power cut would leave."""
        disks = tmp_path / "copy/workspaces"
        await copy.ask("POST", "/restart")
        subprocess.run(["cp", "-a", tmp_path / "first/workspaces/local", disks], check=True)
        return await copy.run(command)

    async with (
        clients.local(isolation, tmp_path / "first", "basic") as first,
        clients.local(isolation, tmp_path / "copy", "basic") as copy,
    ):
        await first.put("a/b", "first\n")
        assert await copy_shows("cat a/b") == "first\n"
        await edit(first, "a/b")
        assert await copy_shows("cat a/b") == "new\n"
        await first.put("a/b", "last\n")
        assert await copy_shows("cat a/b") == "last\n"
        await first.ask("POST", "/fs/c/d?mkdir=1")
        assert await copy_shows("ls c") == "d\n"
        await first.ask("DELETE", "/fs/a?recursive=1")
        assert await copy_shows("ls -A") == "c\n"


@pytest.mark.parametrize("save", [put, edit])
async def test_a_files_links_and_its_writers_stay_with_it(each_workspace, save):
    await each_workspace.run("rm -f log twin; echo first >log; ln log twin")
    job = await each_workspace.start("exec 3>>log; echo opened; read; echo later >&3")
    await each_workspace.read_until(job, "opened")

    await save(each_workspace, "log")
    await each_workspace.ask("POST", f"{job}/stdin", json={"stdin": "\n"})
    await each_workspace.read(job, waitSecs=60)

    assert await each_workspace.run("cat log twin") == "new\nlater\n" * 2


async def test_an_edit_keeps_what_was_appended_since_it_read_the_file(local, monkeypatch):
    read_whole = filesystem.read_whole

    async def then_a_program_writes(*arguments):
        data = await read_whole(*arguments)
        await local.run(change)
        return data

    monkeypatch.setattr(filesystem, "read_whole", then_a_program_writes)
    await local.put("growing", "first\n")
    change = "echo later >>growing"
    await edit(local, "growing")
    assert await local.run("cat growing; echo first >growing") == "new\nlater\n"

    change = "echo other >growing"
    with pytest.raises(AssertionError, match="precondition_failed"):
        await edit(local, "growing")
    assert await local.run("cat growing") == "other\n"


async def test_a_download_stays_whole_while_its_file_is_replaced(local):
    await local.run("head -c 40M /dev/zero >large")

    async with local.stream("/fs/large") as download:
        await local.put("large", "short")
        content = await download.aread()

    assert content == bytes(40 * MIB)
    assert await local.run("cat large") == "short"


async def test_a_running_program_and_a_read_only_file_can_be_replaced(local):
    await local.run("cp /bin/sleep busy; echo first >fixed; chmod 444 fixed")
    job = await local.start(
        "./busy 60 & until [ /proc/$!/exe -ef busy ]; do :; done; echo on; wait"
    )
    await local.read_until(job, "on")

    await asyncio.gather(put(local, "busy"), edit(local, "fixed"))
    await local.ask("DELETE", job)

    assert await local.run("stat -c %a busy fixed; cat busy fixed") == "755\n444\nnew\nnew\n"


async def test_with_no_room_for_a_copy_a_file_is_replaced_unless_that_parts_its_links(bought):
    await bought.run("echo first | tee alone >linked; ln linked twin")

    refused = await bought.ask("PUT", "/fs/linked", content=bytes(40 * MIB))
    await bought.put("alone", bytes(40 * MIB))

    assert refused.json()["code"] == "disk_full"
    assert await bought.run("cat linked; stat -c %s alone") == f"first\n{40 * MIB}\n"


async def test_a_start_finishes_a_replacement_that_a_stop_cut_short(local):
    scratch = ".tollbox-0123456789abcdef"
    await local.run(f"echo new >{scratch}.upload; ln -s /sandbox/torn {scratch}.replace")
    await local.run("echo 'ne and the old end' >torn")

    await local.ask("POST", "/restart")

    assert await local.run("cat torn; ls -A | grep -c tollbox || true") == "new\n0\n"
