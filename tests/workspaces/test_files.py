"""/fs."""

import asyncio
import io
import re
import time
import zipfile
from email.utils import parsedate_to_datetime
from urllib.parse import quote, unquote

import pytest

from app.sandbox.mux import ClosedError
from app.units import MIB
from app.workspaces import filesystem, guest_replies
from harness.services import eventually
from tests.support.messages import names


def answer(reply):
    return reply.status_code, reply.json()


async def test_put_makes_parents_and_replaces_but_keeps_the_mode(each_workspace):
    first = await each_workspace.ask("PUT", "/fs/a/b/run.sh", content=b"a longer first version")
    await each_workspace.run("chmod +x a/b/run.sh")
    await each_workspace.put("a/b/run.sh", b"echo new")

    assert answer(first) == (200, {"success": True, "path": "/sandbox/a/b/run.sh", "size": 22})
    assert await each_workspace.run("a/b/run.sh") == "new\n"


async def test_a_listing_is_sorted_whatever_the_case_and_sizes_only_files(each_workspace):
    await each_workspace.run("mkdir -p list/B; cd list; printf 123 >a; touch c; mkfifo D")

    entries = [
        {"name": "a", "type": "file", "size": 3},
        {"name": "B", "type": "directory"},
        {"name": "c", "type": "file", "size": 0},
        {"name": "D", "type": "file"},
    ]
    listing = {"path": "/sandbox/list", "type": "directory", "entries": entries}
    assert answer(await each_workspace.get("/fs/list")) == answer(
        await each_workspace.get("/fs/list/")
    )
    assert answer(await each_workspace.get("/fs/list")) == (200, listing)
    assert (await each_workspace.get("/fs")).json()["path"] == "/sandbox"
    assert (await each_workspace.get("/fs/list/D")).json()["code"] == "not_a_file"


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("a.png", "image/png"),
        ("a.txt", "text/plain; charset=utf-8"),
        ("a.tar.gz", "application/octet-stream"),
        ("plain", "application/octet-stream"),
    ],
)
async def test_get_gives_the_bytes_and_head_the_facts(each_workspace, name, kind):
    await each_workspace.put(name, bytes(range(256)))

    got, head = (
        await each_workspace.get(f"/fs/{name}"),
        await each_workspace.ask("HEAD", f"/fs/{name}"),
    )
    saved = await each_workspace.get(f"/fs/{name}?download=1")

    assert got.content == saved.content == bytes(range(256))
    facts = {"content-type": kind, "content-length": "256", "x-file-type": "file"}
    for reply in (got, head):
        assert (facts | {"x-path": f"/sandbox/{name}"}).items() < dict(reply.headers).items()
        assert "content-disposition" not in reply.headers
    assert abs(parsedate_to_datetime(head.headers["last-modified"]).timestamp() - time.time()) < 300
    assert saved.headers["content-disposition"] == f'attachment; filename="{name}"'


async def test_head_tells_a_folder_and_what_is_missing(each_workspace):
    root, missing = (
        await each_workspace.ask("HEAD", "/fs/"),
        await each_workspace.ask("HEAD", "/fs/missing"),
    )

    assert (root.headers["x-file-type"], root.headers["x-path"]) == ("directory", "/sandbox")
    assert (root.status_code, missing.status_code, missing.content) == (200, 404, b"")


@pytest.mark.parametrize(
    "name", ["žluť 日本.txt", "50%41 #1?.txt", 'a"b\r\nx-evil: 1', "a+b\\c", " spaced ", "{path}"]
)
async def test_an_awkward_name_stays_itself(each_workspace, name):
    await each_workspace.run("rm -rf odd")
    await each_workspace.put(f"odd/{quote(name)}", b"odd")

    reply = await each_workspace.get(f"/fs/odd/{quote(name)}?download=1")

    assert await each_workspace.run("cd odd; printf %s *") == name
    assert (reply.text, unquote(reply.headers["x-path"])) == ("odd", f"/sandbox/odd/{name}")
    assert "x-evil" not in reply.headers


