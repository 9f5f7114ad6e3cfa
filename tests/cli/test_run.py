"""`tollbox run`, as a process, against a real service."""

import codecs
import functools
import os
import re

import pytest

from app.devnet.anvil import free_port
from app.http.replies import Reply
from tests.support.commands import ForkedCommand
from tests.support.services import eventually, variables
from tests.support.wallets import PRICE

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

    done = await run(script, api_key=key["Authorization"].split()[1])

    assert (done.returncode, done.stdout, spent()) == (0, "6\n", 0)
    assert (await service.http.get("/api/agents/me", headers=key)).json()["balance"] == 0.03


async def test_files_and_folders_go_up_and_results_are_saved(run, tmp_path):
    (tmp_path / "data/.git").mkdir(parents=True)
    for private in ("data/.git/config", "data/.env"):
        (tmp_path / private).write_text("private")
    (tmp_path / "data/bytes.bin").write_bytes(bytes(range(256)))
    (tmp_path / "words.py").write_text("WORD = 'café'")
    (tmp_path / "main.py").write_text(
        "import os, shutil, words\n"
        "print(os.listdir('data'))\n"
        "os.makedirs('out/deep')\n"
        "shutil.copy('data/bytes.bin', 'out/deep')\n"
        "open('out/word.txt', 'w').write(words.WORD)\n"
    )

    done = await run("main.py", "words.py", "data", "--out", "results")

    assert done.stdout == "['bytes.bin']\n"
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
    assert "time limit of 0.2 s" in done.stderr


async def test_a_lost_answer_is_fetched_again_and_paid_once(run, spent, script, monkeypatch):
    start, lost = Reply.__init__, []

    def lose_the_first_result(self, status, body, headers=None):
        if status == 200 and b"executionId" in body and not lost:
            lost.append(body)
            status, body = 502, b"{}"
        start(self, status, body, headers)

    monkeypatch.setattr(Reply, "__init__", lose_the_first_result)

    done = await run(script)

    assert (done.stdout, len(lost), spent()) == ("6\n", 1, PRICE)


@pytest.mark.parametrize(
    ("words", "settings", "said"),
    [
        (["--max-price", "0.019"], {}, "costs $0.02, above --max-price 0.019"),
        (["--max-price", "0.01"], {"api_key": "any"}, "above --max-price 0.01"),
        (["--timeout", "999"], {}, "400: timeoutSecs"),
        (["--language", "cobol"], {}, "Pass --language with one of"),
        (["--url", "http://127.0.0.1:{closed}"], {}, "no answer from"),
        ([], {"wallet_key": None}, "set TOLLBOX_WALLET_KEY"),
        ([], {"wallet_key": "5a" * 32}, "402: "),
        ([], {"api_key": "wrong"}, "401: "),
    ],
)
async def test_a_refusal_is_explained_and_costs_nothing(
    run, service, script, words, settings, said
):
    before = service.revenue()

    done = await run(script, *(word.format(closed=free_port()) for word in words), **settings)

    assert (done.returncode > 0, done.stdout, service.revenue()) == (True, "", before)
    assert said in done.stderr


async def test_a_source_in_another_encoding_is_refused(run, spent, tmp_path):
    (tmp_path / "main.sh").write_bytes(SCRIPT.encode("cp1252"))

    assert "must be saved as UTF-8" in (await run("main.sh")).stderr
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
        "11.in": "1",
        "zero.in": "0",
        "a.txt": "",
    }
    for name, text in saved.items():
        (folder / name).write_bytes(text.encode())

    done = await run("half.py", "--cases", "cases")

    assert "has no *.in or *.out files" in empty.stderr
    assert [re.sub(r" +[\d.]+\.\d| +(?= )", "", line) for line in done.stdout.splitlines()] == [
        "case verdict ms",
        "2 passed",
        "10 wrong answer 4",
        "11 passed (no .out file to compare with)",
        "zero error ZeroDivisionError: integer division or modulo by zero",
    ]
    assert (done.returncode, done.stderr, spent()) == (1, "2 of 4 cases passed.\n", PRICE)
