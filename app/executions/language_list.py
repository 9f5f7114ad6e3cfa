"""GET /api/languages: what a client needs to place a program's files, so that it keeps no table."""

from litestar import Router, get

from app.executions.offers import TOPIC
from app.sandbox.languages import BUILT_IN, EXTENSIONS, Languages
from app.web.injection import Given, provide
from app.web.operations import Operation
from tollbox.contract.languages import LanguageEntry, LanguageList

_DESCRIBED = Operation(TOPIC, "listLanguages", "List the languages and their files", LanguageList)


def describe(installed: Languages) -> LanguageList:
    entries = [
        LanguageEntry(name, list(each.aliases), each.main, bool(each.compile), name in installed)
        for name, each in {**BUILT_IN, **installed}.items()
    ]
    # An operator's language does not take an extension from one of ours.
    by_suffix = {suffix.lower(): each for each in installed.values() for suffix in each.suffixes}
    extensions = {suffix: each.name for suffix, each in (by_suffix | EXTENSIONS).items() if suffix}
    return LanguageList(entries, extensions)


@get("/api/languages", operation=_DESCRIBED)
async def list_languages(listed: Given[LanguageList]) -> LanguageList:
    return listed


def router(installed: Languages) -> Router:
    given = provide(listed=describe(installed))
    return Router("/", route_handlers=[list_languages], dependencies=given)
