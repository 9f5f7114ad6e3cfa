"""Links to the parts of a stored result that are too long for a tool's answer."""

import asyncio
import base64
import hashlib
import re
import secrets

import msgspec

from app.units import MIB
from app.web.paywall import Paywall
from tollbox.contract.errors import MissingError, TooLargeError

PATH = "/api/results"
_LARGEST_RESOURCE = 2 * MIB
_PLACE = re.compile(
    r"exec_([0-9a-f]{32})/([0-9a-f]{32})/(result|output|stdout|stderr|files/\d{1,3})"
)


def _digest(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()[:32]


def result_url(url: str, claim_id: str, body: bytes) -> str:
    """An execution's id is no secret, so a link also has a hash that only its buyer was given."""
    return f"{url}{PATH}/exec_{claim_id}/{_digest(body)}"


def _part(body: bytes, digest: str, name: str) -> bytes | None:
    if not secrets.compare_digest(digest, _digest(body)):
        return None
    if name == "result":
        return body
    result = msgspec.json.decode(body)
    if not name.startswith("files/"):
        return str(result[name]).encode()
    for file in result["files"][int(name.removeprefix("files/")) :][:1]:
        content: bytes = file["content"].encode()
        return base64.b64decode(content) if file["encoding"] == "base64" else content
    return None


class Links:
    def __init__(self, paywall: Paywall) -> None:
        self._paywall = paywall
        # Reading is free, and a result may take 100 MiB of memory on its way out of the ledger.
        self._one_at_a_time = asyncio.Lock()

    async def read(self, place: str) -> bytes:
        """`place` is what follows PATH in a link. Raises MissingError."""
        if found := _PLACE.fullmatch(place.strip("/")):
            async with self._one_at_a_time:
                body = await self._paywall.stored_result(found[1])
                part = body and await asyncio.to_thread(_part, body, found[2], found[3])
            if part is not None:
                return part
        raise MissingError("not_found", "There is no such result, or it is no longer kept.")

    async def read_resource(self, uri: str) -> bytes:
        if len(data := await self.read(uri.partition(PATH)[2])) > _LARGEST_RESOURCE:
            message = f"This is over {_LARGEST_RESOURCE // MIB} MiB: GET its URI over HTTP."
            raise TooLargeError("too_large", message)
        return data
