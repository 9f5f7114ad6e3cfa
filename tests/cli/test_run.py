"""`tollbox run`, as a process, against a real service."""

import asyncio
import codecs
import functools
import json
import os
import re
import subprocess

import pytest

from app.devnet.anvil import free_port
from app.web import paywall
from app.web.replies import Reply
from harness.commands import ForkedCommand
from harness.services import TOLLBOX, api_key, eventually, variables
from harness.wallets import PRICE

SCRIPT = 'word="café"\r\necho "$word"\r\n'


@pytest.fixture
def wallet(service):
    return service.wallet()


@pytest.fixture
def run(tollbox, service, wallet):
    return functools.partial(
        tollbox, "run", "--url", service.url, wallet_key=wallet.account.key.hex()
    )


@pytest.fixture
def write(tmp_path):
    def write_all(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())

    return write_all


@pytest.fixture
def spent(service, wallet):
    return lambda: 10_000_000 - service.chain.balance(wallet.address)


@pytest.fixture
def script(tmp_path):
    (tmp_path / "six.ts").write_text("const six: number = 6; console.log(six)")
    return "six.ts"


async def test_a_wallet_pays_and_both_streams_and_the_exit_code_come_back(run, spent, tmp_path):
    (tmp_path / "main.sh").write_text('read -r word; echo "$word"; echo oops >&2; exit 7')

    done = await run("main.sh", "--stdin", "-", typed="hello\r\n")

    assert (done.returncode, done.stdout, done.stderr) == (7, "hello\n", "oops\n")
    assert spent() == PRICE


async def test_a_key_pays_before_a_wallet(run, service, spent, script):
    _, key = await service.agent(funds=50_000)

    done = await run(script, api_key=f"\ufeff{api_key(key)}\r\n", url=service.url)

    assert (done.returncode, done.stdout, spent()) == (0, "6\n", 0)
    assert (await service.http.get("/api/agents/me", headers=key)).json()["balance"] == 0.03


async def test_files_and_folders_go_up_and_results_are_saved(run, tmp_path):
    (tmp_path / "data/.git").mkdir(parents=True)
    for private in ("data/.git/config", "data/.env", "data/.env.local", "data/prod.env"):
        (tmp_path / private).write_text("private")
    (tmp_path / "data/linked").symlink_to(elsewhere := tmp_path / "elsewhere")
    elsewhere.mkdir()
    (elsewhere / "a").write_text("a")
    (elsewhere / "loop").symlink_to(tmp_path / "data")
    (tmp_path / "data/bytes.bin").write_bytes(bytes(range(256)))
    (tmp_path / "words.py").write_text("WORD = 'café'")
    (tmp_path / "main.py").write_text(
        "import os, shutil, words\n"
        "print(sorted(os.listdir('data')), os.listdir('data/linked'))\n"
        "os.makedirs('out/deep')\n"
        "shutil.copy('data/bytes.bin', 'out/deep')\n"
        "open('out/word.txt', 'w').write(words.WORD)\n"
    )

    done = await run("main.py", "words.py", "data", "--out", "results")

    assert done.stdout == "['bytes.bin', 'linked'] ['a']\n"
    assert (tmp_path / "results/deep/bytes.bin").read_bytes() == bytes(range(256))
    assert (tmp_path / "results/word.txt").read_text() == "café"
    assert "Saved results/word.txt" in done.stderr


@pytest.mark.parametrize("saved", [codecs.BOM_UTF8 + SCRIPT.encode(), SCRIPT.encode("utf-16")])
async def test_a_source_saved_on_windows_runs(run, tmp_path, saved):
    (tmp_path / "MAIN.SH").write_bytes(saved)

    done = await run("MAIN.SH")

    assert (done.returncode, done.stdout, done.stderr) == (0, "café\n", "")


async def test_a_limit_is_explained_and_is_a_failure(run, tmp_path):
    (tmp_path / "slow").write_text("sleep 60")

    done = await run("slow", "--language", "Bash", "--timeout", "0.2")

    assert done.returncode != 0
    assert "0.2 s" in done.stderr


async def test_a_lost_answer_is_fetched_again_and_paid_once(run, spent, script, monkeypatch):
    start, lost = Reply.__init__, []

    def lose_the_first_result(self, status, body, headers=None):
        if status == 200 and b"executionId" in body and not lost:
            lost.append(body)
            status, body = 502, b"{}"
        start(self, status, body, headers)

    monkeypatch.setattr(Reply, "__init__", lose_the_first_result)

    done = await run(script, "--json")

    assert (json.loads(done.stdout)["stdout"], len(lost), spent()) == ("6\n", 1, PRICE)


