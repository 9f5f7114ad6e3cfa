"""Which workspaces exist, where they are kept, and how much running time each has left."""

import math
import secrets
import time
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, Row, delete, insert, select, update

from app.hashing import hashed
from app.payments.claim import Claim
from app.payments.ledger.rows import note_delivered
from app.sandbox.tiers import TIERS, Tier
from app.settings import Settings
from app.store.db import Database
from app.store.tables import bridges, snapshots, workspaces
from app.store.workspace_urls import take_back
from app.units import MIB, iso
from tollbox.contract.errors import MissingError
from tollbox.contract.workspaces import WorkspaceStatus

_ROUNDING_ERROR = 1e-9
_LAST_DATE = 2**37  # In the year 6325; ISO dates end with 9999.
# A running workspace is billed more often than this, so it never pays rent as well.
_STOPPED_AFTER_SECONDS = 10
_w = workspaces.c
_ALL = select(*(column for column in _w if column is not _w.sessions))


class Record(Struct, frozen=True):
    id: str
    node: str
    tier: str
    owner: str | None
    token_hash: str | None
    seconds_left: float
    removed_at: float
    stop_reason: str | None
    has_run: bool
    undelivered_claim: str | None
    """Its purchase, until we know that a URL has reached its buyer."""
    installs: bool
    disk_mib: int | None

    @property
    def size(self) -> Tier:
        return sized(self.tier, self.disk_mib)

    def describe(self) -> WorkspaceStatus:
        return WorkspaceStatus(
            workspace_id=self.id,
            tier=self.tier,
            seconds_left=round(self.seconds_left, 1),
            removed_at=iso(min(self.removed_at, _LAST_DATE)),
            installs=self.installs,
            disk_mib=self.size.lasting_disk // MIB,
        )


def sized(tier: str, disk_mib: int | None) -> Tier:
    """A disk is never smaller than the tier's own."""
    disk = (disk_mib or 0) * MIB
    return replace(TIERS[tier], bought_disk=disk if disk > TIERS[tier].disk else None)


def has_run(row: Row[Any]) -> bool:
    """Release 0.1.0 noted no stops, but time is sold in round amounts and spent in odd ones."""
    left = row.seconds_left
    was_billed = left in (0, math.inf) or abs(left - round(left, 2)) > _ROUNDING_ERROR
    return row.stop_reason is not None or (row.used_at > row.created_at and was_billed)


def new_id() -> str:
    return f"ws_{secrets.token_hex(16)}"


def no_such_workspace() -> MissingError:
    return MissingError("not_found", "There is no such workspace; it may have been removed.")


def add(
    connection: Connection,
    workspace_id: str,
    node: str,
    tier: str,
    seconds: float,
    bought_by: Claim | None = None,
    *,
    installs: bool = False,
    disk_mib: int | None = None,
    owner: str | None = None,
) -> None:
    now = time.time()
    row = {
        "id": workspace_id,
        "node": node,
        "tier": tier,
        "seconds_left": seconds,
        "installs": installs,
        "disk_mib": disk_mib,
        "owner": owner,
    }
    if bought_by:
        row |= {"owner": bought_by.payer, "undelivered_claim": bought_by.id}
    connection.execute(insert(workspaces).values(created_at=now, used_at=now, **row))


def _count_as_delivered(connection: Connection, record: Record) -> None:
    """An undelivered purchase is refunded if its workspace is gone, so one that was used must
    never pass for that."""
    if record.undelivered_claim:
        note_delivered(connection, record.undelivered_claim)
        this = update(workspaces).where(_w.id == record.id)
        connection.execute(this.values(undelivered_claim=None))


