import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.executions.cases.comparison import Comparison

texts = st.text(" \t\r\nab1", max_size=12)


@pytest.mark.parametrize(
    ("printed", "expected", "passes"),
    [
        ("a b\n", "a b\n", "exact lines tokens"),
        ("a b \r\nc\n\n", "a b\nc", "lines tokens"),
        ("", "\n", "lines tokens"),
        (" a", "a", "tokens"),
        ("a\n\nb", "a\nb", "tokens"),
        ("a  b", "a\nb", "tokens"),
        ("ab", "a b", ""),
        ("a", "a\nb", ""),
        ("a\nb", "a", ""),
        ("1.0", "1", ""),
        ("A", "a", ""),
    ],
)
def test_each_way_to_compare(printed, expected, passes):
    pair, ways = (printed.encode(), expected.encode()), ("exact", "lines", "tokens")
    assert [by for by in ways if Comparison(by).matches(*pair)] == passes.split()


@pytest.mark.parametrize(
    ("printed", "expected", "passes"),
    [
        ("x 0.3334 \r\n2\n", "x .3333\n2.0", True),
        ("1000500", "1e6", True),
        ("-0.0005", "0", True),
        ("0.002", "0", False),
        ("1 2", "1\n2", False),
        ("1", "1 2", False),
        ("nan", "1", False),
        ("1_0", "10", False),
        ("1", "1e999", False),
        ("1" * 10**5 + "x", "1", False),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_tolerance_is_absolute_or_relative_and_only_for_numbers(printed, expected, passes):
    assert Comparison("lines", 0.001).matches(printed.encode(), expected.encode()) is passes


@given(texts, texts)
def test_the_default_is_the_plain_definition(printed, expected):
    def plain(text):
        return "\n".join(line.rstrip() for line in text.split("\n")).rstrip()

    for other in (expected, printed + expected):
        same = plain(printed) == plain(other)
        assert Comparison().matches(printed.encode(), other.encode()) is same
