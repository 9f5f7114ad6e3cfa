"""Reads the guest's replies, which a program in the workspace could have forged."""

from typing import TypeVar

import msgspec
from msgspec import Struct

from app.sandbox.mux import Channel, ClosedError
from app.workspaces.guest.terminal import MAX_RESUMABLE
from tollbox.contract.errors import (
    ApiError,
    ConflictError,
    ForbiddenError,
    InvalidError,
    MissingError,
    TooLargeError,
    TooManyError,
)

T = TypeVar("T")
OUT_OF_PROCESSES = "out_of_processes"


class PreconditionError(ApiError):
    status = 412


_ERRORS: dict[str, tuple[type[ApiError], str, str]] = {
    "ENOENT": (MissingError, "not_found", "does not exist"),
    "EXDEV": (MissingError, "outside_workspace", "leads outside /sandbox"),
    "ELOOP": (MissingError, "not_found", "is a loop of links"),
    "ENOTDIR": (MissingError, "not_found", "has a file where a folder should be"),
    "EEXIST": (ConflictError, "file_in_the_way", "has a file where a folder should be"),
    "EISDIR": (ConflictError, "is_a_folder", "is a folder"),
    "ENXIO": (ConflictError, "not_a_file", "is not a regular file"),
    "ENOTEMPTY": (ConflictError, "DIRECTORY_NOT_EMPTY", "is not empty: add ?recursive=1"),
    "EACCES": (ForbiddenError, "permission_denied", "does not permit this"),
    "EROFS": (ForbiddenError, "permission_denied", "is outside the disk and /tmp, so is read-only"),
    "EBUSY": (ConflictError, "failed", "is in use by a program"),
    "EINVAL": (InvalidError, "invalid_request", "cannot be moved into itself"),
    "E2BIG": (TooLargeError, "too_large", "has more entries or changes than one answer holds"),
    "ENAMETOOLONG": (InvalidError, "invalid_request", "is too long, or has a path that is"),
    "ENOSPC": (TooLargeError, "disk_full", "does not fit on the workspace's disk"),
    "EFBIG": (TooLargeError, "disk_full", "does not fit on the workspace's disk"),
    "EAGAIN": (ConflictError, OUT_OF_PROCESSES, "cannot start: the process limit is reached"),
    "ENOMEM": (ConflictError, OUT_OF_PROCESSES, "cannot start: the memory is used up"),
    "ESTALE": (PreconditionError, "precondition_failed", "has changed meanwhile"),
    "EUSERS": (
        TooManyError,
        "busy",
        f"cannot start: {MAX_RESUMABLE} are in use. Exit one, or restart the workspace",
    ),
    "ECONNREFUSED": (ConflictError, "nothing_listens", "has no server listening"),
}


class Done(Struct):
    error: str | None = None


def decode(data: bytes | bytearray, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (ValueError, RecursionError):
        raise ClosedError from None


async def head(channel: Channel, kind: type[T], path: str) -> T:
    """The guest's first message, as its `result`."""
    return result(await channel.receive(), kind, path)


def result(message: bytes, kind: type[T], path: str) -> T:
    """Decodes a message, or raises the error that it reports about `path`."""
    if error := decode(message, Done).error:
        error_type, code, text = _ERRORS.get(error, (ConflictError, "failed", "cannot be used"))
        raise error_type(code, f"{path} {text}.", path=path)
    return decode(message, kind)


async def rest(channel: Channel, limit: int) -> bytearray:
    data = bytearray()
    async for message in channel:
        data += message
        if len(data) > limit:
            raise ClosedError
    return data
