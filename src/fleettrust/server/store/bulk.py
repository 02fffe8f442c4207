"""Writing many rows at once. They go to the driver as they are: SQLAlchemy's work on each costs more."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from sqlalchemy import Connection, Dialect, Table, bindparam
from sqlalchemy.dialects import postgresql, sqlite

Rows = Sequence[tuple[Any, ...]]


def insert_rows(connection: Connection, table: Table, rows: Rows) -> None:
    """Each row has every column, in the table's order."""
    if rows:
        connection.exec_driver_sql(_insert(connection.dialect.name, table, overwrite=False), rows)


def upsert_rows(connection: Connection, table: Table, rows: Rows) -> None:
    """As `insert_rows`, overwriting rows with the same key."""
    if rows:
        connection.exec_driver_sql(_insert(connection.dialect.name, table, overwrite=True), rows)


def update_rows(connection: Connection, table: Table, columns: tuple[str, ...], rows: Rows) -> None:
    """`columns` are in the table's order. Each row has their values, and then its key."""
    if rows:
        connection.exec_driver_sql(_update(connection.dialect.name, table, columns), rows)


@cache
def _insert(dialect: str, table: Table, overwrite: bool) -> str:
    statement = (sqlite if dialect == "sqlite" else postgresql).insert(table).inline()
    if overwrite:
        names = [column.name for column in table.c if not column.primary_key]
        updated = {name: statement.excluded[name] for name in names}
        statement = statement.on_conflict_do_update(index_elements=table.primary_key, set_=updated)
    return str(statement.compile(dialect=_positional(dialect)))


@lru_cache(maxsize=256)
def _update(dialect: str, table: Table, columns: tuple[str, ...]) -> str:
    (key,) = table.primary_key
    statement = table.update().where(key == bindparam("key"))
    return str(statement.compile(dialect=_positional(dialect), column_keys=list(columns)))


def _positional(dialect: str) -> Dialect:
    if dialect == "sqlite":
        return sqlite.dialect()
    return postgresql.dialect(paramstyle="format")  # type: ignore[no-untyped-call]
