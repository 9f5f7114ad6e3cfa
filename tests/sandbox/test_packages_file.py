"""An operator's TOLLBOX_PACKAGES_FILE adds to our list."""

import pytest

from app.sandbox.packages import Packages
from app.sandbox.program import SandboxError
from app.sandbox.toolchain import RECIPE

OURS = Packages.read(None)


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "own.toml").write_text(text)
        return Packages.read(tmp_path / "own.toml")

    return read


def test_a_file_adds_to_each_list(read):
    found = read('python = ["flask"]\nnpm = ["@scope/a@2"]\ndebian = ["sox", "jq"]')

    assert found.python == [*OURS.python, "flask"]
    assert found.npm == [*OURS.npm, "@scope/a@2"]
    assert found.debian == [*OURS.debian, "sox"]


def test_a_file_may_leave_lists_out(read):
    assert read('\ufeffdebian = ["sox"]\r\n').python == OURS.python


def test_an_operators_version_takes_the_place_of_ours_and_a_bare_name_does_not(read):
    found = read('python = ["PyMuPDF>=1.27", "Scikit_Learn==1.5", "lifelines"]\nnpm = ["npm@11"]')

    assert set(found.python) - set(OURS.python) == {"PyMuPDF>=1.27", "Scikit_Learn==1.5"}
    assert set(OURS.python) - set(found.python) == {"pymupdf==1.26.7", "scikit-learn"}
    assert set(found.npm) ^ set(OURS.npm) == {"npm@10", "npm@11"}


def test_a_full_copy_changes_nothing(read):
    assert read((RECIPE / "packages.toml").read_text()) == OURS


def test_a_misspelt_list_is_refused_by_its_name(read):
    with pytest.raises(SandboxError, match="pyhton"):
        read('pyhton = ["flask"]')
