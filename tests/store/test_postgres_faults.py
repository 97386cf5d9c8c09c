"""Restarts, bad networks, locks and PgBouncer."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from stoker.model.errors import StoreUnavailable
from stoker.model.stored import Change, Write
from stoker.store.contract import Conflict
from stoker.store.postgres.database import POOL_SIZE
from tests.support.postgres import PgBouncer, PostgresServer
from tests.support.proxy import FaultProxy
from tests.support.stores import LANE, add, ids, listening, move, new_job, take
from tests.support.waiting import wait_until

pytestmark = pytest.mark.stores("postgres")


@pytest.fixture
def proxy(backend, postgres_server):
    backend.open().migrate()
    with FaultProxy(postgres_server.port) as proxy:
        backend.url = proxy.route(backend.url)
        yield proxy


def write(name):
    return Change(writes=[Write(name, None, b"1")], version="v")


def answers(store):
    """A short timeout may run out on a busy machine."""
    with contextlib.suppress(StoreUnavailable):
        return store.survey()


def test_a_restart_leaves_no_doubt(backend):
    with PostgresServer() as server:
        backend.url = server.url
        store = backend.open()
        before = add(store)
        with listening(store) as hints:
            server.stop()
            with pytest.raises(StoreUnavailable) as caught:
                add(store)
            assert not caught.value.in_doubt
            store.ring()
            server.start()
            assert hints.get(timeout=30) == []
        before += add(store)
        server.stop(crash=True)
        server.start()
        assert before + add(store) == ids(take(store, 5))


def test_a_read_only_server_may_pass(backend):
    backend.open().migrate()
    backend.url += "?options=-cdefault_transaction_read_only%3Don"
    with pytest.raises(StoreUnavailable, match="read-only") as caught:
        add(backend.open())
    assert not caught.value.in_doubt


def test_a_dropped_reply_is_in_doubt_and_not_repeated(backend, proxy):
    store = backend.open()
    change = Change(jobs=[new_job()])
    proxy.drop_replies(containing=change.jobs[0].id.encode())
    with pytest.raises(StoreUnavailable) as caught:
        store.commit(change)
    assert caught.value.in_doubt
    with pytest.raises(Conflict):
        store.commit(change)
    assert store.counts() == {(LANE, "ready"): 1}


def test_a_black_hole_ends_every_call(backend, proxy):
    store = backend.open(timeout=1.0)
    wait_until(lambda: answers(store))
    proxy.black_hole()
    for in_doubt in (True, False):  # on an open connection, then while connecting
        with pytest.raises(StoreUnavailable, match="in time") as caught:
            add(store)
        assert caught.value.in_doubt == in_doubt
    proxy.heal()
    assert wait_until(lambda: answers(store)).heads == []


def test_a_listener_stops_inside_a_black_hole(backend, proxy):
    proxy.black_hole()
    stop = threading.Event()
    threading.Timer(0.2, stop.set).start()
    hints = []
    backend.open(timeout=3600).listen(hints.append, stop)
    assert hints == []


def test_a_slow_link_can_be_opened(backend, proxy):
    proxy.delay(0.4)
    store = backend.open(timeout=1.0)
    assert wait_until(lambda: answers(store)).heads == []


@pytest.mark.parametrize("pooled", [False, True])
def test_a_wait_for_a_lock_ends_on_the_server_too(backend, store, postgres_server, pooled):
    with psycopg.connect(backend.url) as connection, PgBouncer(postgres_server) as bouncer:
        store.joined(connection).commit(write("key:a"))
        if pooled:
            backend.url = bouncer.url
        with pytest.raises(StoreUnavailable):
            backend.open(timeout=0.7).commit(write("key:a"))
        waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
        wait_until(lambda: postgres_server.sql(waiting) == [(0,)])


def test_a_deadlock_is_tried_again(backend, store, postgres_server):
    with psycopg.connect(backend.url) as connection, ThreadPoolExecutor(1) as thread:
        connection.execute("SET deadlock_timeout = '1h'")  # so that the other side is the one undone
        view = store.joined(connection)
        view.commit(write("key:b"))
        both = Change(writes=write("key:a").writes + write("key:b").writes, version="last")
        future = thread.submit(store.commit, both)
        wait_until(lambda: postgres_server.sql("SELECT pid FROM pg_locks WHERE NOT granted"))
        view.commit(write("key:a"))
        connection.commit()
        future.result()
    assert [record.version for record in store.scan("key:")] == ["last", "last"]


def test_many_threads_share_a_few_connections(backend, postgres_server):
    backend.url += f"?application_name={backend.namespace}"
    store = backend.open(timeout=60)
    sessions = f"SELECT pid FROM pg_stat_activity WHERE application_name = '{backend.namespace}'"
    with ThreadPoolExecutor(40) as threads:
        list(threads.map(lambda _: add(store), range(200)))
    assert 0 < len(postgres_server.sql(sessions)) <= POOL_SIZE
    store.close()
    wait_until(lambda: not postgres_server.sql(sessions))
    assert store.counts() == {(LANE, "ready"): 200}


def test_pgbouncer_with_two_server_connections(backend, postgres_server):
    with PgBouncer(postgres_server) as bouncer:
        backend.url = bouncer.url
        store = backend.open(timeout=60)

        def work(_):
            add(store, 2)
            jobs = take(store, 2)
            assert store.settle([move(job, "succeeded") for job in jobs]) == []
            return ids(jobs)

        with ThreadPoolExecutor(6) as threads:
            taken = [job_id for batch in threads.map(work, range(30)) for job_id in batch] + ids(take(store, 60))
        assert len(set(taken)) == len(taken) == 60
        with listening(store) as hints:
            add(store)
            assert hints.get(timeout=30) == []
        assert any("pooler" in finding.message for finding in store.check())
        assert bouncer.sql("SELECT current_setting('lock_timeout'), count(*) FROM pg_listening_channels()") == [
            ("0", 0)
        ]
        bouncer.stop()
        bouncer.start()
        assert len(store.get(add(store))) == 1


def test_the_clock_follows_the_server(store, postgres_server, monkeypatch):
    store.now()
    monotonic = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() - 300)  # as after a suspend
    [job] = store.get(add(store))
    assert job.created <= store.now() < job.created + 60
