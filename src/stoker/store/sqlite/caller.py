"""Runs the store's work on a caller's own connection."""

import contextlib
import os
import sqlite3
from collections.abc import Callable, Iterator
from typing import TypeVar

from stoker.model.errors import StoreError
from stoker.store.sqlite import location, schema
from stoker.store.sqlite.database import Database, require_library
from stoker.store.sqlite.session import Session

T = TypeVar("T")


class CallerTransaction:
    """Stands in for a `Database`."""

    def __init__(self, database: Database, connection: object) -> None:
        if not isinstance(connection, sqlite3.Connection):
            kind = f"{type(connection).__module__}.{type(connection).__qualname__}"
            raise StoreError(f"connection= must be a sqlite3.Connection on a SQLite store, not {kind}")
        require_library()
        self._database = database
        self._connection = connection
        with self._explained():
            self._session = Session(connection, database.namespace)
            path = os.fsdecode(self._session.one("PRAGMA database_list")[2])
        if not path or os.path.realpath(path) != database.path:
            raise StoreError(f"connection= is open on {path or 'a temporary database'}, not on {database.path}")

    @property
    def autocommits(self) -> bool:
        """No transaction is open, and the caller would never commit one."""
        connection = self._connection
        with self._explained():
            # From Python 3.12, `autocommit` overrules the isolation level, and False keeps a transaction open.
            automatic = connection.isolation_level is None or getattr(connection, "autocommit", None) is True
            return automatic and not connection.in_transaction

    def read(self, work: Callable[[Session], T]) -> T:
        # A transaction that reads first can't wait for the write lock later, so a read takes it too.
        with self._explained():
            return self._inside(work) if self._connection.in_transaction else self._database.read(work)

    def write(self, work: Callable[[Session], T]) -> T:
        if self.autocommits:
            return self._database.write(work)
        with self._explained():
            if self._connection.in_transaction:
                return self._inside(work)
            self._database.prepare()
            self._session.run("BEGIN IMMEDIATE")
            try:
                return work(self._session)
            except BaseException:
                self._connection.rollback()
                raise

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise location.explain(error, self._database.path, writing=False) from error

    def _inside(self, work: Callable[[Session], T]) -> T:
        session = self._session
        session.run("SAVEPOINT stoker")
        try:
            self._lock()
            if not self._database.migrated:
                # The caller may hold the write lock, so the store's own connection can't do this.
                schema.migrate(session)
            return work(session)
        except BaseException:
            # After some errors, such as a full disk, SQLite has already undone the whole transaction.
            if self._connection.in_transaction:
                session.run("ROLLBACK TO stoker")
            raise
        finally:
            if self._connection.in_transaction:
                session.run("RELEASE stoker")

    def _lock(self) -> None:
        try:
            self._session.run("DELETE FROM {version} WHERE 0")
        except sqlite3.OperationalError as error:
            # With no tables yet, making them takes the lock.
            if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
                raise
