"""A run's answer as a tool's result, which is bounded because a model must read it."""

from typing import Any

import msgspec

from app.web.mcp.excerpts import excerpt
from app.web.mcp.images import MAX_IMAGE_BYTES, MAX_IMAGES, image_type

Result = dict[str, Any]

# In bytes of JSON. A host may show the model all of them at once.
_TEXTS = {"output": 8000, "stdout": 4000, "stderr": 2000}
_FILES, _LINKS, _OMITTED, _CASES = 4000, 3000, 1000, 8000


def as_text(facts: Result) -> Result:
    return {"type": "text", "text": msgspec.json.encode(facts).decode()}


def _image_type(file: Result) -> str | None:
    return image_type(file["content"]) if file["encoding"] == "base64" else None


def _fitting(items: list[Result], room: int) -> list[Result]:
    """In order, each that there is still room for."""
    kept = []
    for item in items:
        if len(item.get("content", "")) < room and (size := len(msgspec.json.encode(item))) < room:
            kept.append(item)
            room -= size
    return kept


def _failures_first(cases: list[Result]) -> list[Result]:
    """Each with its `index`, and its output cut short."""
    short = (
        case | {"index": index} | {name: excerpt(case[name], 300) for name in ("stdout", "stderr")}
        for index, case in enumerate(cases)
    )
    return sorted(short, key=lambda case: case["passed"])


def take_images(run: Result) -> list[Result]:
    """Returns blocks for the images among a run's `files`, and names those in `images`.

    Of the other files, and of `omittedFiles`, only a few small ones stay."""
    files = run["files"]
    images = _fitting([file for file in files if _image_type(file)], MAX_IMAGE_BYTES * 4 // 3)
    images = [file for file in images[:MAX_IMAGES] if len(file["path"].encode()) <= 100]
    run["files"] = _fitting([file for file in files if not _image_type(file)], _FILES)
    run["images"] = [file["path"] for file in images]
    run["omittedFiles"] = _fitting(run["omittedFiles"], _OMITTED)
    return [{"type": "image", "data": f["content"], "mimeType": _image_type(f)} for f in images]


def present(run: Result, url: str) -> Result:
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
    listed = _fitting(links, _LINKS)
    if cases := run.get("cases"):
        run["cases"] = _fitting(_failures_first(cases), _CASES)
    if listed != links or cases or run["omittedFiles"] != omitted or "receipt" in run:
        listed.append({"name": "the whole result", "uri": f"{url}/result"})
    run |= {"links": listed} if listed else {}
    # The text is what most hosts show a model, and `output` already holds both streams.
    brief = {name: value for name, value in run.items() if name not in ("stdout", "stderr")}
    content = [
        as_text(brief),
        *images,
        *({"type": "resource_link", **link} for link in listed),
    ]
    return {"isError": False, "structuredContent": run, "content": content}
