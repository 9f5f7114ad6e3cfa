"""Named facts about the ledger itself."""

from sqlalchemy import Connection, delete, insert, select

from app.store.tables import marks


def read_mark(connection: Connection, name: str) -> str | None:
    value: str | None = connection.scalar(select(marks.c.value).where(marks.c.name == name))
    return value


def write_mark(connection: Connection, name: str, value: str | None) -> None:
    """None removes it."""
    connection.execute(delete(marks).where(marks.c.name == name))
    if value is not None:
        connection.execute(insert(marks).values(name=name, value=value))
