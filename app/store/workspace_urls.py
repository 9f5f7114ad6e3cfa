"""Takes back workspaces' secret URLs, which a new URL and the end of an API key both do."""

import secrets

from sqlalchemy import ColumnElement, Connection, select, update

from app.store.tables import bridges, snapshots, workspaces


def take_back(connection: Connection, which: ColumnElement[bool], new_hash: str | None) -> None:
    """Their previews and snapshot ids go too, since whoever had a URL could read those."""
    connection.execute(update(workspaces).where(which).values(token_hash=new_hash))
    ids = select(workspaces.c.id).where(which)
    connection.execute(update(bridges).where(bridges.c.workspace.in_(ids)).values(preview=None))
    renew_snapshot_ids(connection, snapshots.c.workspace.in_(ids))


def new_snapshot_id() -> str:
    return f"snap_{secrets.token_hex(16)}"


def renew_snapshot_ids(connection: Connection, which: ColumnElement[bool]) -> None:
    for name in connection.scalars(select(snapshots.c.id).where(which)).all():
        this = update(snapshots).where(snapshots.c.id == name)
        connection.execute(this.values(secret=new_snapshot_id()))
