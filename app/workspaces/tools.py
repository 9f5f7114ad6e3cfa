"""A workspace's commands and files, as tools for a model."""

import posixpath
from collections.abc import AsyncIterator
from typing import Annotated, Any

from msgspec import Meta, Struct, to_builtins

from app.errors import ConflictError, TooLargeError
from app.units import MIB
from app.workspaces import files, replies
from app.workspaces.workspace import Workspace

_Path = Annotated[str, Meta(description="Relative to /sandbox, or absolute.")]
_Mode = Annotated[int, Meta(ge=0, le=0o777, description="Permissions: 493 is 0o755.")]


class WriteFile(Struct):
    """Writes a text file, and makes the folders above it."""

    path: _Path
    content: str
    mode: _Mode | None = None

    async def use(self, workspace: Workspace) -> dict[str, Any]:
        async def content() -> AsyncIterator[bytes]:
            yield self.content.encode()

        path = files.absolute(self.path)
        await files.write(workspace, path, content(), mode=self.mode)
        return {"success": True, "path": path}


class ReadFile(Struct):
    """Reads a text file."""

    path: _Path

    async def use(self, workspace: Workspace) -> dict[str, Any]:
        path, most = files.absolute(self.path), workspace.tier.output
        async with files.read(workspace, path, "content") as (facts, channel):
            if facts.is_folder:
                raise ConflictError("is_a_folder", f"{path} is a folder: use list-files.")
            if facts.size > most:
                message = f"{path} is over {most // MIB} MiB: use execute to read a part of it."
                raise TooLargeError("too_large", message)
            data = await replies.rest(channel, most)
        try:
            return {"content": data.decode(), "path": path}
        except UnicodeError:
            # With replacement characters, a model that wrote it back would ruin it.
            raise ConflictError("not_text", f"{path} is not UTF-8: use execute, or /fs.") from None


class ListFiles(Struct):
    """Lists a folder, which is /sandbox unless given."""

    path: _Path | None = None

    async def use(self, workspace: Workspace) -> dict[str, Any]:
        path = files.absolute(self.path or "")
        async with files.read(workspace, path, "content") as (facts, channel):
            if not facts.is_folder:
                raise ConflictError("not_a_folder", f"{path} is a file: use read-file.")
            entries = await files.entries(channel)
        found = [to_builtins(each) | {"path": posixpath.join(path, each.name)} for each in entries]
        return {"path": path, "files": found}


FILE_TOOLS: dict[str, type[WriteFile | ReadFile | ListFiles]] = {
    "write-file": WriteFile,
    "read-file": ReadFile,
    "list-files": ListFiles,
}
