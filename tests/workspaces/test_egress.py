"""The way out of a workspace, tried only against a registry that these tests start on loopback."""

import io
import json
import re
import tarfile
import zipfile

import pytest
from aiohttp import web

from app.devnet.anvil import free_port
from app.settings import SettingsError
from app.workspaces import egress
from tests.workspaces import clients

# A workspace's own loopback is exempt from its proxy, and here the registry is on the host's.
THROUGH_PROXY = "unset NO_PROXY no_proxy; "
WHEEL = "greeting-1.0-py3-none-any.whl"


def wheel():
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("greeting.py", "def main(): print('from pip')")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "[console_scripts]\ngreet = greeting:main\n",
            "RECORD": "",
        }.items():
            archive.writestr(f"greeting-1.0.dist-info/{name}", text)
    return packed.getvalue()


def tarball(manifest):
    packed, code = io.BytesIO(), "#!/usr/bin/env node\nconsole.log('from npm')"
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in (("package.json", json.dumps(manifest)), ("index.js", code)):
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


class Registry:
    def __init__(self):
        self.port, self.asked = free_port(), []
        self.url = f"http://localhost:{self.port}"
        manifest = {"name": "hello", "version": "1.0.0", "bin": {"hello": "index.js"}}
        versions = {"1.0.0": manifest | {"dist": {"tarball": f"{self.url}/hello.tgz"}}}
        self._pages = {
            "/simple/greeting/": f'<a href="/{WHEEL}">{WHEEL}</a>',
            f"/{WHEEL}": wheel(),
            "/hello": json.dumps({"name": "hello", "versions": versions}),
            "/hello.tgz": tarball(manifest),
        }

    async def handle(self, request):
        self.asked.append(request.path)
        page = self._pages.get(request.path)
        return web.Response(body=page, status=200 if page else 404, content_type="text/html")


