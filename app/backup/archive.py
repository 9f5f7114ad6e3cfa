"""A backup's file: a tar archive in one Zstandard frame, whose checksum covers all of it."""

import io
import os
import re
import tarfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import msgspec
import zstandard

from app.backup.progress import Progress
from app.store.locks import StoreError
from app.units import MIB

MAGIC = zstandard.FRAME_HEADER
FORMAT = 1
MANIFEST = "manifest.json"
# No part is empty or starts with a dot, and nothing but plain files is unpacked.
_NAME = re.compile(r"(\w[\w.-]*/){0,2}\w[\w.-]*", re.ASCII)
_BLOCK = 64 * 1024
# A frame of zeros grows 32,768 times, so this many of its bytes give at most 16 MiB.
_FEED = 512


class Manifest(msgspec.Struct, frozen=True, rename="camel"):
    format: int = FORMAT
    release: str | None = None
    taken_at: float | None = None
    """When the ledger was read. The backups of earlier releases do not say."""


class _Counted(io.RawIOBase):
    def __init__(self, file: IO[bytes], tell: Callable[[int], None]) -> None:
        self._file, self._tell = file, tell

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(size)
        self._tell(self._file.tell())
        return data


class Writer:
    def __init__(self, tar: tarfile.TarFile, progress: Progress) -> None:
        self._tar, self._progress = tar, progress

    def add(self, name: str, file: IO[bytes]) -> None:
        """`file` must not change meanwhile."""
        if not _NAME.fullmatch(name):
            raise StoreError(f"the data folder has {name!r}, which is not ours: move it away")
        member = tarfile.TarInfo(name)
        member.size, member.mode, member.mtime = file.seek(0, os.SEEK_END), 0o600, int(time.time())
        file.seek(0)
        counted = _Counted(file, lambda done: self._progress(f"Saving {name}", done, member.size))
        self._tar.addfile(member, counted)


@contextmanager
def writing(file: IO[bytes], manifest: Manifest, progress: Progress) -> Iterator[Writer]:
    with (
        zstandard.ZstdCompressor(write_checksum=True).stream_writer(file, closefd=False) as frame,
        tarfile.open(fileobj=frame, mode="w|", bufsize=MIB) as tar,
    ):
        tar.copybufsize = MIB  # type: ignore[attr-defined]
        writer = Writer(tar, progress)
        writer.add(MANIFEST, io.BytesIO(msgspec.json.encode(manifest)))
        yield writer


class _Frame(io.RawIOBase):
    """zstandard's own reader takes a file that was cut for one that has ended."""

    def __init__(self, file: io.RawIOBase) -> None:
        self._file, self._ready = file, io.BytesIO()
        self._frame = zstandard.ZstdDecompressor().decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._ready.readinto(buffer)) and not self._frame.eof:
            if not (data := self._file.read(_FEED)):
                raise EOFError("it is cut short")
            self._ready = io.BytesIO(self._frame.decompress(data))
        return count

    def finish(self) -> None:
        """The checksum comes after the archive's last file."""
        while self.read(MIB):
            pass
        if self._frame.unused_data or self._file.read(1):
            raise ValueError("something follows its end")


def unpack(source: Path, folder: Path, progress: Progress) -> Manifest:
    """Raises StoreError if it is damaged or newer, and leaves what it had unpacked by then."""
    size = source.stat().st_size
    try:
        with source.open("rb") as file:
            frame = _Frame(_Counted(file, lambda done: progress("Unpacking", done, size)))
            with tarfile.open(fileobj=frame, mode="r|", bufsize=_BLOCK) as tar:
                members = _files(tar)
                manifest = _manifest(*next(members, ("", io.BytesIO())))
                for name, content in members:
                    write_sparse(content, folder / name)
            frame.finish()
    except (
        *(zstandard.ZstdError, tarfile.TarError, msgspec.DecodeError, EOFError, ValueError),
        *(FileExistsError, NotADirectoryError),  # Two of its names clash.
    ) as error:
        raise StoreError(f"{source} is damaged: {error}") from None
    return manifest


def _files(tar: tarfile.TarFile) -> Iterator[tuple[str, IO[bytes]]]:
    for member in tar:
        is_ours = member.isreg() and _NAME.fullmatch(member.name)
        if not is_ours or (content := tar.extractfile(member)) is None:
            raise ValueError(f"no backup holds {member.name!r}")
        yield member.name, content


def _manifest(name: str, content: IO[bytes]) -> Manifest:
    if name != MANIFEST:
        raise ValueError(f"it does not start with {MANIFEST}")
    manifest = msgspec.json.decode(content.read(MIB), type=Manifest)
    if manifest.format > FORMAT:
        raise StoreError(f"a later release ({manifest.release!r}) made this backup: use that one")
    return manifest


def write_sparse(content: IO[bytes], target: Path) -> None:
    """Makes a new private file, with holes for its zeros."""
    target.parent.parent.mkdir(0o700, exist_ok=True)
    target.parent.mkdir(0o700, exist_ok=True)
    target.touch(0o600, exist_ok=False)
    with target.open("r+b") as file:
        while block := content.read(_BLOCK):
            if block == bytes(len(block)):
                file.seek(len(block), os.SEEK_CUR)
            else:
                file.write(block)
        file.truncate()