async def test_a_folder_downloads_as_a_zip_with_no_top_folder(each_workspace):
    await each_workspace.run("mkdir -p z/sub z/empty; echo 1 >z/a; echo 2 >z/sub/b")

    reply, root = (
        await each_workspace.get("/fs/z?download=1"),
        await each_workspace.get("/fs?download=1"),
    )

    packed = zipfile.ZipFile(io.BytesIO(reply.content))
    assert sorted(packed.namelist()) == ["a", "empty/", "sub/", "sub/b"]
    assert packed.read("sub/b") == b"2\n"
    assert reply.headers["content-type"] == "application/zip"
    assert reply.headers["content-disposition"] == 'attachment; filename="z.zip"'
    assert root.headers["content-disposition"] == 'attachment; filename="sandbox.zip"'
    assert zipfile.ZipFile(io.BytesIO(root.content)).read("z/a") == b"1\n"


async def _zip_of(workspace, folder):
    packed = zipfile.ZipFile(io.BytesIO((await workspace.get(f"/fs/{folder}?download=1")).content))
    return {name: packed.read(name).decode() for name in packed.namelist()}


async def test_a_zip_has_what_is_locked_and_names_what_it_cannot_hold(each_workspace):
    await each_workspace.run(
        "mkdir -p some/shut; cd some; echo 1 >a; echo 2 >shut/b; ln -s /etc shut/link;"
        "mkfifo pipe; echo mine >MISSING-OR-RENAMED.txt; chmod 0 a shut"
    )

    packed = await _zip_of(each_workspace, "some")

    note = packed.pop("MISSING-OR-RENAMED (2).txt")
    assert packed == {"a": "1\n", "shut/": "", "shut/b": "2\n", "MISSING-OR-RENAMED.txt": "mine\n"}
    assert re.findall('"(.*?)"', note) == ["pipe", "shut/link", "/etc"]


async def test_a_zip_is_safe_to_unpack_on_windows_and_loses_no_file(local):
    in_zip = {
        **{r"..\..\evil.bat": ".._.._evil (2).bat", ".._.._evil.bat": ".._.._evil.bat"},
        **{"C:a": "C_a", "nul.txt": "_nul.txt", "dot.": "dot_", "B": "B", "b": "b (2)"},
        ".. /in": ".._/in",
    }
    for name in in_zip:
        await local.put(f"windows/{quote(name)}", name)

    packed = await _zip_of(local, "windows")

    assert packed.pop("MISSING-OR-RENAMED.txt").count("\n") == 6
    assert packed == {".._/": ""} | {new: old for old, new in in_zip.items()}


async def test_a_folder_too_deep_for_recursion_is_zipped_and_deleted(local):
    await local.run("p=$(printf 'd/%.0s' {1..1100}); mkdir -p deep/$p; echo end >deep/$p/f")

    assert (await _zip_of(local, "deep"))["d/" * 1100 + "f"] == "end\n"
    assert (await local.ask("DELETE", "/fs/deep?recursive=1")).status_code == 200


@pytest.mark.slow
async def test_a_listing_that_is_cut_says_so_and_leads_to_the_rest(local):
    await local.run("mkdir crowd; cd crowd; seq -w 50010 | xargs touch")

    first = (await local.get("/fs/crowd")).json()
    rest = (await local.get("/fs/crowd", params={"offset": first["nextOffset"]})).json()

    names = [each["name"] for each in first["entries"] + rest["entries"]]
    assert names == [f"{n:05}" for n in range(1, 50_011)]
    assert (first["hasMore"], first["total"], "hasMore" in rest) == (True, 50_010, False)
    await local.run("rm -r crowd")


async def test_names_that_are_not_utf8_are_told_apart_and_reached(either):
    await either.run(r"mkdir latin; cd latin; printf 1 >$'caf\xe8'; printf 2 >$'caf\xe9'")

    names = [each["name"] for each in (await either.get("/fs/latin")).json()["entries"]]
    read = [(await either.get(f"/fs/latin/{quote(name)}")).text for name in names]
    await either.put("latin/caf%E9", "3")
    await either.ask("DELETE", f"/fs/latin/{quote(names[0])}")

    assert read == ["1", "2"]
    assert await either.run("cd latin; ls -b; cat *") == "caf\\351\n3"


