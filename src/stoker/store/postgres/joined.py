"""Calls the schema's functions on a caller's own connection, whichever library it comes from."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import psycopg
from psycopg.rows import tuple_row

from stoker.model.errors import InvalidInput, StoreError, StoreUnavailable
from stoker.store.connections import libraries_of, unscoped
from stoker.store.postgres import schema
from stoker.store.postgres.database import Database
from stoker.store.postgres.errors import statement_error
from stoker.store.postgres.wire import Rows

Runner = Callable[[str, list[Any]], Sequence[Any]]
AsyncRunner = Callable[[str, list[Any]], Coroutine[Any, Any, Sequence[Any]]]

_ASYNC_ALLOWANCE = 1e-3  # seconds for each element of an array


def _psycopg(connection: Any, sql: str, values: list[Any]) -> Sequence[Any]:
    with psycopg.Cursor(connection, row_factory=tuple_row) as cursor:
        return cursor.execute(sql.encode(), values, prepare=False, binary=True).fetchall()


async def _psycopg_async(connection: Any, sql: str, values: list[Any]) -> Sequence[Any]:
    async with psycopg.AsyncCursor(connection, row_factory=tuple_row) as cursor:
        await cursor.execute(sql.encode(), values, prepare=False, binary=True)
        return await cursor.fetchall()


async def _asyncpg(connection: Any, sql: str, values: list[Any]) -> Sequence[Any]:
    return [tuple(record.values()) for record in await connection.fetch(sql, *values)]


def _sqlalchemy(connection: Any, sql: str, values: list[Any]) -> Sequence[Any]:
    """Goes through SQLAlchemy and not the driver beneath, so that its transaction really begins."""
    from sqlalchemy import text

    return list(connection.execute(text(sql), {f"v{n}": value for n, value in enumerate(values, 1)}))


async def _sqlalchemy_async(connection: Any, sql: str, values: list[Any]) -> Sequence[Any]:
    return list(await connection.run_sync(_sqlalchemy, sql, values))


def _dbapi(connection: Any, sql: str, values: list[Any]) -> Sequence[Any]:
    with closing(connection.cursor()) as cursor:
        cursor.execute(sql, values)
        return [row.values() if isinstance(row, Mapping) else row for row in cursor.fetchall()]


def _on_loop(run: AsyncRunner, timeout: float) -> Runner:
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        raise InvalidInput("an async connection= must be passed to an awaited call, on its own event loop") from None
    loop_thread = threading.get_ident()

    def wait(sql: str, values: list[Any]) -> Sequence[Any]:
        if threading.get_ident() == loop_thread:
            raise InvalidInput("an async connection= must be passed to an awaited call, not a blocking one")
        future = asyncio.run_coroutine_threadsafe(run(sql, values), loop)
        try:
            return future.result(timeout + _ASYNC_ALLOWANCE * sum(len(v) for v in values if isinstance(v, list)))
        finally:
            future.cancel()

    return wait


def _adapt(connection: Any, timeout: float) -> tuple[Runner, str]:
    """How to run a statement on this connection, and how to write a parameter in it."""
    libraries = libraries_of(connection)
    if isinstance(connection, psycopg.Connection):
        return partial(_psycopg, connection), "%s"
    if isinstance(connection, psycopg.AsyncConnection):
        return _on_loop(partial(_psycopg_async, connection), timeout), "%s"
    if "asyncpg" in libraries and hasattr(connection, "is_in_transaction"):
        return _on_loop(partial(_asyncpg, connection), timeout), "${}"
    if "sqlalchemy" in libraries:
        connection = unscoped(connection)
        if hasattr(connection, "run_sync"):
            return _on_loop(partial(_sqlalchemy_async, connection), timeout), ":v{}"
        if hasattr(connection, "in_transaction"):
            return partial(_sqlalchemy, connection), ":v{}"
    if hasattr(connection, "cursor") and "sqlite3" not in libraries:
        return partial(_dbapi, connection), "%s"
    raise InvalidInput(
        "connection= takes a PostgreSQL connection or session of psycopg, asyncpg, SQLAlchemy or Django,"
        f" not {type(connection).__module__}.{type(connection).__name__}"
    )


def _plain(value: Any, sql_type: str) -> Any:
    """Drivers take only a list for an array, and psycopg only one that doesn't mix integers with floats."""
    if sql_type == "float8[]":
        return list(map(float, value))
    return list(value) if sql_type.endswith("[]") else value


class Transaction:
    def __init__(self, database: Database, connection: object) -> None:
        self._database = database
        self._run, self._placeholder = _adapt(connection, database.timeout)

    def call(self, function: str, arguments: Mapping[str, Any], writes: bool = False) -> Rows:
        database = self._database
        if not database.migrated:
            database.call("clock", {})  # on a connection of Stoker's, so that a rollback can't undo the schema
        types = schema.parameter_types(function)
        sql = schema.call_sql(database.schema, function, tuple(arguments), self._placeholder)
        try:
            rows = self._run(sql, [_plain(value, types[name]) for name, value in arguments.items()])
        except InvalidInput:
            raise
        except TimeoutError:
            raise StoreUnavailable("the connection= did not answer in time; roll it back", in_doubt=writes) from None
        except Exception as error:
            raise self._translate(error, writes) from error
        return [tuple(bytes(cell) if isinstance(cell, memoryview) else cell for cell in row) for row in rows]

    def _translate(self, error: BaseException, writes: bool) -> StoreError:
        while not (sqlstate := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)) and error.__cause__:
            error = error.__cause__
        message = str(error).partition("\n")[0]
        if sqlstate == "3F000":
            return StoreError(f"connection= must be to the same database as the store, {self._database.label}")
        if not sqlstate and (isinstance(error, OSError) or type(error).__name__ == "OperationalError"):
            return StoreUnavailable(f"the connection= was lost: {message}", in_doubt=writes)
        if not sqlstate:
            return StoreError(f"the connection= can't be used: {message}")
        return statement_error("the connection=", sqlstate, message, writes)
