"""A run's answer as a tool's result, which is bounded because a model must read it."""

from app.web.mcp.shortening import Json, excerpt, fitting, take_images
from app.web.mcp.tool_server import ResourceLink, Text, ToolResult

# In bytes of JSON. A host may show the model all of them at once.
_TEXTS = {"output": 8000, "stdout": 4000, "stderr": 2000}
_LINKS, _CASES = 3000, 8000


def present(run: Json, url: str) -> ToolResult:
    """Never an error: clients search an error's text for terms, which a program could print."""
    links = []
    for name, most in _TEXTS.items():
        if (short := excerpt(run[name], most, "see links")) != run[name]:
            run[name] = short
            links.append({"name": name, "uri": f"{url}/{name}"})
    files, omitted = run["files"], run["omittedFiles"]
    images = take_images(run)
    given = {*run["images"], *(file["path"] for file in run["files"])}
    for number, file in enumerate(files):
        if file["path"] not in given:
            links.append({"name": file["path"], "uri": f"{url}/files/{number}"})
    listed = fitting(links, _LINKS)
    if cases := run.get("cases"):
        run["cases"] = fitting(_failures_first(cases), _CASES)
    if listed != links or cases or run["omittedFiles"] != omitted or "receipt" in run:
        listed.append({"name": "the whole result", "uri": f"{url}/result"})
    run |= {"links": listed} if listed else {}
    # The text is what most hosts show a model, and `output` already holds both streams.
    brief = {name: value for name, value in run.items() if name not in ("stdout", "stderr")}
    return ToolResult([Text.as_json(brief), *images, *(ResourceLink(**it) for it in listed)], run)


def _failures_first(cases: list[Json]) -> list[Json]:
    """Each with its `index`, and its output cut short."""
    short = (
        case
        | {"index": index}
        | {
            name: excerpt(case[name], 300)
            for name in ("stdout", "stderr", "message")
            if name in case
        }
        for index, case in enumerate(cases)
    )
    return sorted(short, key=lambda case: case["passed"])
