import html
import re

from app.feed import highlighter
from app.feed.highlighter import MOST_IN_A_PAGE, MOST_OF_ONE, Highlighter
from app.sandbox.languages import LANGUAGES

CODE = '\nif (x < 1) { print("</pre><script>&amp;") }'


def text(marked):
    return html.unescape(re.sub('<span class="[\\w -]+">|</span>', "", marked))


async def test_every_language_is_highlighted_and_stays_the_same_text():
    sources, marking = [(name, CODE) for name in LANGUAGES], Highlighter()

    # On a slow machine, loading all lexers is more than one page's share of time.
    for _ in sources:
        marked = await marking.highlight(sources)

    for each in marked:
        assert ("<span" in each, "<script" in each, text(each)) == (True, False, CODE)


async def test_a_language_without_a_lexer_is_plain_text():
    assert await Highlighter().highlight([("unheard of", "a<b")]) == ["a&lt;b"]


async def test_code_that_would_keep_a_lexer_busy_is_plain_and_is_not_tried_again(monkeypatch):
    # The time that unclosed comments take grows with the square of their number.
    monkeypatch.setattr(highlighter, "MOST_OF_ONE", MOST_IN_A_PAGE)
    slow, marking = ("java", "/* " * 60_000), Highlighter()

    plain, marked = await marking.highlight([slow, ("python", "pass")])

    assert (plain, marked) == (slow[1], '<span class="k">pass</span>')
    monkeypatch.delattr(highlighter, "_lex")
    assert await marking.highlight([slow]) == [plain]


async def test_code_past_the_limits_is_plain_text():
    code = "#" * MOST_OF_ONE + "<b>"

    *marked, last = await Highlighter().highlight(
        [("python", code)] * (MOST_IN_A_PAGE // MOST_OF_ONE + 1)
    )

    assert all(each.endswith("#</span>&lt;b&gt;") for each in marked)
    assert last == html.escape(code)


async def test_code_is_plain_text_if_the_lexers_process_fails(monkeypatch):
    monkeypatch.setattr(highlighter, "_LEXER", ["false"])

    assert await Highlighter().highlight([("python", "1<2")]) == ["1&lt;2"]
