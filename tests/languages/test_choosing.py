"""Which languages a server has, and what it says of the others."""

import json
import re

import pytest
from msgspec.structs import replace

from app.sandbox.languages import BUILT_IN, EXTENSIONS, LANGUAGES, SPELLINGS, select
from app.sandbox.tiers import TIERS
from harness.services import program
from tests.support.messages import names
from tests.support.programs import read_program
from tollbox.contract.errors import InvalidError


def test_a_list_takes_names_in_any_spelling():
    assert [each.name for each in select(" C++, golang,py,\ncpp")] == ["cpp", "go"]
    assert len(select("all")) == len(BUILT_IN) - len(LANGUAGES) == 12
    with pytest.raises(ValueError, match="cobol"):
        select("c,cobol")


def test_no_two_languages_share_a_spelling_and_each_extension_leads_to_the_usual_one():
    assert len(SPELLINGS) == sum(1 + len(each.aliases) for each in BUILT_IN.values())
    assert [EXTENSIONS[each].name for each in (".py", ".r", ".cc")] == ["python", "r", "cpp"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('name = "a"\nmain = "a.a"\nprints_version = ""', "lacks 'run'"),
        ('name = "a"\nmain = "../a"\nprints_version = ""\nrun = ""', "main"),
        ('name = "a"\nmain = "a.a"\nprints_version = ""\nrun = ""\ncompiler = ""', "compiler"),
        ("name = ", "cannot read"),
    ],
)
def test_a_faulty_language_file_is_named_with_its_fault(tmp_path, text, cause):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(ValueError, match=cause) as raised:
        select(str(tmp_path / "a.toml"))
    assert "a.toml" in str(raised.value)


def test_an_operators_language_cannot_take_anothers_spelling(tmp_path):
    text = 'name = "a"\naliases = ["py"]\nmain = "a.a"\nprints_version = ""\nrun = ""'
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(ValueError, match="both called py"):
        select(str(tmp_path / "a.toml"))


def test_a_language_that_cannot_fit_a_tier_is_refused_before_any_payment():
    large = {"bash": replace(LANGUAGES["bash"], least_memory_mib=300)}
    with pytest.raises(InvalidError, match=r"bash.*300 MiB"):
        read_program(program(":", "bash"), TIERS["basic"], languages=large)
    assert read_program(program(":", "bash"), TIERS["standard"], languages=large).tier.cpu == 1


async def test_a_language_that_is_not_installed_is_refused_free_and_named_nowhere(service):
    reply = await service.execute(program("fn main() {}", "RS"), service.wallet().pay())

    assert (reply.status_code, service.revenue()) == (400, 0)
    assert names(reply.json()["message"], "rust installed")
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    texts = [json.dumps((await service.http.post("/mcp", json=listing)).json()["result"])]
    for path in ("/api/execute", "/openapi.json", "/health.json", "/llms.txt", "/"):
        texts.append((await service.http.get(path)).text)
    assert re.findall(r"\b(rust|cpp|python3\.14)\b", "".join(texts)) == []