@pytest.mark.parametrize(
    ("words", "settings", "said"),
    [
        (["--max-price", "0.019"], {}, "--max-price 0.019"),
        (["--max-price", "0.01"], {"api_key": "any"}, "--max-price 0.01"),
        (["--timeout", "999"], {}, "400: timeoutSecs"),
        (["--language", "cobol"], {}, "--language"),
        (["--tier", "huge"], {}, "400: tier"),
        ([], {"apikey": "any"}, "TOLLBOX_API_KEY"),
        (["--url", "http://127.0.0.1:{closed}"], {}, "http://127.0.0.1:"),
        ([], {"wallet_key": None}, "TOLLBOX_WALLET_KEY"),
        ([], {"wallet_key": "5a" * 32}, "402: "),
        ([], {"api_key": "wrong"}, "401: "),
        ([], {"api_key": "two\nlines"}, "one line"),
    ],
)
async def test_a_refusal_is_explained_and_costs_nothing(
    run, service, script, words, settings, said
):
    before = service.revenue()
    words = [word.format(closed=free_port()) for word in words]

    done = await run(script, *words, **{"url": service.url} | settings)

    assert (done.returncode > 0, done.stdout, service.revenue()) == (True, "", before)
    assert said in done.stderr


async def test_a_servers_settings_are_ignored(run, script):
    assert (await run(script, "--tier", "BASIC", port="none", colour="red")).stdout == "6\n"


async def test_the_server_says_which_language_a_file_is_in(run, write, spent):
    write({"six.MJS": "console.log(6)", "six.cobol": "6", "six": "6"})

    known, *unknown = [await run(name) for name in ("six.MJS", "six.cobol", "six")]

    assert (known.stdout, spent()) == ("6\n", PRICE)
    assert all("--language" in each.stderr for each in unknown)


async def test_a_source_in_another_encoding_is_refused(run, spent, tmp_path):
    (tmp_path / "main.sh").write_bytes(SCRIPT.encode("cp1252"))

    assert "UTF-8" in (await run("main.sh")).stderr
    assert spent() == 0


async def test_a_folder_that_holds_the_program_can_be_uploaded(run, tmp_path):
    (tmp_path / "words.py").write_text("WORD = 'yes'")
    (tmp_path / "main.py").write_text("import words; print(words.WORD)")

    assert (await run("main.py", "main.py", "words.py", "words.py")).stdout == "yes\n"
    assert "--timeout" in (await run("main.py", "--timeout", "nan")).stderr


@pytest.mark.slow
async def test_an_interrupted_command_is_not_charged_again(run, service, wallet, spent, tmp_path):
    (tmp_path / "slow.sh").write_text("sleep 3; echo done")
    environment = variables(wallet_key=wallet.account.key.hex())
    words = ["run", "--url", service.url, "slow.sh"]
    first = ForkedCommand(words, environment, os.devnull, os.devnull, cwd=tmp_path)
    try:
        await eventually(spent, 90)
    finally:
        first.kill()
        first.wait()

    assert ((await run("slow.sh")).stdout, spent()) == ("done\n", PRICE)
    assert ((await run("slow.sh")).stdout, spent()) == ("done\n", 2 * PRICE)


async def test_a_folder_of_cases_is_one_purchase_and_prints_a_table(run, spent, tmp_path):
    (tmp_path / "half.py").write_text("print(12 // int(input()))")
    (folder := tmp_path / "cases").mkdir()
    empty = await run("half.py", "--cases", "cases")
    saved = {
        "2.in": "2",
        "2.out": "\ufeff6\r\n",
        "10.IN": "3",
        "10.ans": "5",
        "zero.in": "0",
        "zero.out": "",
        "a.txt": "",
    }
    for name, text in saved.items():
        (folder / name).write_bytes(text.encode())

    done = await run("half.py", "--cases", "cases")

    assert "1.in" in empty.stderr
    assert [re.sub(r" +[\d.]+\.\d| +(?= )", "", line) for line in done.stdout.splitlines()] == [
        "case verdict ms",
        "2 passed",
        "10 wrong answer 4",
        "zero error ZeroDivisionError: integer division or modulo by zero",
    ]
    assert (done.returncode, re.findall(r"\d+", done.stderr), spent()) == (1, ["1", "3"], PRICE)


