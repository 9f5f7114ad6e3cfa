"""A process finds its cgroups wherever they are mounted."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from app.sandbox import choice
from app.sandbox.backends import cgroups
from app.sandbox.program import SandboxError

FLY = [
    ("cgroup2", "rw", "/", "unified"),
    ("cgroup", "rw,cpuset", "/", "cpuset"),
    ("cgroup", "rw,cpu,cpuacct", "/", "cpu,cpuacct"),
    ("cgroup", "rw,memory", "/", "memory"),
    ("cgroup", "rw,pids", "/", "pids"),
]
IN_V1 = "4:pids:{0}\n3:memory:{0}\n2:cpu,cpuacct:{0}\n1:cpuset:/\n0::/\n"


@pytest.fixture
def find(tmp_path, monkeypatch):
    """The folders of cpu, memory and pids, given /proc's texts and the cgroups that exist."""

    def find(membership, mounts, existing):
        lines = ["20 1 8:1 / / rw - ext4 /dev/vda rw\n"]
        for kind, options, root, name in mounts:
            lines.append(f"21 20 0:9 {root} {tmp_path}/{name} rw shared:5 - {kind}  {options}\n")
        (tmp_path / "mountinfo").write_text("".join(lines))
        (tmp_path / "cgroup").write_text(membership)
        for folder in ("cpu", *existing):
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for folder in existing:
            (tmp_path / folder / "cgroup.procs").touch()
        monkeypatch.setattr(cgroups, "_PROC", tmp_path)
        found = cgroups._own_folders()
        return [str(found[name].relative_to(tmp_path)) for name in ("cpu", "memory", "pids")]

    return find


@pytest.mark.parametrize(
    ("membership", "mounts", "expected"),
    [
        pytest.param(IN_V1.format("/"), FLY, ["cpu,cpuacct", "memory", "pids"], id="fly"),
        pytest.param(
            IN_V1.format("/a:b"), FLY, ["cpu,cpuacct/a:b", "memory/a:b", "pids/a:b"], id="nested"
        ),
        pytest.param(
            IN_V1.format("/docker/1/app"),
            [(kind, options, "/docker/1", name) for kind, options, _, name in FLY],
            ["cpu,cpuacct/app", "memory/app", "pids/app"],
            id="container",
        ),
        pytest.param(
            "1:cpu,memory,pids:/\n",
            [("cgroup", "rw,cpu,memory,pids", "/", "all")],
            ["all"] * 3,
            id="one-v1-hierarchy",
        ),
        pytest.param(
            "1:name=systemd:/\n0::/app\n", [("cgroup2", "rw", "/", "v2")], ["v2/app"] * 3, id="v2"
        ),
        pytest.param(
            "0::/my app\\x2d1/web\n",
            [("cgroup2", "rw", r"/my\040app\134x2d1", r"control\040groups")],
            ["control groups/web"] * 3,
            id="escapes",
        ),
        pytest.param(
            "0::/app\n",
            [("cgroup2", "rw", *each) for each in (("/", "v2"), ("/ap", "v2/app"), ("/", "cpu"))],
            ["v2/app"] * 3,
            id="unrelated-and-hidden-mounts",
        ),
    ],
)
def test_cgroups_are_found_from_mountinfo(find, membership, mounts, expected):
    assert find(membership, mounts, [*expected, "cpuset", "unified"]) == expected


@pytest.mark.parametrize(
    ("membership", "mounts", "said"),
    [
        (IN_V1.format("/"), FLY[:-1], "pids cgroup"),
        (IN_V1.format("/../memory"), FLY, "cpu cgroup"),
        ("0::/\n", [("cgroup2", "rw", "/../..", "unified")], "v2 cgroup"),
        ("1:memory:/\n0::/\n", FLY, "cpu, pids"),
    ],
)
def test_a_cgroup_that_cannot_be_reached_is_named(find, membership, mounts, said):
    with pytest.raises(SandboxError, match=said):
        find(membership, mounts, [name for *_, name in FLY])
    with pytest.raises(SandboxError, match=said):
        choice.choose("native", for_strangers=True)


CHECKS_LIMITS = """
import asyncio
from app.sandbox.backends.cgroups import _own_folders
from app.server import wiring
from app.settings import read_settings
from tests.support.sandboxes import open_runner

async def main():
    isolation = wiring.isolation(read_settings(backend="native"), for_strangers=True)
    async with open_runner(isolation) as runner:
        await runner.check_limits()
    print(*set(_own_folders().values()), sep="\\n")

asyncio.run(main())
"""


@pytest.mark.root
def test_limits_hold_with_flys_mounts_and_an_empty_cpu_folder(isolation, tmp_path):
    names = {"cpu": "cpu,cpuacct", "memory": "the memory", "pids": "pids"}
    script = [f"mount -t tmpfs none {tmp_path}", f"cd {tmp_path}", "mkdir cpu"]
    for controller, name in names.items():
        folder = cgroups._own_folders()[controller]
        script += [shlex.join(["mkdir", name]), shlex.join(["mount", "--bind", str(folder), name])]
    script += [f"mount --rbind {tmp_path} /sys/fs/cgroup", "cd - >/dev/null", 'exec "$@"']
    command = ["unshare", "--mount", "sh", "-ec", "\n".join(script), "sh"]
    command += [sys.executable, "-c", CHECKS_LIMITS]

    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False
    )

    assert done.returncode == 0, done.stderr
    found = set(done.stdout.splitlines())
    assert found
    assert found <= {f"/sys/fs/cgroup/{name}" for name in names.values()}