@pytest.fixture(scope="module")
async def shared_registry():
    registry = Registry()
    runner = web.ServerRunner(web.Server(registry.handle), shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", registry.port).start()
    yield registry
    await runner.cleanup()


@pytest.fixture
def registry(shared_registry):
    shared_registry.asked.clear()
    return shared_registry


@pytest.fixture(scope="module")
async def connected(each_backend, shared_registry, tmp_path_factory):
    folder, allowed = tmp_path_factory.mktemp("workspace"), f"localhost:{shared_registry.port}"
    async with clients.local(each_backend, folder, "premium", allowed_hosts=allowed) as workspace:
        yield workspace


@pytest.fixture
def loopback_is_public(monkeypatch):
    monkeypatch.setattr(egress, "is_public", lambda address: address in ("127.0.0.1", "::1"))


async def test_there_is_no_network_by_default(each_workspace, registry):
    answer = (await each_workspace.exec(f"env | grep -i _proxy; curl {registry.url}/hello")).json()

    assert (answer["stdout"], answer["exitCode"], registry.asked) == ("", 7, [])
    assert await each_workspace.run("awk -F: '/:/ {print $1}' /proc/net/dev | tr -d ' '") == "lo\n"


@pytest.mark.parametrize("how", ["", "--proxytunnel"])
async def test_only_a_listed_host_is_reached(connected, registry, loopback_is_public, how):
    curl = f"{THROUGH_PROXY}curl -sv {how}"

    unlisted = (await connected.exec(f"{curl} http://127.0.0.1:{registry.port}/hello")).json()
    around = (await connected.exec(f"curl --noproxy '*' {registry.url}/hello")).json()
    assert re.search(r"HTTP/1\.[01] 403", unlisted["stderr"])
    assert (around["exitCode"], registry.asked) == (7, [])

    assert json.loads(await connected.run(f"{curl} {registry.url}/hello"))["name"] == "hello"


async def test_a_listed_name_with_a_private_address_is_refused(connected, registry):
    said = await connected.run(f"{THROUGH_PROXY}curl -s {registry.url}/hello")

    assert ("private" in said, registry.asked) == (True, [])


@pytest.mark.slow
async def test_pip_and_npm_install_and_it_lasts(connected, registry, loopback_is_public):
    npm = f"{THROUGH_PROXY}npm install --no-audit --no-update-notifier --registry {registry.url}"
    await connected.run(f"{THROUGH_PROXY}pip install --index-url {registry.url}/simple greeting")
    await connected.run(f"{npm} --global hello && test ! -e node_modules")
    await connected.run(f"{npm} hello && test -f package.json")

    await connected.ask("POST", "/restart")

    assert await connected.run("greet; hello") == "from pip\nfrom npm\n"
    assert await connected.run("import greeting; greeting.main()", language="py") == "from pip\n"
    assert await connected.run("import 'hello'", language="ts") == "from npm\n"


@pytest.mark.slow
async def test_pip_and_npm_take_their_options_and_a_venv_is_apart(each_workspace):
    await each_workspace.put(WHEEL, wheel())
    script = f"""set -ex
    where() {{ "$@" -c 'import greeting; print(greeting.__file__)'; }}
    pip install -q {WHEEL}
    PYTHONPATH=src where python
    python -m venv /tmp/venv
    (. /tmp/venv/bin/activate; pip install -q {WHEEL}; where python)
    pip install -q --target target {WHEEL}
    python -m pip install -qI --prefix prefix {WHEEL}
    test -f target/greeting.py -a -f prefix/bin/greet
    pip uninstall -qy greeting
    where python || echo gone
    pip install -q --user {WHEEL}
    echo /tmp >.local/lib/python3.11/site-packages/editable.pth
    python -c 'import sys, numpy; assert "/tmp" in sys.path'
    env -u PATH .local/bin/greet
    if command -v python3.14 >/dev/null; then
      where python3.14 && exit 1
      python3.14 -m pip install -q {WHEEL}
      where python3.14 | grep -q .local/lib/python3.14
    fi
    npm prefix --global
    npm config set prefix /sandbox/mine
    npm prefix --global
    npm root"""

    assert (await each_workspace.run(script)).splitlines() == [
        "/sandbox/.local/lib/python3.11/site-packages/greeting.py",
        "/tmp/venv/lib/python3.11/site-packages/greeting.py",
        *("gone", "from pip", "/sandbox/.local", "/sandbox/mine", "/sandbox/node_modules"),
    ]


async def test_a_private_host_is_reached_if_the_operator_names_it(isolation, registry, tmp_path):
    hosts = {
        "private_hosts": f"localhost:{registry.port}",
        "allowed_hosts": f"127.0.0.1:{registry.port}",
    }
    async with clients.local(isolation, tmp_path, **hosts) as workspace:
        named, other = [
            await workspace.run(f"{THROUGH_PROXY}curl -s http://{host}:{registry.port}/hello")
            for host in ("localhost", "127.0.0.1")
        ]
        async with workspace.socket("/shell?launch=codex") as socket:
            await clients.read_until(socket, "npm install -g @openai/codex")

    assert (json.loads(named)["name"], "private" in other) == ("hello", True)


def test_private_hosts_are_named_one_by_one_and_are_never_link_local():
    with pytest.raises(SettingsError, match="TOLLBOX_PRIVATE_HOSTS"):
        egress.Egress("", "*.internal")
    addresses = ("10.1.2.3", "169.254.1.1", "::ffff:169.254.1.1", "fe80::1")
    assert list(filter(egress.may_be_named, addresses)) == ["10.1.2.3"]


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.0.1", "169.254.1.1"),
        *("100.64.0.1", "224.0.0.1", "255.255.255.255", "::1", "::", "fe80::1%lo", "fdaa::3"),
        *("fec0::1", "ff0e::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::", "2001::1"),
    ],
)
def test_a_private_address_is_not_public_however_it_is_written(address):
    assert not egress.is_public(address)


@pytest.mark.parametrize("address", ["151.101.0.223", "2a04:4e42::223"])
def test_an_ordinary_address_is_public(address):
    assert egress.is_public(address)


@pytest.mark.parametrize(
    ("host", "port", "allowed"),
    [
        *(("one.test", 443, True), ("one.test", 22, False), ("a.one.test", 443, False)),
        *(("a.b.two.test", 80, True), ("two.test", 80, False), ("nottwo.test", 80, False)),
        *(("git.test", 8443, True), ("git.test", 443, False), ("x\0.two.test", 80, False)),
    ],
)
def test_the_list_names_hosts_and_ports(host, port, allowed):
    assert egress.Egress("One.test, *.two.test git.test:8443").allows(host, port) == allowed


@pytest.mark.parametrize("entry", ["*", "https://one.test", "one.test/path"])
def test_a_list_that_cannot_be_read_stops_the_server(entry):
    with pytest.raises(SettingsError, match="TOLLBOX_ALLOWED_HOSTS"):
        egress.Egress(entry)
