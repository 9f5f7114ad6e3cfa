"""What an operator adds from Debian works in the native sandbox."""

import subprocess
import sys

import pytest

from app.sandbox import root, toolchain
from tests.support.runs import running_on

pytestmark = [pytest.mark.root, pytest.mark.timeout(900)]


async def test_debians_compilers_work(isolation):
    added = ["g++", "default-jdk-headless"]
    toolchain.debian_install(added, print)
    root.lay_out(isolation.home, added)
    code = """
        echo 'int main() { std::cout << 1; }' | /usr/bin/g++ -include iostream -xc++ - && ./a.out
        echo 'class A { public static void main(String[] a) { System.out.print(2); } }' >A.java
        /usr/bin/javac A.java && /usr/bin/java A
    """
    async with running_on(isolation, pool_mib=0) as run:
        assert (await run(code, "bash"))["output"] == "12"


def test_an_edited_setting_is_shown_as_it_was_shipped(tmp_path):
    (tmp_path / "edited").write_text("password = secret")
    lay_out = f"from app.sandbox.root import *; lay_out(Path('{tmp_path}'), ['nano'])"
    script = f'mount --bind {tmp_path}/edited /etc/nanorc && exec "$0" -c "$1"'

    subprocess.run(["unshare", "--mount", "sh", "-c", script, sys.executable, lay_out], check=True)

    assert "GNU nano" in (tmp_path / "root/etc/nanorc").read_text()
