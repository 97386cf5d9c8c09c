"""Runs the store's work on a caller's own connection."""

import contextlib
import os
import sqlite3
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from stoker.model.errors import StoreError
from stoker.store.connections import libraries_of, unscoped
from stoker.store.sqlite import location, schema
from stoker.store.sqlite.database import Database, require_library
from stoker.store.sqlite.session import Session

T = TypeVar("T")


def _driver_connection(connection: Any) -> sqlite3.Connection:
    libraries, found = libraries_of(connection), connection
    try:
        if "sqlalchemy" in libraries:
            found = _under_sqlalchemy(unscoped(connection))
        elif "django" in libraries and hasattr(connection, "ensure_connection"):
            connection.validate_no_broken_transaction()
            connection.ensure_connection()
            found = connection.connection
    except Exception as error:
        message = str(error).partition("\n")[0]
        raise StoreError(f"the connection= can't be used: {message}") from error
    if not isinstance(found, sqlite3.Connection):
        raise StoreError(
            "on a SQLite store, connection= takes a blocking SQLite connection or session of sqlite3, SQLAlchemy or"
            f" Django, not {type(connection).__module__}.{type(connection).__qualname__}"
        )
    return found


def _under_sqlalchemy(connection: Any) -> object:
    if hasattr(connection, "run_sync") or not hasattr(connection, "in_transaction"):
        return None
    if hasattr(connection, "get_bind"):  # a session
        connection = connection.connection()
    if not connection.in_transaction():
        connection.begin()  # or else its commit() would not reach the driver
    return connection.connection.driver_connection


class CallerTransaction:
    """Stands in for a `Database`."""

    def __init__(self, database: Database, connection: object) -> None:
        require_library()
        self._database = database
        self._connection = _driver_connection(connection)
        with self._explained():
            self._session = Session(self._connection, database.namespace)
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
