"""A workspace's files, as tools for a model."""

import base64
import posixpath
import re
from collections.abc import AsyncIterator
from typing import Annotated

from msgspec import Meta, to_builtins

from app.units import MIB
from app.web.mcp.shortening import MAX_IMAGE_BYTES, Json, image_type
from app.workspaces import command_runs, filesystem
from app.workspaces.tools import tool
from app.workspaces.workspace import Workspace
from tollbox.contract.commands import CommandRequest
from tollbox.contract.errors import ConflictError, InvalidError, TooLargeError

MAX_MATCHES = 100
_DEFAULT_LINES = 200
_MOST_EDITED = 8 * MIB
_SEARCH = f"""
rg --line-number --with-filename --null --sort path --hidden --no-require-git --crlf \\
  --no-ignore-messages --max-columns 300 --max-columns-preview $FLAGS ${{GLOB:+--glob "$GLOB"}} \\
  --glob '!{{.git,.local,.venv,node_modules}}' --regexp "$PATTERN" -- "$WHERE" |
  head -n {MAX_MATCHES + 1}
"""
# A file's name may hold a newline.
_MATCH = r"(?m)^(/sandbox(?:(?!\n/sandbox)[^\0]){0,4096})\0(\d{1,18}):(.*?)\r?$"
_UNREAD = r"(?m)^(?:rg: )?(/sandbox.{0,4096}): [^:\n]{1,80} \(os error \d+\)$"

_Path = Annotated[str, Meta(description="Relative to /sandbox, or absolute.")]
_Mode = Annotated[int, Meta(ge=0, le=0o777, description="Permissions: 493 is 0o755.")]
_Text = Annotated[str, Meta(min_length=1)]
_Line = Annotated[int, Meta(ge=1, description="The first line is 1.")]
_LineCount = Annotated[int, Meta(ge=1, description="200 if only startLine is given.")]
_Offset = Annotated[int, Meta(ge=0, description="The nextOffset of a listing that hasMore.")]


async def _once(text: str) -> AsyncIterator[bytes]:
    yield text.encode()


def _as_text(data: bytes, path: str) -> str:
    try:
        return data.decode()
    except UnicodeError:
        # With replacement characters, a model that wrote it back would ruin it.
        raise ConflictError("not_text", f"{path} is not UTF-8: use execute, or /fs.") from None


@tool(refused=("append", "encoding", "offset"))
async def write_file(
    workspace: Workspace, path: _Path, content: str, mode: _Mode | None = None
) -> Json:
    """Writes a text file, and makes the folders above it."""
    path = filesystem.absolute(path)
    await filesystem.write(workspace, path, _once(content), mode=mode)
    return {"success": True, "path": path}


@tool(read_only=True)
async def read_file(
    workspace: Workspace,
    path: _Path,
    start_line: _Line | None = None,
    line_count: _LineCount | None = None,
) -> Json:
    """Reads a text file or some of its lines, or shows a PNG, JPEG or GIF image."""
    path, most = filesystem.absolute(path), workspace.tier.output
    if start_line or line_count:
        return await _read_lines(workspace, path, start_line or 1, line_count or _DEFAULT_LINES)
    advice = f"{path} is too large: give startLine to read text in parts, or shrink an image."
    try:
        data = await filesystem.read_whole(workspace, path, max(most, MAX_IMAGE_BYTES))
    except TooLargeError:
        raise TooLargeError("too_large", advice) from None
    kind = image_type(base64.b64encode(data[:12]).decode())
    if len(data) > (MAX_IMAGE_BYTES if kind else most):
        raise TooLargeError("too_large", advice)
    if kind:
        return {"path": path, "mimeType": kind, "image": base64.b64encode(data).decode()}
    return {"content": _as_text(data, path), "path": path}


async def _read_lines(workspace: Workspace, path: str, first: int, count: int) -> Json:
    to_skip, data, ends, most = first - 1, bytearray(), 0, workspace.tier.output
    async with filesystem.read(workspace, path, "content") as (facts, channel):
        filesystem.check_is_file(path, facts)
        async for chunk in channel:
            *skipped, wanted = chunk.split(b"\n", min(to_skip, len(chunk)))
            if not (to_skip := to_skip - len(skipped)):
                data, ends = data + wanted, ends + wanted.count(b"\n")
            # One byte past the last line shows whether there is more.
            if len(data) > most or ends > count or (ends == count and data[-1:] != b"\n"):
                break
    more = data.split(b"\n", min(count, ends))[-1] if ends >= count or len(data) > most else b""
    if not (data := data[: len(data) - len(more)]) and more:
        raise TooLargeError("too_large", f"Line {first} is over {most // MIB} MiB.")
    lines = min(count, ends) + (bool(data) and not data.endswith(b"\n"))
    where = {"startLine": first, "endLine": first + lines - 1, "hasMore": bool(more)}
    return {"content": _as_text(bytes(data), path), "path": path} | where