async def test_another_servers_key_is_not_sent(run, tollbox, service, wallet, spent, script):
    _, key = await service.agent(funds=50_000)
    held = {"api_key": api_key(key), "wallet_key": wallet.account.key.hex()}

    refused = await run(script, **held)
    bridge = await tollbox("mcp", "--url", service.url, **held)
    bought = await tollbox("key", "buy", "--url", service.url, **held)

    assert (await service.http.get("/api/agents/me", headers=key)).json()["balance"] == 0.05
    assert (refused.returncode, bridge.returncode, bought.returncode) == (1, 1, 0)
    assert ("TOLLBOX_URL" in refused.stderr, spent()) == (True, 100_000)


@pytest.mark.parametrize("folder", ["cases", "."])
async def test_answers_are_never_uploaded(run, write, tmp_path, folder):
    lister = "import glob; print(*sorted(glob.glob('**/*.*', recursive=True)))"
    write({"main.py": lister, "words.py": "", f"{folder}/1.in": ""})
    write({f"{folder}/1.out": "main.py words.py", "saved/request.json": "of an earlier --receipt"})
    (tmp_path / "link.txt").symlink_to(f"{folder}/1.out")

    done = await run("main.py", ".", "--cases", folder, "--out", "saved")

    assert done.returncode == 0, done.stdout + done.stderr


async def test_an_exact_comparison_takes_line_ends_as_they_are(run, write):
    write({"right.sh": "cat", "wrong.sh": "echo a", "cases/1.in": "a\r\n", "cases/1.out": "a\r\n"})

    done = [
        await run(name, "--cases", "cases", "--compare", "exact")
        for name in ("right.sh", "wrong.sh")
    ]

    assert [each.returncode for each in done] == [0, 1]


