"""The folders that `tollbox run --cases` reads."""

import click
import pytest

from tollbox.cli.cases import find_cases


def folder_of(root, names):
    """Each file holds its own name."""
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    return root


@pytest.mark.parametrize(
    "pair",
    [
        "1.in 1.expected",
        "1.input 1.OUTPUT",
        "big/1.in big/1.ans",
        "01 01.a",
        "1.txt 1.ans",
        "input1.txt output1.txt",
        "input/input00.txt output/output00.txt",
        "in/a.txt out/a.txt",
        "inputs/1.in answers/1.ans",
        "1_in.txt 1_expected_output.txt",
        "sum.in.1a sum.out.1a",
        "I.1 O.1",
        "set.c/1.in set.c/1.out",
        "in/1.md out/1.md",
        "input.txt output.txt",
    ],
)
def test_every_input_is_found_with_its_answer(tmp_path, pair):
    others = "._9.in .old/8.in .DS_Store README.md notes.txt gen_input2.py 9.desc"
    cases = find_cases(folder_of(tmp_path, f"{pair} 9.in 9.out {others}"), [".py"])

    found = {" ".join(path.read_text() for path in case) for case in cases.values()}
    assert found == {pair, "9.in 9.out"}


@pytest.mark.parametrize(
    ("names", "named"),
    [
        ("2.in", "2.in"),
        ("big/2.in", "big/2.in"),
        ("2.out", "2.out"),
        ("2.in 2.wanted", "2.in"),
        ("1.ans", "1.ans"),
        ("2.question 2.reply", "2.question"),
        ("big.question big.reply", "big.question"),
    ],
)
def test_a_file_that_makes_no_whole_case_is_named(tmp_path, names, named):
    with pytest.raises(click.ClickException, match=named):
        find_cases(folder_of(tmp_path, f"1.in 1.out {names}"), [])
