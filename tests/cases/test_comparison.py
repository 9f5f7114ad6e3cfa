from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.grading.comparison import Comparison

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


@pytest.mark.parametrize(
    ("printed", "expected", "passes"),
    [
        ("1000000008", "1000000007", False),
        ("1000000008.0", "1000000007", False),
        ("1000000007.0001", "1000000007", True),
        ("[1000000008]", "[1000000007]", False),
        ("+7 -0", "7 0", True),
        ("1,0", "1,000", False),
        ("[0.30000000000000004, 1.0]", "[0.3, 1.0]", True),
        ('{"x":(-0.3000001,2)} y=1.0000001%', '{"x":(-0.3,2.0)} y=1%', True),
        ("(0.3, 1.0)", "[0.3, 1.0]", False),
        ("[0.3, 1.0", "[0.3, 1.0]", False),
        ("v1.0 1.2.30", "v1.00 1.2.3", False),
        ("0.300001", "0.3", True),
        ("0.30000100000000000000000000000000000000000001", "0.3", False),
        ("1.0000001e999", "1e999", True),
        ("1e99999999999999999", "0.5", False),
        ("0e99999999999999999", "1e-99999999999999999", True),
        ("0.000001", "-1e-99999999999999999", False),
        ("1e" + "9" * 10**6, "1", False),
        ("9" * 10**6 + ".5", "9" * 10**6, True),
        ("9" * 10**6 + "8", "9" * 10**6 + "7", False),
    ],
    ids=lambda value: str(value)[:12],
)
def test_integers_must_be_equal_and_other_numbers_count_as_written(printed, expected, passes):
    for by in ("lines", "tokens"):
        assert Comparison(by, 1e-6).matches(printed.encode(), expected.encode()) is passes


@given(st.integers(-(10**30), 10**30), st.integers(-40, 9), st.integers(-1, 1), st.booleans())
def test_the_edge_of_a_tolerance_is_where_fractions_put_it(digits, exponent, step, is_below):
    expected = digits * Fraction(10) ** exponent
    margin = max(1, abs(expected)) / Fraction(10**6) + Fraction(step, 10**90)
    printed = (expected - margin if is_below else expected + margin) * 10**90
    pair = (f"{printed}e-90".encode(), f"{digits}e{exponent}".encode())

    assert Comparison("lines", 1e-6).matches(*pair) is (step <= 0)


@given(texts, texts)
def test_the_default_is_the_plain_definition(printed, expected):
    def plain(text):
        return "\n".join(line.rstrip() for line in text.split("\n")).rstrip()

    for other in (expected, printed + expected):
        same = plain(printed) == plain(other)
        assert Comparison().matches(printed.encode(), other.encode()) is same