async def test_mkdir_is_recursive_and_can_be_repeated(each_workspace):
    made = {"success": True, "path": "/sandbox/x/y", "type": "directory"}

    for _ in range(2):
        assert answer(await each_workspace.ask("POST", "/fs/x/y?mkdir=1")) == (201, made)
    await each_workspace.run("test -d x/y")


async def test_append_creates_and_gives_the_whole_size(each_workspace):
    for content, size in ((b"one", 3), (b"two", 6)):
        reply = await each_workspace.ask("POST", "/fs/logs/a?append=1", content=content)
        assert answer(reply) == (200, {"success": True, "path": "/sandbox/logs/a", "size": size})
    assert (await each_workspace.get("/fs/logs/a")).text == "onetwo"


async def test_a_folder_with_files_is_deleted_only_when_asked_recursively(each_workspace):
    await each_workspace.put("full/a", b"a")

    refused = await each_workspace.ask("DELETE", "/fs/full")
    deleted = await each_workspace.ask("DELETE", "/fs/full?recursive=1")

    assert (refused.status_code, refused.json()["code"]) == (409, "DIRECTORY_NOT_EMPTY")
    assert answer(deleted) == (200, {"success": True, "path": "/sandbox/full", "deleted": True})
    await each_workspace.run("test ! -e full")


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/missing", 404),
        ("DELETE", "/missing", 404),
        ("PUT", "/", 400),
        ("DELETE", "/?recursive=1", 400),
        ("POST", "/new", 400),
        ("PUT", "/folder/file?append=1", 400),
        ("GET", "/folder?offset=-1", 400),
        ("POST", "/new?mkdir=1&append=1", 400),
        ("GET", "/a%00b", 400),
        ("PUT", "/" + "n" * 300, 400),
        ("PUT", "/folder", 409),
        ("POST", "/folder/file?mkdir=1", 409),
        ("GET", "/%2e%2e/etc/passwd", 404),
        ("PUT", "/%2e%2e/sandbox2/a", 404),
        ("GET", "/out/secret", 404),
        ("PUT", "/out/secret", 404),
        ("POST", "/out/secret?append=1", 404),
        ("POST", "/out/new?mkdir=1", 404),
        ("DELETE", "/out/secret", 404),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_mistake_is_a_4xx_and_nothing_leads_outside(each_workspace, method, path, status):
    await each_workspace.run(
        "mkdir -p folder; touch folder/file; ln -sfn /tmp out; echo s >/tmp/secret"
    )

    reply = await each_workspace.ask(method, f"/fs{path}", content=b"x")

    assert reply.status_code == status
    assert reply.json()["error"]
    assert status != 404 or reply.json()["path"]
    assert await each_workspace.run("test ! -e /tmp/new && cat /tmp/secret") == "s\n"


async def _send_raw(workspace, request):
    reader, writer = await asyncio.open_connection("127.0.0.1", workspace.url.rpartition(":")[2])
    writer.write(request.replace(b"\n", b" HTTP/1.1\r\nHost: localhost\r\n", 1))
    return reader, writer


async def _has_uploads(workspace, count):
    return (await workspace.run("ls -l /proc/$PPID/fd")).count(".upload") == count


async def _start_write(workspace, start):
    _, writer = await _send_raw(workspace, start + b"\nContent-Length: 100\r\n\r\n, and half")
    await eventually(lambda: _has_uploads(workspace, 1))
    return writer


@pytest.mark.parametrize("start", [b"PUT /fs/whole", b"POST /fs/whole?append=1"])
async def test_a_write_with_no_body_or_half_of_one_leaves_the_file_whole(each_workspace, start):
    await each_workspace.put("whole", b"as it was")

    reader, writer = await _send_raw(each_workspace, start + b"\n\r\n")
    assert b" 400 " in await reader.readline()
    writer.close()
    writer = await _start_write(each_workspace, start)
    writer.close()
    await eventually(lambda: _has_uploads(each_workspace, 0))
    assert (await each_workspace.get("/fs/whole")).text == "as it was"


