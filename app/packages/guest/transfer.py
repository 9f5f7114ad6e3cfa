"""Carries a folder from the box that installed it to the one that may write the layer.

The first may have run a package's scripts, so the second trusts nothing that it is sent.
"""

import os
import stat
import struct
from collections.abc import Iterator

from app.packages.guest.install import FOLDER, FailedError
from app.sandbox.mux import CHUNK, Channel

_ENTRY = struct.Struct("<IqHQ")  # Mode, time, and the sizes of the path and the content.
_BLOCK = 4096
_DEEPEST = 64


def _pieces(folder: bytes, below: bytes = b"") -> Iterator[bytes]:
    for each in os.scandir(folder):
        facts, path = each.stat(follow_symlinks=False), below + each.name
        link = os.readlink(each) if each.is_symlink() else b""
        size = facts.st_size if stat.S_ISREG(facts.st_mode) else len(link)
        yield _ENTRY.pack(facts.st_mode, facts.st_mtime_ns, len(path), size) + path + link
        if stat.S_ISDIR(facts.st_mode):
            yield from _pieces(each.path, path + b"/")
        elif size and not link:
            with open(each, "rb", buffering=0) as file:
                while size and (piece := file.read(min(size, CHUNK))):
                    size -= len(piece)
                    yield piece


async def send(channel: Channel) -> None:
    unsent = bytearray()
    for piece in _pieces(bytes(FOLDER)):
        unsent += piece
        if len(unsent) >= CHUNK:
            await channel.send(bytes(unsent[:CHUNK]))
            del unsent[:CHUNK]
    await channel.send(bytes(unsent))


async def receive(channel: Channel, layer: str, most: int) -> object:
    """Answers with the room that it took, which is at most `most`."""
    unread, folders, taken = bytearray(), {b""}, 0

    async def read(size: int) -> bytearray:
        while len(unread) < size:
            if not (message := await channel.receive()):
                raise FailedError("its files were cut short")
            unread.extend(message)
        data = unread[:size]
        del unread[:size]
        return data

    os.chdir(f"/packages/{layer}")
    os.umask(0)  # So that a server that is not root can remove what it does not own.
    while unread or (message := await channel.receive()):
        unread.extend(b"" if unread else message)
        mode, time, path_size, size = _ENTRY.unpack(await read(_ENTRY.size))
        path = bytes(await read(path_size))
        if (taken := taken + (size // _BLOCK + 1) * _BLOCK) > most:
            raise FailedError("No space left on device")
        if os.path.dirname(path) not in folders or path.count(b"/") > _DEEPEST:
            raise FailedError(f"its folders are over {_DEEPEST} deep")
        if stat.S_ISDIR(mode):
            os.mkdir(path)
            folders.add(path)
        elif stat.S_ISLNK(mode):
            os.symlink(bytes(await read(min(size, _BLOCK))), path)
        else:
            allowed = 0o755 if mode & 0o111 else 0o644
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, allowed), "wb") as file:
                for start in range(0, size, CHUNK):
                    file.write(await read(min(CHUNK, size - start)))
            os.utime(path, ns=(time, time))  # Bytecode holds only for its source's time.
    return {"size": taken}
