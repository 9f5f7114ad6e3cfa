import base64
import socket

import pytest

from app.sandbox.program import MAX_BYTES_OUT, MAX_FILES_OUT
from tests.support.runs import PNG, omitted, returned


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import shutil; shutil.copytree('in', 'out', dirs_exist_ok=True)"),
        ("javascript", "require('fs').cpSync('in', 'out', { recursive: true })"),
        ("typescript", "import fs from 'fs'; fs.cpSync('in', 'out', { recursive: true })"),
        ("bash", "cp -r in/. out"),
    ],
)
async def test_files_go_in_and_come_back_byte_for_byte(run, language, code):
    texts = {"ž 日本.txt": "\ufeffa\r\n🙂", "a/b/.hidden": "", "-" + "n" * 200: "long"}
    binary = base64.encodebytes(bytes(range(256))).decode()
    files = [{"path": f"in/{path}", "content": text} for path, text in texts.items()]
    files.append({"path": ".\\in\\raw.bin", "content": binary, "encoding": "base64"})

    result = await run(code, language, files=files)

    expected = texts | {"raw.bin": bytes(range(256))}
    assert returned(result) == {f"out/{path}": content for path, content in expected.items()}
    assert (result["output"], omitted(result)) == ("", {})


async def test_an_uploaded_script_can_be_executed(run):
    files = [{"path": "tool", "content": "#!/usr/bin/env python3\nprint('ran')"}]

    assert (await run("./tool", "bash", files=files))["output"] == "ran\n"


async def test_a_file_that_was_never_closed_comes_back_from_a_failed_run(run):
    result = await run("def f(): pass\nfile = open('out/a', 'w'); file.write('kept'); 1 / 0")

    assert (result["status"], returned(result)) == ("error", {"out/a": "kept"})


async def test_files_written_elsewhere_are_named(run):
    files = [{"path": name, "content": ""} for name in ("changed", "untouched")]

    result = await run("echo x | tee changed new /tmp/scratch ~/note", "bash", files=files)

    names = ("changed", "new", "/tmp/scratch", "/tmp/home/note")
    assert omitted(result) == dict.fromkeys(names, "written outside out/")


async def test_files_past_the_limits_are_named(run):
    code = f"head -c {MAX_BYTES_OUT + 1} /dev/zero >out/0; touch out/{{100..{100 + MAX_FILES_OUT}}}"

    result = await run(code, "bash")

    assert len(result["files"]) == MAX_FILES_OUT
    reasons = omitted(result)
    assert reasons.keys() == {"out/0", "out/200"}
    assert "16 MiB" in reasons["out/0"]
    assert str(MAX_FILES_OUT) in reasons["out/200"]


async def test_each_figure_shown_comes_back_once_and_no_font_list_is_built(run):
    code = """
import logging
logging.basicConfig(level="INFO", format="%(message)s")
logging.getLogger("matplotlib.category").disabled = True
import matplotlib.pyplot as p
p.bar(["a"], [1]); p.show()
p.plot([1, 2]); p.figure().show(); p.show()
p.plot([3]); p.savefig("out/saved.svg")
"""
    result = await run(code)

    files = returned(result)
    assert (result["output"], omitted(result)) == ("", {})
    assert "<svg" in files.pop("out/saved.svg")
    assert list(files) == [f"out/figure-{number}.png" for number in (1, 2, 3)]
    assert all(content.startswith(PNG) for content in files.values())
    assert len(set(files.values())) == 3


async def test_bash_has_a_developers_tools(run):
    code = r"""set -e
echo one >a; zip -q a.zip a; unzip -p a.zip; file -b --mime-type a.zip
vi -es -c s/one/two/ -c wq a; printf 'all:\n\t@cat a' | make -f -
xz <a | xz -d | bzip2 | bzip2 -d | rg -o tw; echo 2^10 | bc; sqlite3 :memory: 'select 7'
LC_ALL=de_DE.UTF-8 date -d 2024-03-01 +%B; type nano less patch diff tree xxd wget >/dev/null
"""
    assert (await run(code, "bash"))["output"] == "one\napplication/zip\ntwo\ntw\n1024\n7\nMärz\n"


async def test_every_promised_tool_works(run):
    code = """set -e
echo '{"a": "x y"}' | jq -r .a | sed s/y/z/ | awk '{ print $2 }' | grep z | sort >a
tar czf a.tgz a && gzip -dc a.tgz | tar xO
git init -qb main . && git add a
git -c user.name=a -c user.email=a@localhost commit -qm first && git log --format=%s
find . -name a.tgz; ps -o comm= -p $$; curl -s file://$PWD/a
"""
    assert (await run(code, "bash"))["output"] == "z\nfirst\n./a.tgz\nbash\nz\n"


@pytest.mark.parametrize(
    ("language", "code", "advice"),
    [
        ("python", "import torch", "/llms.txt"),
        ("python", "import pandas; pandas.DataFrame().to_hdf('a', key='a')", "/llms.txt"),
        ("javascript", "require('express')", "/llms.txt"),
        ("typescript", "import _ from 'express'; await _", "/llms.txt"),
        ("bash", "cowsay hello", "/llms.txt"),
        ("python", "import urllib.request as u; u.urlopen('URL')", "loopback"),
        ("javascript", "await fetch('URL')", "loopback"),
        ("bash", "curl -sS URL", "loopback"),
        ("bash", "git clone -q URL/a.git", "loopback"),
        ("bash", "head -c 70M /dev/zero >big", "64 MiB"),
    ],
)
async def test_a_program_that_meets_a_restriction_is_told_which(run, language, code, advice):
    with socket.create_server(("127.0.0.1", 0)) as outside:
        url = f"http://outside.localhost:{outside.getsockname()[1]}"
        result = await run(code.replace("URL", url), language, "basic")

    assert advice in result.get("hint", ""), result["output"]
    assert result["output"].endswith(f"{result['hint']}\n")
    assert result["hint"] not in result["stderr"]


async def test_an_ordinary_failure_gets_no_hint(run):
    assert "hint" not in await run("1 / 0")


async def test_typescript_takes_the_settings_that_its_tsconfig_extends(run):
    texts = {
        "tsconfig.json": '\ufeff{"extends": ["@absent/base", "./shared/base"], // ours\r\n}',
        "shared/base.json": '{"compilerOptions": {"useDefineForClassFields": false}}',
    }
    files = [{"path": path, "content": text} for path, text in texts.items()]

    result = await run("class A { a?: 1 }; console.log('a' in new A())", "ts", files=files)

    assert result["output"] == "false\n"