class Registry:
    def __init__(self, database: Database, settings: Settings) -> None:
        """A disk is kept free for `workspace_days` from its sale. After that, each such period
        for which it is stopped costs `workspace_minutes` of running time, as rent."""
        self.database, self._url = database, settings.url
        self.keep_seconds = settings.workspace_days * 86400
        self._rent = settings.workspace_minutes * 60 / self.keep_seconds

    async def get(self, workspace_id: str) -> Record:
        return await self._one(_w.id == workspace_id)

    async def by_token(self, token: str) -> Record:
        """Whoever has the token has had the purchase's answer, even if we took that for lost."""
        record = await self._one(_w.token_hash == hashed(token))
        if record.undelivered_claim:
            await self.database.write(lambda db: _count_as_delivered(db, record))
        return record

    async def on_node(self, node: str) -> list[Record]:
        return await self._all(_w.node == node)

    async def owned_by(self, owner: str) -> list[Record]:
        return await self._all(_w.owner == owner)

    async def token_hashes(self, ids: list[str]) -> dict[str, str | None]:
        query = select(_w.id, _w.token_hash).where(_w.id.in_(ids))
        return dict(await self.database.rows(query)) if ids else {}

    async def new_url(
        self, record: Record, *, by_purchase: bool = False, by_holder: bool = False
    ) -> WorkspaceStatus:
        """The only source of URLs. It ends the previous one, and counts the purchase as delivered,
        unless the purchase itself asks: if its answer is lost, the workspace is still owed."""
        token = secrets.token_urlsafe(24)

        def write(connection: Connection) -> None:
            now = self._locked(connection, record.id)
            if by_holder and (now and now.token_hash) != record.token_hash:
                raise no_such_workspace()  # Its URL was taken back while it asked.
            if not by_purchase:
                _count_as_delivered(connection, record)
            take_back(connection, _w.id == record.id, hashed(token))

        await self.database.write(write)
        return replace(record.describe(), url=f"{self._url}/w/{token}")

    def add_time(self, connection: Connection, workspace_id: str, seconds: float) -> float | None:
        """`seconds` may be negative. Returns what is left, or None if the workspace is gone."""
        if (record := self._locked(connection, workspace_id)) is None:
            return None
        left = max(0.0, record.seconds_left + seconds)
        this = update(workspaces).where(_w.id == workspace_id)
        connection.execute(this.values(seconds_left=left, used_at=time.time()))
        return left

    async def spend(self, workspace_id: str, seconds: float) -> float:
        """Returns what is left, which is nothing if the workspace is gone."""
        return await self.database.write(lambda db: self.add_time(db, workspace_id, -seconds)) or 0

    async def note_stop(self, workspace_id: str, reason: str) -> None:
        this = update(workspaces).where(_w.id == workspace_id)
        await self.database.change(this, stop_reason=reason)

    async def allow_installs(self, workspace_id: str, allowed: bool) -> None:
        this = update(workspaces).where(_w.id == workspace_id)
        await self.database.change(this, installs=allowed)

    async def sessions(self, workspace_id: str) -> dict[str, str]:
        """The language of each session, by name."""
        found = await self.database.rows(select(_w.sessions).where(_w.id == workspace_id))
        return msgspec.json.decode((found and found[0][0]) or "{}", type=dict[str, str])

    async def note_sessions(self, workspace_id: str, languages: dict[str, str]) -> None:
        this = update(workspaces).where(_w.id == workspace_id)
        await self.database.change(this, sessions=msgspec.json.encode(languages).decode())

    async def remove(self, workspace_id: str, due_by: float, keeps_snapshots: bool) -> bool:
        """False if it is to be kept beyond `due_by`."""
        until = time.time() + self.keep_seconds if keeps_snapshots else 0

        def forget(connection: Connection) -> bool:
            record = self._locked(connection, workspace_id)
            if record and record.removed_at > due_by:
                return False
            its_own = snapshots.c.workspace == workspace_id
            if math.isinf(due_by):  # By its owner, and not for want of time.
                connection.execute(update(snapshots).where(its_own).values(kept_until=until))
            connection.execute(delete(bridges).where(bridges.c.workspace == workspace_id))
            connection.execute(delete(workspaces).where(_w.id == workspace_id))
            return True

        return await self.database.write(forget)

    async def _one(self, which: ColumnElement[bool]) -> Record:
        if not (found := await self._all(which)):
            raise no_such_workspace()
        return found[0]

    async def _all(self, which: ColumnElement[bool]) -> list[Record]:
        """The newest first."""
        rows = await self.database.rows(_ALL.where(which).order_by(_w.created_at.desc()))
        return list(map(self._record, rows))

    def _locked(self, connection: Connection, workspace_id: str) -> Record | None:
        row = connection.execute(_ALL.where(_w.id == workspace_id).with_for_update()).first()
        return None if row is None else self._record(row)

    def _record(self, row: Row[Any]) -> Record:
        """As of now, with the rent taken off."""
        rent_from = max(row.created_at + self.keep_seconds, row.used_at + _STOPPED_AFTER_SECONDS)
        left = max(0.0, row.seconds_left - max(0, time.time() - rent_from) * self._rent)
        spent_at = rent_from + row.seconds_left / self._rent if row.seconds_left else 0
        removed_at = max(spent_at, row.used_at + self.keep_seconds)
        known = (row.id, row.node, row.tier, row.owner, row.token_hash)
        return Record(
            *known,
            left,
            removed_at,
            row.stop_reason,
            has_run(row),
            row.undelivered_claim,
            row.installs,
            row.disk_mib,
        )
