"""A field that we do not have is refused, if ignoring it could sell the wrong thing."""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping

from app.web.contract.privacy import asks_for_privacy
from tollbox.contract.errors import InvalidError

LONGEST_NAME = 40
# Each is compared with all of our names, on the event loop.
_MOST_IGNORED = 64
_CALLERS_OWN = ("metadata", "_meta")
_NEAR = 0.8
# Words of their own, though each is spelt nearly as one of our fields.
_UNRELATED = ("model", "context")
# What other services call our fields, as `_plain` spells it.
_SYNONYMS = {
    "code": "source sourcecode src script program command cmd",
    "command": "code source sourcecode src script program cmd",
    "language": "lang languageid runtime interpreter",
    "tier": "plan",
    "stdin": "in input inputs inputdata stdinput standardinput",
    "args": "argv arguments commandlinearguments",
    "env": "envs envvars environ environment environmentvariables",
    "files": "file attachments uploads additionalfiles",
    "path": "name file filename filepath",
    "content": "data text body",
    "mode": "notebook",
    "cwd": "dir directory workdir workingdir workingdirectory",
    "background": "async bg detach detached",
    "session": "sessionid sessionname",
    "timeoutSecs": "timelimit walltimelimit runtimeout executiontimeout maxtime maxduration",
    "run_timeout": "timeout timelimit",
    "memory_limit_MB": "memory memorymb memorylimit",
    "cases": "test tests testcase testcases examples",
    "caseTimeoutSecs": "testtimeout testcasetimeout percasetimeout",
    "compare": "comparison comparator comparemode match exact",
    "tolerance": "eps epsilon tol atol rtol abstol reltol precision floattolerance",
    "expectedOutput": "out output stdout expect expected expectedstdout expectedresult answer want",
    "expectedReturn": "return returns result expectedvalue",
    "arguments": "params parameters",
    "function": "entrypoint fn fnname func funcname functionname method",
    "checker": "judge validator verifier specialjudge",
    "stopAtFailure": "failfast stoponfailure stoponfirstfailure",
    "compilerOptions": "flags cflags cxxflags compilerflags compileflags std",
    "packages": "requirements dependencies deps libraries pip npm",
    "amount": "amt value usd usdc dollars credit credits amountusd amountusdc",
    "dailyLimit": "limit budget dailybudget dailycap spendlimit spendinglimit",
    "replaceAll": "all global",
    "minutes": "hours days duration ttl",
}
# Each changes what some order buys, so an order that lacks it must not seem to take it.
_OF_OTHER_ORDERS = (
    *("tier", "mode", "stdin", "timeoutSecs", "cases", "caseTimeoutSecs", "compare", "tolerance"),
    *("expectedOutput", "metered", "receipt", "amount", "dailyLimit", "minutes"),
    *("packages", "compilerOptions", "function", "stopAtFailure", "installs"),
)
_DEMANDS = re.compile("expect|^tests?(?!(id|name)$)|assert|stdin|output|idempot|price")


def check_unknown(
    given: Mapping[str, object], known: Collection[str], place: str = "", *, closed: bool = False
) -> list[str]:
    """Returns the names in `given` that may be ignored, of which a `closed` object has none.

    Raises InvalidError for any other that is not `known`."""
    names: list[str] = []
    for whole, value in given.items():
        if whole in known:
            continue
        name = whole[:LONGEST_NAME]
        if meant := _meant(name, known):
            raise _not_a_field(place + name, f"write {meant}")
        if "cases" in known and _meant(name, ["expectedOutput"]):
            raise _not_a_field(name, "write expectedOutput, inside each of the cases")
        has_parts = isinstance(value, list | dict) and name not in _CALLERS_OWN
        if closed or has_parts or _asks_for_more(name, value, known):
            raise _not_a_field(place + name, f"this takes {', '.join(known) or 'none'}")
        if len(names) == _MOST_IGNORED:
            message = f"A request may have at most {_MOST_IGNORED} fields that we do not know."
            raise InvalidError("invalid_request", message)
        names.append(name)
    return names


def check_query(query: Mapping[str, str], known: Collection[str]) -> list[str]:
    """The same for the query of a request whose fields belong in its body."""
    for name in query:
        if meant := _meant(name[:LONGEST_NAME], known):
            message = f"{name[:LONGEST_NAME]} is not read from the URL: write {meant} in the body."
            raise InvalidError("invalid_request", message)
    return [f"?{name}" for name in check_unknown(query, known, "?")]


def check_not_about_privacy(given: Mapping[str, object], fix: str) -> None:
    """Ignoring a wish for privacy would publish what its sender meant to keep."""
    for name, value in given.items():
        if asks_for_privacy(name[:LONGEST_NAME], value):
            message = f"{name[:LONGEST_NAME]} is not a field, and this would be published: {fix}."
            raise InvalidError("invalid_request", message)


def _not_a_field(name: str, advice: str) -> InvalidError:
    return InvalidError("invalid_request", f"{name} is not a field: {advice}.")


def _asks_for_more(name: str, value: object, known: Collection[str]) -> bool:
    if value is None or value is False:
        return False
    if name == "tier" and "code" in known:  # A run that names no tier has at least the standard.
        return value not in ("basic", "standard")
    return bool(_DEMANDS.search(_plain(name)) or _meant(name, _OF_OTHER_ORDERS))


def _plain(name: str) -> str:
    """Without letter case, separators or a unit of time."""
    letters = re.sub(r"[\W_]", "", name.lower())
    return re.sub("(?<=timeout).*|(?<=....)(secs?|seconds|ms|millis)$", "", letters)


def _meant(name: str, known: Iterable[str]) -> str | None:
    plain, ours = _plain(name), {_plain(each): each for each in known}
    if plain in ours:
        return ours[plain]
    for spelling, field in ours.items():
        if plain in _SYNONYMS.get(field, "").split() or sorted(plain) == sorted(spelling):
            return field
    near = [] if plain in _UNRELATED else difflib.get_close_matches(plain, ours, 1, _NEAR)
    return ours[near[0]] if near else None
