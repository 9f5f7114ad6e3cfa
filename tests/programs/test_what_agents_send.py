"""Small things that models write, and that work at home."""

import pytest

from app.sandbox.program import without_fence
from tests.support.runs import returned

PLOT = "import matplotlib.pyplot as plt\nplt.plot([1, 2])\n"


@pytest.mark.parametrize(
    ("language", "code", "more"),
    [
        ("python3.11", "import os; print(os.read(0, os.fstat(0).st_size).decode())", {}),
        ("py", "import mmap; print(mmap.mmap(0, 0, access=1).read().decode())", {"args": ["a"]}),
        ("python", "import sys; sys.stdin.read(); sys.stdin.seek(0); print(input())", {}),
        ("bash", "head -c $(stat -Lc %s /dev/stdin); echo", {}),
        ("node.js", "console.log(require('fs').readFileSync(0, 'utf8'))", {}),
    ],
)
async def test_standard_input_is_a_file(run, language, code, more):
    assert (await run(code, language, stdin="ž 1", **more))["output"] == "ž 1\n"


async def test_git_can_commit(run):
    assert (await run("git init -qb a && git commit -qm a --allow-empty", "bash"))["success"]


async def test_files_come_in_the_order_of_their_numbers(run):
    result = await run("touch out/figure-{1..12}.png", "bash")

    assert list(returned(result)) == [f"out/figure-{n}.png" for n in range(1, 13)]


@pytest.mark.parametrize(
    ("mode", "code", "files"),
    [
        ("notebook", "plt.savefig('a.png'); plt.show()", ["a.png"]),
        ("notebook", "plt.savefig('a.png'); plt.title('b');", ["out/figure-1.png", "a.png"]),
        ("script", "plt.savefig('a.png'); plt.show()", ["out/figure-1.png"]),
        ("script", "plt.savefig('out/a.png', dpi=50); plt.show()", ["out/a.png"]),
    ],
)
async def test_a_chart_comes_back_once(run, mode, code, files):
    assert list(returned(await run(PLOT + code, mode=mode))) == files


async def test_an_interactive_value_comes_back_as_a_page(run):
    code = "import altair, folium\ndisplay(folium.Map())\naltair.Chart({'values': []}).mark_bar()"

    pages = returned(await run(code, mode="notebook"))

    assert ["leaflet" in pages["out/figure-1.html"], "vega" in pages["out/figure-2.html"]] == [
        True
    ] * 2


@pytest.mark.parametrize("before", ["Here's the code:\n", "Sure! It adds (a, b).\n\nRun it:\n\n"])
@pytest.mark.parametrize("after", ["", "\n\nIt prints one."])
def test_a_fenced_block_between_sentences_is_the_program(before, after):
    assert without_fence(f"{before}```python\nprint(1)\n```{after}") == "print(1)\n"


@pytest.mark.parametrize(
    "code",
    [
        'Text = """Use it:\n```\nx\n```\n"""',
        "cat <<END\nUse it:\n```\nx\n```\nEND",
        "One way:\n```\na\n```\nAnother:\n```\nb\n```",
    ],
)
def test_other_code_with_fences_is_left_alone(code):
    assert without_fence(code) == code


async def test_markdown_that_was_run_gets_a_hint(run):
    assert "Markdown" in (await run("One way:\n```\na\n```\nAnother:\n```\nb\n```"))["hint"]


@pytest.mark.slow
async def test_what_is_ready_with_no_fetch_works(run):
    code = """set -e
python -c 'import web3, eth_abi, eth_account, Crypto.Hash.keccak, cryptography, solders.keypair'
node -e 'require("ethers").id("a"); require("viem").parseEther("1")'
uv --version; echo '# a' | pandoc -o a.docx; convert -size 9x9 xc:red a.png
ffmpeg -loglevel error -f lavfi -i testsrc=d=0.2 a.mp4"""

    result = await run(code, "bash")

    assert result["success"], result["output"]
