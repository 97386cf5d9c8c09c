"""The Redis store and the dispatch bell on servers that are full, badly set up, restarted or cut off."""

import time

import pytest

from stoker.model.errors import StoreError, StoreUnavailable
from stoker.model.stored import Change, Head, Write
from stoker.store import open_store
from stoker.store.contract import Conflict
from stoker.store.redis import health
from stoker.store.redis.bell import dispatch_bell
from tests.support.project import Project
from tests.support.proxy import FaultProxy
from tests.support.redis import RedisServer
from tests.support.stores import LANE, LONG_AGO, Backend, add, ids, listening, move, new_job, take
from tests.support.waiting import wait_until

HEAD = Head(LANE, 3, LONG_AGO, "a" * 24)


@pytest.fixture
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def proxy(server):
    with FaultProxy(server.port) as proxy:
        yield proxy


def messages(store, level):
    return " ".join(finding.message for finding in store.check() if finding.level == level)


def wait_for_hint(bell, hints):
    def heard():
        bell.ring([HEAD])
        return not hints.empty() and HEAD in hints.get()

    wait_until(heard, what="a hint")


def test_a_full_server_refuses_new_jobs_and_drains(server):
    store = open_store(server.url)
    add(store, 20)
    add(store, state="scheduled", due=LONG_AGO)
    server.client().config_set("maxmemory", 1)
    store.close()

    for count in (1, 2):
        with pytest.raises(StoreUnavailable, match="maxmemory") as caught:
            add(store, count)
        assert not caught.value.in_doubt
    assert store.promote(10) == 1
    store.commit(Change(writes=[Write("worker:w1", None, b"1")], version="v", signal=b"1\n"))
    store.commit(Change(jobs=[new_job()], handled=[store.signals(1)[0][0]]))
    jobs = take(store, 100)
    assert store.annotate([(jobs[0].id, None, [("step", b"1")])]) == []
    assert store.settle([move(job, "succeeded", purge_at=LONG_AGO) for job in jobs]) == []
    assert store.purge(100) == 22
    assert store.survey().heads == []


@pytest.mark.parametrize("policy", ["allkeys-lru", "volatile-ttl"])
def test_a_server_that_may_evict_is_refused(policy):
    with RedisServer("--maxmemory", "100mb", "--maxmemory-policy", policy) as server:
        store = open_store(server.url)
        with pytest.raises(StoreError, match="noeviction") as caught:
            add(store)
        assert not isinstance(caught.value, StoreUnavailable)
        assert policy in messages(store, "trouble")
        server.client().config_set("maxmemory", 0)
        assert add(store)


def test_an_old_server_is_refused():
    with pytest.raises(StoreError, match=r"Redis 6\.2\.14 is too old"):
        health.vet("redis://host", [b"# Server\r\nredis_version:6.2.14\r\n", None])


def test_check_warns_of_a_server_that_does_not_persist(server):
    store = open_store(server.url)
    assert {finding.level for finding in store.check()} == {"ok"}
    server.client().config_set("appendonly", "no")
    assert "does not persist" in messages(store, "warning")


def test_passwords():
    with RedisServer("--requirepass", "r!ght@", "--user", "app", "on", ">own", "~stoker:*", "+@all") as server:
        for login in (":r!ght%40@", "app:own@"):
            assert add(open_store(f"redis://{login}127.0.0.1:{server.port}"))
        for login in ("", ":secret@", "app:secret@"):
            store = open_store(f"redis://{login}127.0.0.1:{server.port}")
            for call in (store.counts, store.check):
                with pytest.raises(StoreError, match="password") as caught:
                    call()
                assert not isinstance(caught.value, StoreUnavailable)
                assert "secret" not in str(caught.value)


def test_a_restart_keeps_jobs_their_holders_and_their_places(server):
    store = open_store(server.url)
    added = add(store, 4)
    returned, running = take(store, 2)
    store.settle([move(returned, "ready")])
    server.stop()
    server.start()
    assert store.held("w1") == {running.id: running.token}
    assert ids(take(store, 5)) == [added[0], *added[2:]]
    assert store.settle([move(running, "succeeded")]) == []


def test_a_server_that_is_down_leaves_no_doubt(server):
    store = open_store(server.url)
    add(store)
    server.stop()
    with pytest.raises(StoreUnavailable, match="can't reach") as caught:
        add(store)
    assert not caught.value.in_doubt
    store.ring()


def test_work_goes_on_after_a_flush(server):
    store = open_store(server.url)
    add(store, 2)
    (lost,) = take(store)
    server.client().flushall()
    assert store.settle([move(lost, "succeeded")]) == [lost.id]
    assert take(store) == []
    added = add(store)
    assert ids(take(store, 5)) == added


def test_a_dropped_reply_is_in_doubt_and_is_not_repeated(server, proxy):
    store = open_store(proxy.route(server.url))
    store.migrate()
    change = Change(jobs=[new_job()])
    proxy.drop_replies(1)
    with pytest.raises(StoreUnavailable) as caught:
        store.commit(change)
    assert caught.value.in_doubt
    with pytest.raises(Conflict):
        store.commit(change)
    assert store.counts() == {(LANE, "ready"): 1}


