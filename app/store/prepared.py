"""Statements that every paid call runs. docs/performance.md says what this saves."""

import sqlite3
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, TextClause
from sqlalchemy.exc import DBAPIError
from sqlalchemy.sql.expression import ReturnsRows, UpdateBase


class Prepared:
    """On SQLite it is compiled once and given straight to the driver, because SQLAlchemy's own
    work for a small row takes longer than the query. A boolean then comes back as 0 or 1."""

    def __init__(self, statement: ReturnsRows | UpdateBase | TextClause) -> None:
        self._statement: Any = statement
        self._forms: dict[tuple[str, ...], tuple[str, dict[str, Any], list[str]]] = {}

    def run(self, connection: Connection, **values: object) -> Sequence[Any]:
        """Returns its rows, if it has any."""
        if connection.dialect.name != "sqlite":
            result = connection.execute(self._statement, values)
            return result.all() if result.returns_rows else []
        if (names := tuple(values)) not in self._forms:
            compiled = self._statement.compile(dialect=connection.dialect, column_keys=list(names))
            compiled.construct_params(values)  # Raises for a parameter that is not given.
            self._forms[names] = (str(compiled), compiled.params, compiled.positiontup)
        text, constants, order = self._forms[names]
        parameters = tuple(map((constants | values).get, order))
        cursor = connection.connection.cursor()
        for listener in connection.dispatch.before_cursor_execute:
            listener(connection, cursor, text, parameters, None, False)
        try:
            cursor.execute(text, parameters)
            return cursor.fetchall()
        except sqlite3.Error as error:
            raise DBAPIError.instance(text, None, error, sqlite3.Error) from error
