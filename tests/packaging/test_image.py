"""The Dockerfile, started by its own command and by the one in fly.toml."""

import fcntl
import json
import os
import secrets
import shlex
import shutil
import subprocess
import tomllib
from contextlib import contextmanager
from pathlib import Path

import certifi
import httpx
import pytest

from app.sandbox.languages import BUILT_IN, LANGUAGES, select
from app.settings import read_settings
from harness import npm
from harness.services import Service, eventually, on_chain
from harness.wallets import PRICE
from tests.conftest import build_isolation
from tests.support.schemas import published

pytestmark = [pytest.mark.docker, pytest.mark.timeout(1500)]

ROOT = Path(__file__).parents[2]
FLY = tomllib.loads((ROOT / "fly.toml").read_text())
# CI already builds every language twice, for the two backends. "all" adds ten minutes.
ADDED = os.environ.get("TEST_IMAGE_LANGUAGES", "c")
# A local base may have no npm, and behind a proxy that inspects TLS it lacks the authority.
TEST_BASE = """
FROM {base}
COPY npm /tmp/npm
RUN command -v npm || (mv /tmp/npm /opt/npm && ln -s /opt/npm/bin/npm-cli.js /usr/local/bin/npm)
COPY authorities.pem /etc/
ENV SSL_CERT_FILE=/etc/authorities.pem PIP_CERT=/etc/authorities.pem
ENV NODE_EXTRA_CA_CERTS=/etc/authorities.pem
"""
# The part of --privileged that the service needs. The whole asks for every capability, which
# an engine that lacks one cannot give.
PRIVILEGES = (
    "--cap-add=SYS_ADMIN",
    "--security-opt=seccomp=unconfined",
    "--security-opt=apparmor=unconfined",
    "--security-opt=systempaths=unconfined",
    # Loop devices, for workspaces' disks.
    *("--volume=/dev:/dev", "--device-cgroup-rule=c 10:237 rw", "--device-cgroup-rule=b 7:* rw"),
)
WITH_OWN_CGROUPS_WRITABLE = (
    *("sh", "-ec"),
    'findmnt -rn -t cgroup,cgroup2 -o TARGET | xargs -n1 mount -o remount,bind,rw; exec "$@"',
    "sh",
)


def docker(*words):
    given = os.environ | {"DOCKER_BUILDKIT": "0"}
    done = subprocess.run(
        ["docker", *map(str, words)], env=given, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return (done.stdout + done.stderr).strip()


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    base, tag = tmp_path_factory.mktemp("base"), "tollbox-test"
    (base / "Dockerfile").write_text(TEST_BASE.format(base=read_settings().docker_base_image))
    shutil.copytree(npm.node().with_name("npm").resolve().parents[1], base / "npm")
    shutil.copy(os.environ.get("SSL_CERT_FILE", certifi.where()), base / "authorities.pem")
    build = ("build", "--network=host", "--force-rm", "--tag")
    with (ROOT / "Dockerfile").open() as lock:  # The second worker finds the first one's layers.
        fcntl.flock(lock, fcntl.LOCK_EX)
        docker(*build, f"{tag}:base", base)
        arguments = (f"--build-arg=BASE={tag}:base", f"--build-arg=LANGUAGES={ADDED}")
        docker(*build, f"{tag}:service", *arguments, ROOT)
    return f"{tag}:service"


@contextmanager
def container(image, variables, command):
    name = f"tollbox-test-{secrets.token_hex(4)}"
    given = (f"--env={variable}={value}" for variable, value in variables.items())
    options = ("--detach", "--name", name, "--network=host", *PRIVILEGES, *given)
    docker("run", *options, image, *WITH_OWN_CGROUPS_WRITABLE, *command)
    try:
        yield name
    finally:
        print(docker("logs", name))
        docker("stop", "--time=60", name)
        status = docker("inspect", "--format={{.State.ExitCode}}", name)
        docker("rm", "--volumes", name)
    assert status == "0"


async def sells_the_example(service, name):
    def is_well():
        assert docker("inspect", "--format={{.State.Running}}", name) == "true"
        try:
            return httpx.get(f"{service.url}/health.json", trust_env=False).is_success
        except httpx.TransportError:
            return False

    await eventually(is_well, 180)
    async with service.http:
        example = published("execute-request")["examples"][0]
        assert (await service.execute(example, service.wallet().pay())).json()["output"] == "6\n"

        async def once_checked():
            report = (await service.http.get("/health.json")).json()
            return not report["unavailableLanguages"] and report

        health = await eventually(once_checked, 300)
    wanted = {*LANGUAGES, *(each.name for each in select(ADDED))}
    assert (health["backend"], set(health["languages"])) == ("native", wanted)
    assert service.revenue() == PRICE


@pytest.fixture
def service(chain):
    return Service(chain, on_chain(chain, "/data", pool_mib=32))


@pytest.fixture
def variables(service):
    return {f"TOLLBOX_{name.upper()}": value for name, value in service.given.items()}


def test_the_image_with_every_language_fits_flys_limit(image):
    """A language that this image lacks counts with its size in this machine's runtime."""
    build_isolation("default", languages="all")
    home = read_settings().runtime_dir
    lacking = BUILT_IN.keys() - {*LANGUAGES, *(each.name for each in select(ADDED))}
    folders = [home / "python", *(home / "toolchains" / name for name in lacking)]
    # du counts a linked file once, in the first folder that has it.
    lines = subprocess.check_output(["du", "-sb", *folders], text=True).splitlines()
    more = sum(int(line.split()[0]) for line in lines[1:])

    assert int(docker("inspect", "--format={{.Size}}", image)) + more < 8 * 10**9


async def test_the_image_serves_a_paid_call_and_stops_cleanly(image, service, variables):
    command = json.loads(docker("inspect", "--format={{json .Config.Cmd}}", image))
    with container(image, variables, command) as name:
        await sells_the_example(service, name)
        assert f"http://0.0.0.0:{service.settings.port}" in docker("logs", name)


async def test_the_command_in_fly_toml_serves_and_names_its_replica(image, service, variables):
    variables |= FLY["env"] | {"FLY_PRIVATE_IP": "::1"}
    with container(image, variables, shlex.split(FLY["processes"]["app"])) as name:
        await sells_the_example(service, name)

        server = docker("exec", name, "sh", "-c", "cat /proc/$(pgrep -P 1 tollbox)/environ")
        assert f"TOLLBOX_PRIVATE_URL=http://[::1]:{service.settings.port}\0" in server + "\0"
        assert "FAIL" not in docker("exec", name, "tollbox", "doctor")
