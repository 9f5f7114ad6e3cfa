"""/fs."""

import asyncio
import io
import time
import zipfile
from email.utils import parsedate_to_datetime
from urllib.parse import quote, unquote

import pytest

from app.workspaces import files, replies
from app.workspaces.guest.mux import ClosedError
from tests.support.services import eventually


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


async def test_a_folder_downloads_as_a_zip_with_no_top_folder_and_no_links(each_workspace):
    await each_workspace.run(
        "mkdir -p z/sub z/empty; echo 1 >z/a; echo 2 >z/sub/b; ln -s /etc z/link"
    )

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


@pytest.mark.parametrize("start", [b"PUT /fs/whole", b"POST /fs/whole?append=1"])
async def test_a_write_with_no_body_or_half_of_one_leaves_the_file_whole(each_workspace, start):
    await each_workspace.put("whole", b"as it was")

    async def holds(text):
        return await each_workspace.run("cat whole .uploads/* 2>/dev/null; true") == text

    reader, writer = await _send_raw(each_workspace, start + b"\n\r\n")
    assert b" 400 " in await reader.readline()
    writer.close()
    _, writer = await _send_raw(each_workspace, start + b"\nContent-Length: 100\r\n\r\n, and half")
    await eventually(lambda: holds("as it was, and half"))
    writer.close()
    await eventually(lambda: holds("as it was"))


@pytest.mark.parametrize("name", ["..", ".", "", "a/b"])
def test_a_listing_with_a_name_that_no_file_can_have_is_not_believed(name):
    with pytest.raises(ClosedError):
        replies.decode(b'{"name": "%s", "type": "file"}' % name.encode(), files.Entry)
