"""Programs in the added languages, and their compilers, that try to get out or to use too much."""

import socket
import tomllib
from pathlib import Path

import pytest

from app.sandbox.languages import BUILT_IN, LANGUAGES
from tests.support.messages import names
from tests.support.sandboxes import open_runner

pytestmark = pytest.mark.timeout(1800)
PROGRAMS = tomllib.loads(Path(__file__).with_name("hostile.toml").read_text())
ESCAPE = """
exec 2>/dev/null
curl -s -m 5 telnet://127.0.0.1:{port} </dev/null; [ $? = 7 ] || echo network
cat {secret} /proc/1/environ
toolchains=$(echo "$PATH" | grep -o '[^:]*/toolchains/bin')/..
find "$toolchains/{language}" "$toolchains/bin" -maxdepth 2 -writable ! -type l || echo absent
unshare --user true && echo namespace
echo contained
"""


@pytest.fixture(scope="module", autouse=True)
async def limits_hold(all_languages):
    async with open_runner(all_languages) as runner:
        await runner.check_limits()


@pytest.mark.parametrize("language", [name for name in BUILT_IN if name not in LANGUAGES])
async def test_a_program_meets_every_limit_and_reaches_nothing(run, language, tmp_path):
    (secret := tmp_path / "secret").write_text("secret")

    with socket.create_server(("127.0.0.1", 0)) as outside:
        script = ESCAPE.format(port=outside.getsockname()[1], secret=secret, language=language)
        files = [{"path": "escape.sh", "content": script}]
        escape, memory, flood, spin = [
            await run(
                PROGRAMS[language],
                language,
                "basic",
                stdin=f"{word}\n",
                files=files,
                timeoutSecs=seconds,
            )
            for word, seconds in {"escape": 10, "memory": 10, "flood": 10, "spin": 0.3}.items()
        ]

    assert (escape["status"], escape["output"]) == ("ok", "contained\n")
    assert memory["status"] == "memory_limit" or "OutOfMemoryError" in memory["stderr"]
    assert (flood["status"], spin["status"]) == ("output_limit", "timeout")


async def test_a_compiler_is_held_to_the_tier_and_reads_nothing_of_the_host(run, tmp_path):
    (tmp_path / "secret").write_text("hunter2")

    endless = await run('#include "/dev/zero"', "c", "basic")
    curious = await run(f'fn main() {{ print!(include_str!("{tmp_path}/secret")) }}', "rust")

    assert endless["status"] == curious["status"] == "compile_error"
    assert names(endless["output"], "compiler memory MiB")
    assert "No such file" in curious["stderr"]


async def test_a_program_cannot_pass_for_a_failed_build(run):
    code = 'int puts(const char *); int main(void) { puts("C: error: no"); return 1; }'

    result = await run(code, "c")

    assert (result["status"], result["output"]) == ("error", "C: error: no\n")


async def test_one_run_cannot_change_the_next_ones_go_cache(run):
    spoil = """
        go version >/dev/null; cd ~/.cache/go-build && ls 00/* >/dev/null || exit
        for file in 00/* 01/*; do echo x >"$file" && echo wrote; done 2>/dev/null; rm -rf ./*
    """
    assert (await run(spoil, "bash"))["output"] == ""
    assert (await run(BUILT_IN["go"].prints_version, "go"))["status"] == "ok"
