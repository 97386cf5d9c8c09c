"""Writes inside a caller's own transaction, through each library."""

import asyncio
import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import asyncpg
import psycopg
import pytest
import sqlalchemy
from psycopg.rows import dict_row
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from stoker.model.errors import InvalidInput, QueueFull, StoreError, StoreUnavailable
from stoker.model.stored import Change, Write
from stoker.store.contract import Conflict
from tests.support.proxy import FaultProxy
from tests.support.stores import LANE, add, fork, ids, move, new_job, stored

pytestmark = pytest.mark.stores("postgres")


def exercise(store, view):
    """Uses all that a view offers. Returns a check of whether it was kept."""
    old = stored(store, state="waiting", hold="line")
    jobs = [new_job(payload=b'["%s :v1 $1 \\\\ \'"]'), new_job(due=5), new_job(due=6.5)]
    view.commit(Change(jobs=jobs[:1], writes=[Write("key:a", "", b"1")], version="v1"))
    view.commit(
        Change(
            jobs=jobs[1:],
            moves=[move(old, "cancelled", notes=[("why", b"1")])],
            writes=[Write("key:b", None, None)],
            version="v2",
            signal=b"1\n",
            caps={"default": 3},
        )
    )
    for change in (Change(jobs=jobs[:1]), Change(jobs=[new_job(), jobs[0]]), Change(moves=[move(old, None)])):
        with pytest.raises(Conflict):
            view.commit(change)
    with pytest.raises(QueueFull):
        view.commit(Change(jobs=[new_job()], caps={"default": 3}))
    assert [view.mark(old.id, "once:x"), view.mark(old.id, "once:x")] == [True, False]
    assert [job.payload for job in view.get(ids(jobs))] == [job.payload for job in jobs]
    assert view.read(["key:a", "key:b"])["key:a"].data == b"1"
    assert view.get([]) == store.get(ids(jobs)) == []

    def check(kept):
        assert ids(store.get(ids(jobs))) == (ids(jobs) if kept else [])
        assert store.counts() == ({(LANE, "ready"): 3, (LANE, "cancelled"): 1} if kept else {(LANE, "waiting"): 1})
        assert bool(store.read(["key:a"])) == bool(store.notes([old.id], ["once:"])) == bool(store.signals(1)) == kept

    return check


@contextlib.contextmanager
def sync_connection(kind, url):
    if kind == "psycopg":
        with psycopg.connect(url, row_factory=dict_row, cursor_factory=psycopg.RawCursor) as connection:
            yield connection
        return
    engine = sqlalchemy.create_engine(url.replace("://", "+psycopg://"), poolclass=sqlalchemy.NullPool)
    make = {
        "session": lambda: Session(engine),
        "scoped": lambda: scoped_session(sessionmaker(engine)),
        "connection": engine.connect,
        "dbapi": engine.raw_connection,
    }
    with contextlib.closing(make[kind]()) as connection:
        yield connection


@pytest.mark.parametrize("keep", [True, False])
@pytest.mark.parametrize("kind", ["psycopg", "session", "scoped", "connection", "dbapi"])
def test_the_caller_decides(store, backend, kind, keep):
    with sync_connection(kind, backend.url) as connection:
        check = exercise(store, store.joined(connection))
        (connection.commit if keep else connection.rollback)()
        check(keep)


@contextlib.asynccontextmanager
async def async_connection(kind, url):
    """Yields the connection, and whatever commits it."""
    if kind == "psycopg":
        async with await psycopg.AsyncConnection.connect(url, row_factory=dict_row) as connection:
            yield connection, connection
    elif kind == "asyncpg":
        async with asyncpg.create_pool(url, min_size=1) as pool, pool.acquire() as connection:
            transaction = connection.transaction()
            await transaction.start()
            yield connection, transaction
    else:
        wrapper, driver = kind.split("+")
        engine = create_async_engine(url.replace("://", f"+{driver}://"), poolclass=sqlalchemy.NullPool)
        async with AsyncSession(engine) if wrapper == "session" else engine.connect() as connection:
            yield connection, connection


@pytest.mark.parametrize("keep", [True, False])
@pytest.mark.parametrize("kind", ["psycopg", "asyncpg", "session+asyncpg", "session+psycopg", "connection+asyncpg"])
def test_an_async_caller_decides(store, backend, kind, keep):
    async def main():
        async with async_connection(kind, backend.url) as (connection, transaction):
            view = store.joined(connection)
            with pytest.raises(InvalidInput, match="awaited"):
                view.read(["key:a"])
            check = await asyncio.to_thread(exercise, store, view)
            await (transaction.commit if keep else transaction.rollback)()
            check(keep)

    asyncio.run(main())


def test_django_decides(store, postgres_server):
    def work():  # in a child, because Django's settings are global
        from django.conf import settings
        from django.db.utils import ConnectionHandler

        if not settings.configured:
            settings.configure()
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "USER": "postgres"}
        connections = ConnectionHandler({"default": {**database, "HOST": "127.0.0.1", "PORT": postgres_server.port}})
        connection = connections["default"]
        connection.set_autocommit(False)
        check = exercise(store, store.joined(connection))
        check(False)
        connection.commit()
        check(True)

    fork(work)()


def test_a_rollback_of_the_first_use_keeps_the_schema(store, backend):
    with psycopg.connect(backend.url) as connection:
        add(store.joined(connection))
        connection.rollback()
    assert len(store.get(add(store))) == 1


def test_the_callers_settings_are_left_alone(store, backend):
    with psycopg.connect(backend.url) as connection:
        before = set(connection.execute("SHOW ALL"))
        add(store.joined(connection), 2)
        assert set(connection.execute("SHOW ALL")) >= before


def test_an_open_transaction_holds_up_nobody_else(store, backend):
    with psycopg.connect(backend.url) as connection:
        add(store.joined(connection), 2)
        add(store, 3)
        store.purge(10)
        assert store.counts() == {(LANE, "ready"): 3}
    assert store.counts() == {(LANE, "ready"): 5}


def test_one_of_two_transactions_gets_the_mark(store, backend):
    [job_id] = add(store)

    def mark(_):
        with psycopg.connect(backend.url) as connection:
            return store.joined(connection).mark(job_id, "once:x")

    with ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(mark, range(4))) == [False, False, False, True]


def test_a_wrong_connection_is_named(store, backend):
    with contextlib.closing(sqlite3.connect(":memory:")) as lite:
        for wrong in (lite, "postgresql://", sqlalchemy.create_engine("sqlite://")):
            with pytest.raises(InvalidInput, match="takes a PostgreSQL connection"):
                store.joined(wrong)
    with psycopg.connect(backend.url, dbname="template1") as other, pytest.raises(StoreError, match="same database"):
        add(store.joined(other))
    with pytest.raises(StoreError, match="closed"):
        add(store.joined(other))


def test_a_connection_that_drops_is_the_stores_trouble_and_not_the_jobs(store, backend):
    with FaultProxy(urlsplit(backend.url).port) as proxy:
        connection = psycopg.connect(proxy.route(backend.url))
        proxy.cut()
        with contextlib.closing(connection), pytest.raises(StoreUnavailable, match="was lost"):
            store.joined(connection).mark("a" * 24, "once:charge")
