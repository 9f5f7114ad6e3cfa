"""GET /api/languages: what a client needs to place a program's files, so that it keeps no table."""

from litestar import Router, get
from litestar.di import NamedDependency, Provide

from app.executions.offers import TOPIC
from app.sandbox.languages import BUILT_IN, EXTENSIONS, Languages
from app.web.operations import Operation
from tollbox.contract.languages import LanguageEntry, LanguageList

_DESCRIBED = Operation(TOPIC, "listLanguages", "List the languages and their files", "languages")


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
async def list_languages(listed: NamedDependency[LanguageList]) -> LanguageList:
    return listed


def router(installed: Languages) -> Router:
    listed = Provide(lambda: describe(installed), sync_to_thread=False)
    return Router("/", route_handlers=[list_languages], dependencies={"listed": listed})
