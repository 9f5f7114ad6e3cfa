"""A coding agent's work in a workspace of the built image."""

import importlib.metadata
import io
import json
import tarfile
import zipfile

import pytest
from aiohttp import web

from app.devnet.anvil import free_port
from tests.packaging.test_image import (
    container,
    docker,
    image,
    sells_the_example,
    service,
    variables,
)
from tests.workspaces import clients

__all__ = ["image", "service", "variables"]

pytestmark = [pytest.mark.docker, pytest.mark.timeout(1500)]

SOURCES = {
    "pyproject.toml": """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "answer"
version = "1.0"
[tool.setuptools]
ext-modules = [{name = "answer", sources = ["answer.c"]}]
""",
    "answer.c": """
#include <Python.h>
static PyObject *get(PyObject *self, PyObject *none) { return PyLong_FromLong(41); }
static PyMethodDef methods[] = {{"get", get, METH_NOARGS}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "answer", NULL, -1, methods};
PyMODINIT_FUNC PyInit_answer(void) { return PyModule_Create(&module); }
""",
    "test_answer.py": """
import unittest, answer
class Test(unittest.TestCase):
    def test_it(self): self.assertEqual(answer.get(), 42)
""",
}


def source_archive():
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in SOURCES.items():
            entry = tarfile.TarInfo(f"answer-1.0/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def setuptools_wheel():
    """Packed again from the one that is installed here."""
    installed, packed = importlib.metadata.distribution("setuptools"), io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for file in installed.files:
            if file.suffix != ".pyc":
                archive.writestr(str(file), file.read_binary())
    return f"setuptools-{installed.version}-py3-none-any.whl", packed.getvalue()


@pytest.fixture
async def index():
    """The port of a package index."""
    files, port = dict([("answer-1.0.tar.gz", source_archive()), setuptools_wheel()]), free_port()
    links = "".join(f'<a href="/{name}">{name}</a>' for name in files)

    async def handle(request):
        if file := files.get(request.path[1:]):
            return web.Response(body=file)
        return web.Response(text=links, content_type="text/html")

    runner = web.ServerRunner(web.Server(handle), shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    yield port
    await runner.cleanup()


async def test_a_c_extension_is_installed_into_a_venv_edited_and_tested(
    image, service, variables, index
):
    command = json.loads(docker("inspect", "--format={{json .Config.Cmd}}", image))
    variables["TOLLBOX_PRIVATE_HOSTS"] = f"localhost:{index}"
    # The index is on the host's loopback, and a workspace's own is exempt from its proxy.
    env = {"PIP_INDEX_URL": f"http://localhost:{index}/simple", "NO_PROXY": "", "no_proxy": ""}
    with container(image, variables, command) as name:
        await sells_the_example(service, name)
        async with clients.client(service.url) as service.http:
            workspace = await clients.buy(service, "premium")

            await workspace.run(
                "set -e; python -m venv .venv; . .venv/bin/activate; pip install answer; "
                "pip download --no-deps answer; tar xf answer-1.0.tar.gz",
                env=env,
            )
            test = "set -e; . ../.venv/bin/activate; python -m unittest"
            before = (await workspace.exec(test, cwd="answer-1.0")).json()
            edit = {"path": "answer-1.0/answer.c", "oldText": "(41)", "newText": "(42)"}
            call = {"name": "edit-file", "arguments": edit}
            message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
            await workspace.ask("POST", "/mcp", json=message)
            await workspace.run(".venv/bin/pip install -e ./answer-1.0", env=env)
            after = (await workspace.exec(test, cwd="answer-1.0")).json()

    assert "41 != 42" in before["stderr"]
    assert (after["status"], "Ran 1 test" in after["stderr"]) == ("ok", True), after
