"""Among workers on one PostgreSQL, one leads: it alone steers the broker and writes to Fabric."""

from contextlib import suppress

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from fleettrust.server.store.database import Database

_LEADER_LOCK = 0x6C65616465  # any number that every process agrees on
# If a leader's machine vanishes, PostgreSQL ends its session, and so frees the lock, in about 10 s.
_NOTICE_DEATH = "SET tcp_keepalives_idle = 4; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3"


class Leadership:
    """A lock that lasts as long as a connection of its own. A leader's work is safe to do twice."""

    def __init__(self, database: Database, willing: bool = True) -> None:
        self._database = database
        self._willing = willing
        self._connection: Connection | None = None
        self._held = False

    def held(self) -> bool:
        """Take the lead if it is free, or confirm that it is still ours. On SQLite there is no rival."""
        if self._database.is_sqlite or not self._willing:
            return self._willing
        try:
            if self._connection is None:
                self._connection = self._database.engine.connect().execution_options(
                    isolation_level="AUTOCOMMIT"
                )
                self._connection.exec_driver_sql(_NOTICE_DEATH)
            question = "SELECT true" if self._held else f"SELECT pg_try_advisory_lock({_LEADER_LOCK})"
            self._held = self._connection.exec_driver_sql(question).scalar_one()
        except DBAPIError:
            self.release()
        return self._held

    def release(self) -> None:
        connection, self._connection, self._held = self._connection, None, False
        if connection:
            with suppress(DBAPIError):
                connection.invalidate()  # back in the pool, it would keep the lock
                connection.close()
