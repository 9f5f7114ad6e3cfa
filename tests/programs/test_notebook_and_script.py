"""What models write for a code interpreter, in notebook mode and as a script."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.sandbox.program import without_fence
from tests.support.runs import PNG, omitted, returned

CSV = [{"path": "a.csv", "content": "n\n1\n2\n"}]


async def test_a_cell_has_display_magics_await_and_its_last_expression(run):
    code = """
%matplotlib inline
import asyncio, sys
from IPython.display import Markdown
!echo $NAME; echo told >&2
display([await asyncio.sleep(0, input())], Markdown("**b**"))
__name__, sys.argv
"""
    result = await run(code, mode="notebook", stdin="a", args=["x"], env={"NAME": "n"})

    assert result["stdout"] == "n\n['a']\n**b**\n('__main__', ['main.py', 'x'])\n"
    assert (result["stderr"], result["status"], result["files"]) == ("told\n", "ok", [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "exit_code", "ending"),
    [
        ("def f(): 1 / 0\nf()", 1, "ZeroDivisionError: division by zero\n"),
        ("import sys; sys.exit(4)", 4, ""),
        ("exit()\n1 / 0", 0, ""),
    ],
)
async def test_a_cell_ends_as_a_program_would(run, code, exit_code, ending):
    result = await run(code, mode="notebook")

    assert (result["exitCode"], result["stdout"]) == (exit_code, "")
    assert result["stderr"].endswith(ending)
    assert bool(result["stderr"]) == bool(ending)
    assert "\x1b" not in result["stderr"]
    assert "tollbox" not in result["stderr"]


async def test_a_cell_returns_every_file_that_it_wrote_and_no_untouched_upload(run):
    code = """
import os, shutil
os.makedirs("/mnt/data/deep", exist_ok=True)
shutil.copy2("/mnt/data/a.csv", "deep/copy.csv")
for name in ("new.txt", "out/kept.txt", "/tmp/scratch"): open(name, "w").close()
os.getcwd()
"""
    result = await run(code, mode="notebook", files=CSV)

    assert result["output"] == "'/tmp/work'\n"
    assert returned(result) == {"deep/copy.csv": "n\n1\n2\n", "new.txt": "", "out/kept.txt": ""}
    assert list(omitted(result)) == ["/tmp/scratch"]


@pytest.mark.slow
async def test_a_cell_returns_every_figure_and_image_once(run):
    code = """
import matplotlib.pyplot as plt, pandas as pd, plotly.express as px
from PIL import Image
plt.plot([1]); plt.show()
display(plt.figure(), Image.new("RGB", (2, 2)), px.bar(y=[1]))
plt.figure(); plt.plot([2]); plt.savefig("chart.png")
pd.DataFrame([range(15)], columns=[f"column_{n}" for n in range(15)])
"""
    result = await run(code, mode="notebook")

    figures = [f"out/figure-{name}" for name in ("1.png", "2.png", "3.png", "4.html")]
    assert list(returned(result)) == [*figures, "chart.png"]
    assert [f"column_{n}" in result["output"].split() for n in range(15)] == [True] * 15


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["Agg", "svg"])
async def test_whatever_a_script_shows_comes_back(run, backend):
    code = f"""
import matplotlib; matplotlib.use("{backend}")
import matplotlib.pyplot as plt, plotly.graph_objects as go
from PIL import Image
plt.plot([1, 2]); plt.show(); Image.new("CMYK", (2, 2)).show(); go.Figure(go.Bar(y=[31337])).show()
"""
    result = await run(code)

    plot, image, page = returned(result).values()
    assert (result["output"], plot[:8], image[:8]) == ("", PNG, PNG)
    assert "31337" in page


@pytest.mark.slow
async def test_labels_in_the_main_scripts_have_their_letters(run):
    code = """