async def test_returned_files_with_one_name_are_all_kept(run, write, tmp_path):
    names = ["report.txt", "out/report.txt", "out/returned-report.txt", "out/a", "a/b"]
    code = f"import os\nos.mkdir('a')\nfor name in {names}: open(name, 'w').write(name)"
    write({"main.py": code})

    await run("main.py", "--notebook")

    saved = [path.read_text() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert sorted(saved) == sorted(names)
    assert (tmp_path / "out/report.txt").read_text() == "out/report.txt"


async def test_a_result_that_could_not_be_saved_is_not_paid_for_again(run, write, spent, tmp_path):
    write({"main.sh": "echo 1 > out/a", "out/a/in-the-way": ""})

    failed, again = await run("main.sh"), await run("main.sh", "--out", "other")

    assert (failed.returncode, again.returncode, spent()) == (1, 0, PRICE)
    assert (tmp_path / "other/a").read_text() == "1\n"


async def test_any_character_is_printed_under_any_encoding(service, wallet, write, tmp_path):
    write({"main.sh": "echo 🎉 | tee out/🎉; echo 🎉 >&2"})
    given = variables(wallet_key=wallet.account.key.hex()) | {"PYTHONIOENCODING": "cp1252"}
    words = [*TOLLBOX, "run", "main.sh", "--url", service.url]

    done = await asyncio.to_thread(
        subprocess.run, words, env=given, cwd=tmp_path, capture_output=True, encoding="utf-8"
    )

    assert (done.stdout, done.stderr) == ("🎉\n", "🎉\nSaved out/🎉\n")
    assert (tmp_path / "out/🎉").read_text() == "🎉\n"


async def test_a_python_program_can_import_a_main_py(run, write):
    write({"check.py": "import main; print(__name__, main.WORD)", "main.py": "WORD = __name__"})
    write({"cases/1.in": "", "cases/1.out": "__main__ main"})
    write({"cases/2.in": "", "cases/2.out": "__main__ main"})

    done = await run("check.py", "main.py")
    graded = await run("check.py", "main.py", "--cases", "cases")

    assert (done.stdout, done.stderr, graded.returncode) == ("__main__ main\n", "", 0)


async def test_a_python_program_in_a_folder_runs_as_python_would_run_it(run, write, tmp_path):
    code = (
        "import helper, os, sys, PIL.Image\n"
        "print(helper.WORD, open('proj/a.txt').read(), os.path.relpath(__file__), input())\n"
        "PIL.Image.new('L', (1, 1)).show()\n"
        "sys.exit(3)\n"
    )
    write({"proj/app.py": code, "proj/helper.py": "WORD = 'near'", "helper.py": "WORD = 'far'"})
    write({"proj/a.txt": "data"})

    uploads = ("proj/helper.py", "helper.py", "proj/a.txt")
    done = await run("proj/app.py", *uploads, "--stdin", "-", typed="typed")

    assert (done.stdout.splitlines()[0], done.returncode) == ("near data proj/app.py typed", 3)
    assert done.stderr == "Saved out/figure-1.png\n"


async def test_a_program_of_another_language_finds_the_files_beside_it(run, write):
    code = "console.log(require('./lib/word'), require('fs').readFileSync('proj/a.txt', 'utf8'))"
    write({"proj/app.js": code, "proj/lib/word.js": "module.exports = 'near'", "proj/a.txt": "a"})

    assert (await run("proj/app.js", "proj")).stdout == "near a\n"


async def test_a_file_that_has_no_place_is_named_and_not_dropped(run, write, spent):
    write({"check.js": "require('./main')", "main.js": ""})

    done = await run("check.js", "main.js")

    assert (done.returncode, "main.js" in done.stderr, spent()) == (1, True, 0)


async def test_a_repeated_result_says_when_it_ran(run, script, monkeypatch):
    real, when = paywall.answer_body, "2026-01-02T03:04:05.000Z"

    def repeat(*arguments):
        return json.dumps(json.loads(real(*arguments)) | {"repeated": True, "ranAt": when}).encode()

    monkeypatch.setattr(paywall, "answer_body", repeat)

    done = await run(script)

    assert (done.stdout, when in done.stderr) == ("6\n", True)


async def test_a_program_may_be_typed_or_piped_and_takes_input_and_arguments(run, write):
    code = "import sys; print(sys.stdin.read().split(), sys.argv[1:], open('a.txt').read())"
    write({"a.txt": "a", "in/add.py": code})

    typed = await run("-c", code, "a.txt", "--", "--url", "-c", typed="1 2\r\n")
    nested = await run("in/add.py", "a.txt", "--no-stdin", "--", "--", "x", typed="unread")
    piped = await run("-", "--language", "sh", "--", "y", typed="\ufeffecho $1\r\n")

    assert typed.stdout == "['1', '2'] ['--url', '-c'] a\n"
    assert (nested.stdout, piped.stdout) == ("[] ['--', 'x'] a\n", "y\n")
    assert (await run()).returncode == 2


async def test_output_is_printed_before_the_run_has_ended(service, wallet, runs, tmp_path):
    runs.may_end.clear()
    words, printed = ["run", "--url", service.url, "-c", "print(6)"], tmp_path / "printed"
    printed.touch()
    given = variables(wallet_key=wallet.account.key.hex())
    command = ForkedCommand(words, given, printed, printed, cwd=tmp_path)
    try:
        await eventually(printed.read_text, 90)
        assert command.poll() is None
        runs.may_end.set()
        assert (await asyncio.to_thread(command.wait, 60), printed.read_text()) == (0, "6\n")
    finally:
        command.kill()


async def test_a_notebooks_cells_run_one_by_one_until_one_fails(run, write, spent, tmp_path):
    plots = ["import matplotlib.pyplot as plt; plt.plot([1, 2]);", "plt.bar([1], [2]);  # quiet"]
    sources = [["%matplotlib inline\n", "x = 6\n", "(x\n", " % 4)"], *plots, "%%bash\necho b"]
    sources += ["import asyncio; await asyncio.sleep(0); x * 7", "1 / 0", "print('never')"]
    cells = [{"cell_type": "code", "source": each} for each in sources]
    text = {"cell_type": "markdown", "source": "Not code."}
    write({"n.ipynb": json.dumps({"cells": [text, *cells]}), "bad.ipynb": "print(1)"})

    done = json.loads((await run("n.ipynb", "--json")).stdout)
    bad = await run("bad.ipynb")

    assert (done["stdout"].split(), done["exitCode"], len(done["files"])) == (
        ["2", "b", "42"],
        1,
        2,
    )
    assert (done["stderr"].count("1 / 0"), bad.returncode, spent()) == (1, 1, PRICE)


@pytest.mark.parametrize(
    ("name", "code", "cause"),
    [("a.js", "null.x", "TypeError"), ("a.sh", "kill -SEGV $$", "segmentation fault")],
)
async def test_the_table_of_cases_says_why_a_program_crashed(run, write, name, code, cause):
    write({name: code, "cases/1.in": "", "cases/1.out": "1"})

    assert cause in (await run(name, "--cases", "cases")).stdout
