"""Takes back workspaces' secret URLs, which a new URL and the end of an API key both do."""

from sqlalchemy import ColumnElement, Connection, select, update

from app.store.tables import bridges, workspaces


def take_back(connection: Connection, which: ColumnElement[bool], new_hash: str | None) -> None:
    """Their previews go too, since whoever had a URL could read them, or make more."""
    connection.execute(update(workspaces).where(which).values(token_hash=new_hash))
    theirs = bridges.c.workspace.in_(select(workspaces.c.id).where(which))
    connection.execute(update(bridges).where(theirs).values(preview=None))