import warnings
import matplotlib.pyplot as plt, seaborn
seaborn.set_theme()
warnings.filterwarnings("error", "Glyph")
labels = "東京 서울 北京 हिन्दी বাংলা தமிழ் العربية עברית ไทย Москва አማርኛ 😀🚀".split()
plt.bar(labels, 1); plt.title("東京", family="serif", weight="bold")
plt.savefig("out/a.pdf"); plt.show()
plt.title("\\U00013000"); plt.show()
"""
    result = await run(code)

    assert "out/figure-1.png" in returned(result)
    assert "Glyph 77824" in result["stderr"]  # A hieroglyph shows that a missing letter is noticed.


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("[1].copy()", '"mode": "notebook"'),
        ("display(1)", '"mode": "notebook"'),
        ("%matplotlib inline", '"mode": "notebook"'),
        ("!pip install x", '"mode": "notebook"'),
        ("await x", '"mode": "notebook"'),
        ("print(open('clean.csv', 'w').write('a'))", '"mode": "notebook"'),
        ("import io; print(1)\nio", '"mode": "notebook"'),
        ("from PIL import Image; print(Image.new('L', (1, 1)))", '"mode": "notebook"'),
        ("type Pair = tuple", "python3.14"),
        ("def first[T](a: T): ...", "python3.14"),
        ('print(f"{"a"}")', "python3.14"),
        ("from itertools import batched", "python3.14"),
        ("import ctypes; ctypes.string_at(0)", "SIGSEGV (Segmentation fault)"),
    ],
)
async def test_a_script_is_told_what_it_could_not_guess(run, code, advice):
    result = await run(code)

    assert advice in result["hint"]
    assert (advice in result["output"]) == (not result["success"])


@pytest.mark.parametrize("code", ["print(1", "assert 1 + 1 == 2", "if x\n  pass"])
async def test_no_hint_is_given_where_none_would_help(run, code):
    assert "hint" not in await run(code)


@pytest.mark.slow
async def test_other_usual_ways_to_draw_are_readable_and_quiet(run):
    code = """
import cv2, matplotlib.pyplot as plt, numpy, wordcloud
plt.rcParams["font.sans-serif"] = ["SimHei"]
figure, axes = plt.subplots(); figure.show()
axes.set_title("面积 ($m^2$)"); plt.show()
cv2.imshow("a", numpy.zeros((2, 2), "uint8")); cv2.waitKey(0); cv2.destroyAllWindows()
assert "CJK" in wordcloud.WordCloud().font_path
"""
    result = await run(code)

    assert (result["output"], len(set(returned(result).values()))) == ("", 3)


async def test_mnt_data_is_the_working_directory_of_a_script(run):
    result = await run("wc -l </mnt/data/a.csv; pwd", "bash", files=CSV)

    assert result["output"] == "3\n/tmp/work\n"


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("javascript", "```js\nconsole.log(1)\n```"),
        ("python", '  ```python title="a.py"\n  if 1:\n    print(1)\n  ```'),
        ("python", "```py\nprint(1)```"),
        ("bash", "\n```\r\necho 1\r\n```\r\n"),
        ("python", "````Python\n'''\n```\n'''; print(1)\n````\n"),
    ],
)
async def test_code_that_is_one_fenced_block_runs(run, language, code):
    assert (await run(code, language))["output"] == "1\n"


@pytest.mark.parametrize("code", ["```\na\n```\nb\n```\nc\n```", "a\n```\nb\n```", "```\na", "```"])
def test_other_code_with_a_fence_is_left_alone(code):
    assert without_fence(code) == code


@given(st.text().filter(lambda text: "```" not in text))
def test_a_fence_comes_off_and_leaves_the_code_as_it_was(code):
    assert without_fence(f"```py\n{code}\n```") == f"{code}\n"


async def test_args_and_env_stay_text(run):
    texts = ["$(touch out/a)", "`id`", "'", '"', "\\", "\n", " a\t", "*", "-c", "", "$newline"]
    texts.append("".join(map(chr, range(1, 0x250))))
    env = {f"V{number}": text for number, text in enumerate(texts)} | {"PATH": "/nowhere"}
    seen = f"[sys.argv[1:], [os.environ[name] for name in {[*env]}]]"

    result = await run(f"import json, os, sys; print(json.dumps({seen}))", args=texts, env=env)

    assert json.loads(result["output"]) == [texts, [*env.values()]]
    assert result["files"] == []


async def test_cpu_time_counts_every_process_and_no_waiting(run):
    spin = "import time\nwhile time.process_time() < 0.3: pass"
    busy, idle = await run(f"python -c '{spin}' & wait", "bash"), await run("sleep 1", "bash")
    stopped = await run("while :; do :; done", "bash", timeoutSecs=0.5)

    assert 300 <= busy["cpuTime"] <= busy["executionTime"] + 200
    assert idle["cpuTime"] < idle["executionTime"] / 2
    assert (stopped["cpuTime"] > 0, idle["compileTime"]) == (True, 0)
