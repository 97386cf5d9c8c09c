"""Calls the schema's functions over a small pool of connections, each checked and migrated as it opens."""

from __future__ import annotations

import os
import struct
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import cache
from queue import Empty, SimpleQueue
from threading import Event
from typing import TYPE_CHECKING, Any

from stoker.model.errors import InvalidInput, StoreError, StoreUnavailable
from stoker.store.postgres import schema
from stoker.store.postgres.address import Address
from stoker.store.postgres.binary import ENCODERS, Encoder
from stoker.store.postgres.errors import RolledBack

if TYPE_CHECKING:
    from stoker.store.postgres.wire import Rows, Wire

POOL_SIZE = 8
_BYTES_PER_SECOND = 5e6  # the slowest that a large request may travel and be written
_MIGRATION_ALLOWANCE = 10.0


class _Pool:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.idle: list[Wire] = []
        self.permits: SimpleQueue[None] = SimpleQueue()
        for _ in range(POOL_SIZE):
            self.permits.put(None)

    def take(self) -> Wire | None:
        try:
            while (wire := self.idle.pop()).stale():
                wire.close()
        except IndexError:
            return None
        return wire

    def empty(self) -> None:
        while wire := self.take():
            wire.close()


@cache
def _statement(name: str, function: str, names: tuple[str, ...]) -> tuple[str, list[Encoder]]:
    types = schema.parameter_types(function)
    return schema.call_sql(name, function, names, "${}"), [ENCODERS[types[each]] for each in names]


class Database:
    def __init__(self, url: str, namespace: str, timeout: float) -> None:
        self.address = Address(url)
        self.label = self.address.label
        self.schema = f"stoker_{namespace}"
        self.timeout = timeout
        self.migrated = False
        self._pool = _Pool()
        # The server gives up on a lock just before the client would, which leaves no doubt and no queue of waiters.
        milliseconds = max(1, min(int(timeout * 800), 2**31 - 1))
        self._session = f"SET lock_timeout = {milliseconds}; SET default_transaction_isolation = 'read committed'"
        self._pooled = f" WHERE (SELECT set_config('lock_timeout', '{milliseconds}', true)) IS NOT NULL"

    def call(self, function: str, arguments: Mapping[str, Any], writes: bool = False) -> Rows:
        deadline = time.monotonic() + self.timeout
        pool = self._pool
        if pool.pid != os.getpid():
            pool = self._pool = _Pool()  # psycopg never closes a connection that another process opened
        try:
            pool.permits.get(timeout=self.timeout)
        except Empty:
            raise StoreUnavailable(f"{self.label} is slow to answer: all {POOL_SIZE} connections are busy") from None
        try:
            while True:
                try:
                    return self._call_in(pool, function, arguments, deadline, writes)
                except RolledBack:
                    if time.monotonic() >= deadline:
                        raise
        finally:
            pool.permits.put(None)

    def _call_in(self, pool: _Pool, function: str, arguments: Mapping[str, Any], deadline: float, writes: bool) -> Rows:
        wire = pool.take()
        if wire is None:
            wire = self.connect(deadline - time.monotonic())
            deadline = time.monotonic() + self.timeout
        try:
            rows = self.call_on(wire, function, arguments, deadline, writes)
        except BaseException:
            wire.close()
            pool.empty()  # whatever cut this one off may have cut off the others silently
            raise
        pool.idle.append(wire)
        if pool is not self._pool:
            pool.empty()
        return rows

    def call_on(self, wire: Wire, function: str, arguments: Mapping[str, Any], deadline: float, writes: bool) -> Rows:
        sql, encoders = _statement(self.schema, function, tuple(arguments))
        try:
            values = [encode(value) for encode, value in zip(encoders, arguments.values(), strict=True)]
        except (UnicodeError, struct.error) as error:
            raise InvalidInput(f"PostgreSQL can't hold this value: {error}") from None
        deadline += sum(map(len, values)) / _BYTES_PER_SECOND
        return wire.query(sql if wire.direct else sql + self._pooled, values, deadline, writes)

    def connect(self, patience: float, stop: Event | None = None) -> Wire:
        """Opening takes several round trips. Each has its own time limit, or a slow link could never be used."""
        options = self.address.options()
        from stoker.store.postgres.wire import Wire  # with psycopg, which most of a worker's children never need

        wire = Wire(self.label, options, patience, stop)
        try:
            if self._inspect(wire) < max(schema.migrations()):
                self._migrate(wire)
        except BaseException:
            wire.close()
            raise
        self.migrated = True
        return wire

    def spare(self, stop: Event | None = None) -> closing[Wire]:
        """A connection outside the pool."""
        return closing(self.connect(self.timeout, stop))

    def _inspect(self, wire: Wire) -> int:
        """Refuses a database that Stoker can't use, sets up the session, and returns the schema's version."""
        [(pid, release, encoding, exists)] = wire.execute(
            "SELECT pg_backend_pid(), current_setting('server_version_num')::int, current_setting('server_encoding'),"
            f" EXISTS (SELECT FROM pg_tables WHERE schemaname = '{self.schema}' AND tablename = 'migrations')",
            self.timeout,
        )
        if release < 150000:
            raise StoreError(f"{self.label} is PostgreSQL {release // 10000}; Stoker needs 15 or later")
        if encoding != "UTF8":
            raise StoreError(f"{self.label} has the encoding {encoding}; Stoker needs a UTF8 database")
        wire.direct = pid == wire.pid
        query = f'SELECT coalesce(max(version), 0) FROM "{self.schema}".migrations' if exists else "SELECT 0"
        version: int = wire.execute(f"{self._session}; {query}" if wire.direct else query, self.timeout)[0][0]
        if version > (known := max(schema.migrations())):
            raise StoreError(
                f"{self.label} has schema version {version}, from a newer release; this one knows {known}."
                " Upgrade Stoker"
            )
        return version

    def _migrate(self, wire: Wire) -> None:
        try:
            wire.execute(schema.script(self.schema), self.timeout + _MIGRATION_ALLOWANCE)
        except StoreUnavailable:
            raise
        except StoreError as error:
            raise StoreError(f"{error}; run `stoker migrate` as a role that may create schema {self.schema}") from None

    def attempt(self, function: str, arguments: Mapping[str, Any]) -> None:
        """For a call that may be lost, and must not fail the one that it follows."""
        with suppress(StoreError):
            self.call(function, arguments)

    def close(self) -> None:
        pool, self._pool = self._pool, _Pool()
        if pool.pid == os.getpid():
            pool.empty()
