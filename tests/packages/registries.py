"""PyPI's simple API and npm's registry, on loopback, with packages that are made on the spot."""

import asyncio
import base64
import hashlib
import io
import json
import secrets
import tarfile
import zipfile
from collections import defaultdict
from contextlib import asynccontextmanager

from aiohttp import web

from app.devnet.anvil import free_port

BACKEND = """
import pathlib, shutil
def build_wheel(folder, config_settings=None, metadata_directory=None):
    exec(pathlib.Path("script.py").read_text(), {})
    [wheel] = pathlib.Path().glob("*.whl")
    shutil.copy(wheel, folder)
    return wheel.name
"""
PROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def new_name():
    return f"p{secrets.token_hex(6)}"


def _metadata(name, version, requires):
    lines = ["Metadata-Version: 2.2", f"Name: {name}", f"Version: {version}"]
    return "\n".join([*lines, *(f"Requires-Dist: {each}" for each in requires), ""])


def wheel(name, version="1.0", files=None, requires=()):
    """Its file's name and content."""
    stem = f"{name.replace('-', '_')}-{version}"
    files = dict(files or {f"{name}.py": f"VERSION = {version!r}"})
    files[f"{stem}.dist-info/METADATA"] = _metadata(name, version, requires)
    files[f"{stem}.dist-info/WHEEL"] = (
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    )
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(f"{path},,\n" for path in (*files, record))
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return f"{stem}-py3-none-any.whl", packed.getvalue()


def _tar(top, files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for path, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            (entry := tarfile.TarInfo(f"{top}/{path}")).size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


class Registries:
    """Both are below a path, as a mirror's are."""

    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self.settings = {"pypi_url": f"{self.url}/simple/", "npm_url": f"{self.url}/npm"}
        self.requests, self.is_down, self.may_answer = [], False, asyncio.Event()
        self._projects, self._npm, self._files = defaultdict(list), defaultdict(dict), {}
        self.may_answer.set()

    def _add(self, name, file, content):
        self._projects[name].append(file)
        self._files[f"/files/{file}"] = content
        return name

    def wheel(self, name=None, version="1.0", files=None, requires=()):
        name = name or new_name()
        return self._add(name, *wheel(name, version, files, requires))

    def source(self, script=""):
        """A project with no wheel, whose build runs `script`."""
        name = new_name()
        files = {"pyproject.toml": PROJECT, "backend.py": BACKEND, "script.py": script}
        files |= dict([wheel(name), ("PKG-INFO", _metadata(name, "1.0", ()))])
        return self._add(name, f"{name}-1.0.tar.gz", _tar(f"{name}-1.0", files))

    def npm(self, name=None, version="1.0.0", files=None, **fields):
        name = name or new_name()
        manifest = {"name": name, "version": version, **fields}
        files = {"index.js": f"exports.version = {version!r}", **(files or {})}
        packed = _tar("package", files | {"package.json": json.dumps(manifest)})
        path = f"/npm/{name}/-/{name.rpartition('/')[2]}-{version}.tgz"
        integrity = f"sha512-{base64.b64encode(hashlib.sha512(packed).digest()).decode()}"
        self._files[path] = packed
        dist = {"tarball": self.url + path, "integrity": integrity}
        self._npm[name][version] = manifest | {
            "dist": dist,
            "hasInstallScript": "scripts" in fields,
        }
        return name

    def downloads(self, name):
        return sum(
            it.method == "GET" and it.path in self._files and name in it.path
            for it in self.requests
        )

    def page_reads(self, name):
        return sum(each.path == f"/simple/{name}/" for each in self.requests)

    async def answer(self, request):
        self.requests.append(request)
        await self.may_answer.wait()
        kind, _, name = request.path.strip("/").partition("/")
        if self.is_down:
            return web.Response(status=503)
        if request.path in self._files:
            return web.Response(body=self._files[request.path])
        if kind == "simple" and name in self._projects:
            hashes = {
                it: hashlib.sha256(self._files[f"/files/{it}"]).hexdigest()
                for it in self._projects[name]
            }
            links = (
                f'<a href="../../files/{it}#sha256={digest}">{it}</a>'
                for it, digest in hashes.items()
            )
            return web.Response(text="\n".join(links), content_type="text/html")
        if kind == "npm" and (versions := self._npm.get(name)):
            tags = {"latest": list(versions)[-1]}
            return web.json_response({"name": name, "versions": versions, "dist-tags": tags})
        return web.Response(status=404)


@asynccontextmanager
async def running():
    registries = Registries(free_port())
    runner = web.ServerRunner(web.Server(registries.answer, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", registries.port).start()
    try:
        yield registries
    finally:
        await runner.cleanup()
