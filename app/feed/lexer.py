# mypy: disable-error-code="import-untyped"
"""Highlights code with Pygments, as a process of its own.

Code can be written to keep a lexer's regular expression busy for hours. A thread could not be
stopped, and would hold the interpreter's lock meanwhile.

Standard input is a JSON list of [language, file name, code]. Each line of output is the HTML for
one of them as JSON, or null for code that stays plain. It stops early once its time is used up.
"""

import json
import signal
import sys
import time

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import find_lexer_class_by_name, find_lexer_class_for_filename
from pygments.util import ClassNotFound

CPU_SECONDS_EACH = 0.5
CPU_SECONDS_IN_ALL = 1.5


def _interrupt(*_: object) -> None:
    raise TimeoutError


def _html(language: str, file_name: str, code: str) -> str | None:
    try:
        kind = find_lexer_class_by_name(language)
    except ClassNotFound:
        kind = find_lexer_class_for_filename(file_name)
    if kind is None:
        return None
    lexer = kind(stripnl=False, startinline="<?" not in code)
    try:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_EACH)
        return str(highlight(code, lexer, HtmlFormatter(nowrap=True))).removesuffix("\n")
    except Exception:  # Out of time, or a lexer's own fault.
        return None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def main() -> None:
    signal.signal(signal.SIGPROF, _interrupt)
    for source in json.load(sys.stdin):
        print(json.dumps(_html(*source)), flush=True)
        if time.process_time() > CPU_SECONDS_IN_ALL:
            break


if __name__ == "__main__":
    main()