async def test_a_dropped_append_takes_no_other_write_with_it(each_workspace):
    writer = await _start_write(each_workspace, b"POST /fs/shared?append=1")
    await each_workspace.ask("POST", "/fs/shared?append=1", content=b"one ")
    await each_workspace.run("printf two >>shared")

    writer.close()
    await eventually(lambda: _has_uploads(each_workspace, 0))

    assert (await each_workspace.get("/fs/shared")).text == "one two"


async def test_a_restart_takes_back_half_an_append_and_none_of_the_users_files(each_workspace):
    await each_workspace.run("mkdir .uploads; echo mine >.uploads/a; echo old | tee cut >torn")
    writer = await _start_write(each_workspace, b"POST /fs/cut?append=1")
    # As a kill leaves it while the bytes are being added.
    note = """printf '["/sandbox/torn", %s, 4, 100]' $(stat -c %i torn)"""
    await each_workspace.run(f"{note} >.tollbox-0123456789abcdef.append; echo half >>torn")

    await each_workspace.ask("POST", "/restart")
    writer.close()

    assert await each_workspace.run("cat .uploads/a cut torn") == "mine\nold\nold\n"
    assert ".tollbox" not in await each_workspace.run("ls -A")


async def test_a_basic_disk_takes_many_small_files_and_an_append_of_most_of_its_size(bought):
    await bought.run("mkdir many; cd many; seq 20000 | split -l 1 -a 4", timeoutSecs=120)
    size = 34 * MIB

    reply = await bought.ask("POST", "/fs/large?append=1", content=bytes(size))
    too_large = await bought.ask("PUT", "/fs/huge", content=bytes(65 * MIB))

    assert reply.json()["size"] == size
    assert too_large.status_code == 413
    assert names(too_large.json()["message"], "/sandbox/huge 64 MiB")


@pytest.mark.parametrize(
    ("wanted", "status", "content", "content_range"),
    [
        ("bytes=2-4", 206, "234", "bytes 2-4/10"),
        ("bytes=7-", 206, "789", "bytes 7-9/10"),
        ("bytes=8-99", 206, "89", "bytes 8-9/10"),
        ("bytes=-2", 206, "89", "bytes 8-9/10"),
        ("bytes=10-", 416, None, "bytes */10"),
        ("bytes=-0", 416, None, "bytes */10"),
        *((each, 200, "0123456789", None) for each in ("bytes=4-2", "bytes=0-1,4-5", "lines=1-2")),
    ],
)
async def test_a_range_gives_that_part(local, wanted, status, content, content_range):
    await local.put("digits", "0123456789")

    reply = await local.get("/fs/digits", headers={"range": wanted})

    assert (reply.status_code, reply.headers.get("content-range")) == (status, content_range)
    assert content is None or (reply.text, reply.headers["accept-ranges"]) == (content, "bytes")


async def test_conditions_spare_a_download_and_guard_a_change(local):
    async def status(method, **headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        body = b"second" if method == "PUT" else None
        return (await local.ask(method, "/fs/guarded", headers=named, content=body)).status_code

    assert [await status("PUT", if_none_match="*") for _ in range(2)] == [200, 412]
    known = (await local.get("/fs/guarded")).headers
    tag, date = known["etag"], known["last-modified"]
    assert await status("GET", if_none_match=f"W/{tag}") == 304
    assert await status("HEAD", if_modified_since=date) == 304
    assert await status("GET", range="bytes=1-", if_range=tag) == 206
    assert await status("PUT", content_range="bytes 0-5/60") == 400
    assert await status("PUT", if_unmodified_since="Sat, 01 Jan 2000 00:00:00 GMT") == 412
    assert [await status(each, if_match=tag) for each in ("PUT", "PUT", "DELETE")] == [
        200,
        412,
        412,
    ]
    assert await status("GET", range="bytes=1-", if_range=tag) == 200


@pytest.mark.parametrize("name", ["..", ".", "", "a/b"])
def test_a_listing_with_a_name_that_no_file_can_have_is_not_believed(name):
    with pytest.raises(ClosedError):
        guest_replies.decode(b'{"name": "%s", "type": "file"}' % name.encode(), filesystem.Entry)