@tool()
async def edit_file(
    workspace: Workspace, path: _Path, old_text: _Text, new_text: str, replace_all: bool = False
) -> Json:
    """Replaces exact text in a file. It must be there once, unless replaceAll is set."""
    async with workspace.editing:
        return await _edit(workspace, filesystem.absolute(path), old_text, new_text, replace_all)


async def _edit(workspace: Workspace, path: str, old: str, new: str, replace_all: bool) -> Json:
    data = await filesystem.read_whole(workspace, path, _MOST_EDITED)
    text = _as_text(data, path)
    # A model writes LF, whatever the file has in all its lines, or in some.
    if 0 < text.count("\r\n") == text.count("\n") or old not in text:
        old, new = (each.replace("\r\n", "\n").replace("\n", "\r\n") for each in (old, new))
    if not (count := text.count(old)):
        raise ConflictError("no_match", f"oldText is not in {path}. White space counts too.")
    if text.find(old) != text.rfind(old) and not replace_all:  # Matches may overlap.
        advice = "Add the text around it, or set replaceAll."
        raise ConflictError("many_matches", f"oldText is in {path} {max(count, 2)} times. {advice}")
    if len(text) + count * (len(new) - len(old)) > _MOST_EDITED:
        raise TooLargeError("too_large", f"{path} would be over {_MOST_EDITED // MIB} MiB.")
    await filesystem.write(workspace, path, _once(text.replace(old, new)), in_place_of=data)
    return {"success": True, "path": path, "replacements": count}


@tool(read_only=True)
async def search_files(
    workspace: Workspace,
    pattern: _Text,
    path: _Path | None = None,
    glob: Annotated[str, Meta(description="Only such files, as in *.py.")] = "",
    ignore_case: bool = False,
    literal: Annotated[bool, Meta(description="The pattern is plain text.")] = False,
) -> Json:
    """Finds the lines that match a regular expression, in a folder or a file. It leaves out
    binary files, installed packages, and what .gitignore names."""
    async with filesystem.read(workspace, path := filesystem.absolute(path or ""), "facts"):
        flags = "--ignore-case " * ignore_case + "--fixed-strings" * literal
    # ripgrep would match a glob with a slash only from /sandbox, whatever `path` is.
    glob = glob and re.sub(r"^(!?)(/sandbox/|\./)?", r"\1**/", glob)
    env = {"PATTERN": pattern, "WHERE": path, "GLOB": glob, "FLAGS": flags}
    done = await command_runs.execute(workspace, CommandRequest(_SEARCH, env=env))
    unread = re.findall(_UNREAD, done.stderr)
    failure = re.sub(_UNREAD, "", done.stderr).strip()
    if failure and "No files were searched" not in failure:
        raise InvalidError("invalid_request", f"The search failed: {failure[:1000]}")
    found = re.findall(_MATCH, done.stdout)
    matches = [{"path": file, "line": int(line), "text": text} for file, line, text in found]
    has_more = max(len(matches), len(unread)) > MAX_MATCHES
    not_searched = {"notSearched": unread[:MAX_MATCHES]} if unread else {}
    return {"matches": matches[:MAX_MATCHES], "hasMore": has_more} | not_searched


@tool(read_only=True)
async def list_files(workspace: Workspace, path: _Path | None = None, offset: _Offset = 0) -> Json:
    """Lists a folder, which is /sandbox unless given."""
    path = filesystem.absolute(path or "")
    async with filesystem.read(workspace, path, "content", offset=offset) as (facts, channel):
        if not facts.is_folder:
            raise ConflictError("not_a_folder", f"{path} is a file: use read-file.")
        entries = await filesystem.entries(channel)
    found = [to_builtins(each) | {"path": posixpath.join(path, each.name)} for each in entries]
    return {"path": path, "files": found} | filesystem.rest_of_listing(facts, offset + len(found))


@tool()
async def move_file(workspace: Workspace, path: _Path, to: _Path) -> Json:
    """Moves or renames a file or a folder. A file that is there is replaced."""
    await filesystem.move(workspace, filesystem.absolute(path), to := filesystem.absolute(to))
    return {"success": True, "path": to}


FILE_TOOLS = (write_file, read_file, list_files, edit_file, search_files, move_file)
