"""What is read from a request, with no sandbox."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.packages import imports, manifests
from app.packages.needs import as_script, needs_of
from app.packages.requirements import parse
from app.sandbox.languages import BUILT_IN
from app.sandbox.program import Program
from app.sandbox.tiers import SMALLEST
from tollbox.contract.errors import InvalidError


def needs(code="", language="python", files=None, packages=()):
    files = {path: it.encode() if isinstance(it, str) else it for path, it in (files or {}).items()}
    found = needs_of(Program(BUILT_IN[language], SMALLEST, code, 1, files=files, packages=packages))
    named = lambda it: f"npm:{it}" if it.registry == "npm" else str(it)  # noqa: E731
    return " ".join(
        sorted([*map(named, found.required), *(f"{named(it)}?" for it in found.optional)])
    )


@pytest.mark.parametrize(
    ("language", "code", "expected"),
    [
        ("python", "import z3, os as o\nfrom Bio.Seq import Seq", "biopython z3-solver"),
        ("python", "import os; import geopandas.tools as t", "geopandas"),
        ("python", "from google import protobuf\nimport google.auth", "protobuf"),
        ("python", "import requestz\nfrom . import flask\n# import django", ""),
        ("python", "try:\n    import numba\nexcept ImportError: pass", "numba?"),
        ("python", '"""\nimport flask\n!pip install mine\n"""', "flask?"),
        ("python", "# /// script\n# dependencies = [\n#  'A_b[c]>=2',\n# ]\n# ///", "a-b[c]>=2"),
        ("python", "# /// script\n# dependencies = ['unclosed']\nprint()", ""),
        (
            "python",
            "!pip install -q a 'b>=2' > /dev/null 2>&1\n%pip install -U c==1",
            "a b>=2 c==1",
        ),
        ("python", "!{sys.executable} -m pip install a", "a"),
        ("python", "# pip install yours\nprint('run pip install yours')", ""),
        ("python", "os.system('pip install a && b')", "a"),
        ("python", "run([sys.executable, '-m', 'pip', 'install', 'a[x]', name], cwd='b')", "a[x]"),
        ("python", "import psycopg2\n!pip install psycopg2==2.9", "psycopg2==2.9"),
        ("python", "Here it is:\n```python\nimport z3\n```", "z3-solver"),
        ("bash", "cd a && sudo python3 -m pip -q install --target t \\\n a; uv add --dev b", "a b"),
        ("bash", "v/bin/pip3 install a | tail -1 # and b\nuv run --with c,d==1 x.py", "a c d==1"),
        ("bash", "npm init -y && npm i -D @a/b@^2 c@latest", "npm:@a/b@^2 npm:c"),
        ("bash", "pip install -e . ./x x.whl $A; pip install --no-index b; echo pip install c", ""),
        ("bash", "cat >README <<'END'\npip install mine\nEND\npip install a", "a"),
        ("bash", "cat >r.txt <<END\na==1\nEND\npip install -r r.txt", "a==1"),
        (
            "bash",
            """cat <<E >package.json\n{"dependencies":{"a":"1"}}\nE\nnpm install""",
            "npm:a@1",
        ),
        ("bash", "python -c 'import z3'; node -e 'require(\"moment\")'", "npm:moment z3-solver"),
        (
            "javascript",
            "require('moment/x'); require('fs'); require('./d3'); require('momnt')",
            "npm:moment",
        ),
        ("typescript", 'import {\n  a,\n} from "@noble/hashes/sha2.js"', "npm:@noble/hashes"),
        (
            "javascript",
            "execSync('npm install a@1'); spawnSync('npm', ['i', 'b'])",
            "npm:a@1 npm:b",
        ),
        ("python", "print('Step 1: import torch')\nx = 1  # later: import flask", ""),
        ("python", "run(['pip', 'install', join(d, 'mine'), '--target', d, 'a', 'b==' + v])", "a"),
        ("python", "os.system('pip install a b==' + version)", "a"),
        ("bash", "grep -c 'import z3' a.py", "z3-solver?"),
        ("bash", "echo $((1<<n))\ntimeout 60 pip install a; uv run --with=b x.py", "a b"),
        ("bash", "echo a >r.txt\necho 'b==1' >> r.txt\npip install -qr r.txt", "a b==1"),
        ("python", "# pip install a-b c math\nimport a_b, math", "a-b?"),
        (
            "python",
            "# Needs: pip install 'web3[x]' flask==1\nimport web3, flask",
            "flask web3 web3[x]?",
        ),
        ("python", "# pip install git+https://a.example/b\nimport b", ""),
        ("javascript", "// npm i a@2 b\nrequire('a')", "npm:a@2?"),
        ("python", "from fastapi.testclient import TestClient", "fastapi httpx"),
        ("python", "class TestClient: pass", ""),
        ("go", 'import "flask"\n// pip install a', ""),
    ],
)
def test_code_says_what_it_needs(language, code, expected):
    assert needs(code, language) == expected


@pytest.mark.parametrize(
    ("code", "expected"),
    [("try:\n    import numba\nexcept: pass", True), ("def retry():\n    import numba", False)],
)
def test_only_a_try_lets_a_program_do_without_an_import(code, expected):
    assert needs_of(Program(BUILT_IN["python"], SMALLEST, code, 1)).has_try == expected


LISTED = (
    "a==1  # note\n-r more.txt\n--index-url https://pypi.org/simple\nb \\\n --hash=sha256:0\n-e .\n"
)


@pytest.mark.parametrize("folder", ["", "project/"])
@pytest.mark.parametrize("name", ["requirements.txt", "Requirements.TXT"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_is_read_as_users_save_it(folder, name, encoding):
    saved = LISTED.replace("\n", "\r\n").encode(encoding)

    assert needs(files={folder + name: saved, f"{folder}more.txt": f"c\n-r {name}"}) == "a==1 b c"


def test_a_list_that_lies_deeper_never_refuses_a_program():
    assert needs(files={"a.py": "", "docs/requirements.txt": "It must be quick."}) == ""
    assert needs(files={"a.py": "", "app/requirements.txt": "b"}) == "b?"


def test_a_list_is_read_once(monkeypatch):
    read = []
    monkeypatch.setattr(manifests, "_text", lambda _, path: read.append(path) or "a")

    assert needs("pip install -r x -r x\npip install -r x", "bash", {"x": "a"}) == "a"
    assert read == ["x"]


def test_what_is_uploaded_is_not_fetched():
    package = {
        "dependencies": {"a": "^1", "b": "2", "c": "file:lib"},
        "devDependencies": {"d": "*"},
    }
    files = {"package.json": json.dumps(package), "lib/x.js": "require('d3')"}
    files |= {f"node_modules/{it}/package.json": "require('vue')" for it in ("b", "moment")}

    assert needs("require('moment')", "javascript", files) == "npm:a@^1 npm:d npm:d3?"
    assert (
        needs("import flask, z3", files={"flask.py": "", "z3/__init__.py": "import dash"})
        == "dash?"
    )


@pytest.mark.parametrize(
    "text",
    [
        *("https://x.test/a.whl", "a @ https://x.test/a", "git+https://x.test/a", "a@file:///etc"),
        *("/etc/passwd", "../a", "a.whl", "a.tar.gz", "-e a", "--index-url=x", "a\n-i x", "", "ž"),
        *("npm:a@npm:b", "npm:user/repo", "npm:a@file:..", "npm:a@github:u/r", "npm:a@.", "npm:-g"),
        *("npm:a@b.tgz", "npm:a@https://x.test/a", "npm:@a/../b", "cargo:a", "a" * 201),
    ],
)
def test_only_names_and_versions_are_taken(text):
    with pytest.raises(InvalidError):
        parse(text, "pypi", "packages")


@pytest.mark.parametrize(
    "request_",
    [
        {"files": {"requirements.txt": "--extra-index-url https://u:secret@x.test\na"}},
        {"files": {"requirements.txt": "-e git+https://u:secret@x.test/a#egg=a"}},
        {"files": {"requirements.txt": "-r /etc/passwd"}},
        {"files": {"requirements.txt": "../other"}},
        {"files": {"requirements.txt": "\n".join(f"p{n}" for n in range(201))}},
        {"files": {"package.json": "{"}, "language": "javascript"},
        {"files": {"package.json": '{"dependencies": {"a": "u/r"}}'}, "language": "javascript"},
        {"code": "pip install -i https://x.test a", "language": "bash"},
        {"code": "npm install a --registry=https://x.test", "language": "bash"},
        {"code": "!pip install git+https://u:secret@x.test/a"},
        {"code": "# /// script\n# dependencies = 1\n# ///"},
        {"code": "# /// script\n# [tool.uv.sources]\n# a = {git = 'x'}\n# ///"},
        {"packages": ("a",), "language": "go"},
    ],
)
def test_other_sources_are_refused_without_their_passwords(request_):
    with pytest.raises(InvalidError) as refused:
        needs(**request_)

    assert "secret" not in refused.value.message


@pytest.mark.parametrize(
    ("text", "version", "is_met"),
    [
        *(("a", "", True), ("a>=2", "2.1", True), ("a==1.*", "2.1", False), ("a[x]", "1", False)),
        *(
            ("npm:a@2", "2.1.0", True),
            ("npm:a@2", "20.1.0", False),
            ("npm:a@^2.1.1", "2.1.0", False),
        ),
        *(("npm:a@^2.0.9", "2.1.0", True), ("npm:a@^0.1.0", "0.2.0", False), ("a>=2", "", False)),
    ],
)
def test_the_runtimes_version_serves_only_where_it_fits(text, version, is_met):
    assert parse(text, "pypi", "packages").is_met_by(version) == is_met


def test_a_script_loses_only_its_install_lines():
    code = 'if 1:\n    !pip install a\ntext = """\n!pip install b\n"""\nn = (7\n% 4)'
    exec(as_script(code), found := {})

    assert (found["text"], found["n"]) == ("\n!pip install b\n", 3)
    assert as_script(code).count("\n") == code.count("\n")


def test_the_table_hides_no_module_of_the_standard_library():
    assert len(imports.PYTHON) > 300
    assert not imports.PYTHON.keys() & sys.stdlib_module_names
    for name in imports.PYTHON.values():
        parse(name, "pypi", "the table")


PIECES = "pip|install|uv|run|--with|npm|i|-r|import|from|# /// script|# ///|#|"
PIECES += "'|\"|\n|<<E|system(|[|]|a|-|=|;|!|\\"


@given(st.lists(st.sampled_from(PIECES.split("|"))), st.sampled_from([" ", ""]))
def test_any_text_is_read_or_refused(pieces, between):
    text = between.join(pieces)
    for language in ("python", "bash", "javascript"):
        for files in ({}, {"requirements.txt": text}, {"package.json": text}):
            try:
                assert isinstance(needs(text, language, files), str)
            except InvalidError as error:
                assert error.code == "invalid_package"  # noqa: PT017