def test_a_black_hole_gives_errors_until_it_heals(server, proxy):
    store = open_store(proxy.route(server.url), timeout=1)
    add(store)
    proxy.black_hole()
    for in_doubt in (True, False):
        with pytest.raises(StoreUnavailable, match="did not answer within 1 s") as caught:
            add(store)
        assert caught.value.in_doubt is in_doubt
    proxy.heal()
    assert store.counts() == {(LANE, "ready"): 1}


def test_latency_leaves_the_clock_late_and_never_early(server, proxy):
    proxy.delay(0.2)
    store = open_store(proxy.route(server.url))
    before = time.time()
    assert store.now() >= before + 0.2
    assert add(store)


def test_the_bell_outlasts_a_flush_a_restart_and_a_black_hole(server, proxy):
    bell = dispatch_bell(server.url, "default")
    with listening(dispatch_bell(proxy.route(server.url), "default")) as hints:
        # An id from the future stands for a server whose clock is later set back.
        server.client().xadd("stoker:{default}:bell", {"heads": b"\x90"}, id="9000000000000-0")
        assert hints.get(timeout=30) == []
        server.client().flushall()
        wait_for_hint(bell, hints)

        server.stop()
        server.start()
        wait_until(lambda: hints.get(timeout=30) == [])
        wait_for_hint(bell, hints)

        proxy.black_hole()
        clients = server.client()
        wait_until(lambda: len(clients.client_list()) > 3, what="the listener to connect again")
        proxy.heal()
        wait_until(lambda: hints.get(timeout=30) == [])
        wait_for_hint(bell, hints)


def test_the_bell_leaves_a_silent_server_alone(server, proxy):
    bell = dispatch_bell(proxy.route(server.url), "default")
    client = server.client()
    before = client.info()["total_connections_received"]
    proxy.black_hole()
    for _ in range(100):
        bell.ring()
    assert client.info()["total_connections_received"] - before <= 2


def test_the_bell_joins_hints_for_one_lane(server):
    bell = dispatch_bell(server.url, "default")
    client = server.client()
    wait_until(lambda: bell.ring() or client.exists("stoker:{default}:bell"))
    start = time.monotonic()
    for _ in range(2000):
        bell.ring([HEAD])
    assert client.xinfo_stream("stoker:{default}:bell")["entries-added"] <= 3 + (time.monotonic() - start) * 100


def test_a_server_with_too_many_clients_is_not_taken_for_a_wrong_password():
    with RedisServer("--requirepass", "right") as server, server.client(password="right") as client:
        client.config_set("maxclients", 1)
        store = open_store(f"redis://:right@127.0.0.1:{server.port}")
        with pytest.raises(StoreUnavailable) as caught:
            add(store)
        assert not caught.value.in_doubt
        client.config_set("maxclients", 100)
        assert add(store)


@pytest.mark.stores("postgres")
@pytest.mark.parametrize("fault", ["password", "can't reach"])
def test_broken_dispatch_is_logged_once_and_found_by_check(backend, caplog, fault):
    with RedisServer("--requirepass", "right") as server:
        assert "dispatch" in messages(backend.open(dispatch=f"redis://:right@127.0.0.1:{server.port}"), "ok")
        if fault != "password":
            server.stop()
        store = backend.open(dispatch=f"redis://:secret@127.0.0.1:{server.port}")
        for _ in range(3):
            store._bell._quiet_until = 0
            store.ring()
        assert add(store) == ids(take(store))
        [logged] = [message for message in caplog.messages if "dispatch is down" in message]
        assert fault in messages(store, "warning")
        assert "secret" not in logged + messages(store, "warning")


def test_a_listener_reports_an_outage_and_its_end(server, caplog):
    caplog.set_level("INFO", "stoker")
    with listening(dispatch_bell(server.url, "default")):
        server.stop()
        wait_until(lambda: "dispatch is down" in caplog.text)
        server.start()
        wait_until(lambda: "works again" in caplog.text)


@pytest.mark.parametrize("loss", ["flush", "empty restart"])
def test_a_worker_carries_on_after_redis_loses_everything(loss, tmp_path):
    with RedisServer("--appendonly", "no") as server, Project(Backend("redis", server.url), tmp_path) as project:
        tasks = project.write("""
            @app.task
            def work(wait):
                mark()
                if wait:
                    hold()
        """)
        worker = project.worker()
        tasks.work.enqueue(True)
        project.wait_for_marks()
        if loss == "flush":
            server.client().flushall()
        else:
            server.stop()
            server.start()
        project.release()
        project.wait_for(tasks.work.enqueue(False), "succeeded")
        wait_until(lambda: project.app.store.scan("worker:"), what="the worker to register again")
        assert len(project.marks()) == 2
        assert worker.stop() == 0
