"""What is particular to the Redis store on one healthy server."""

import pytest

from stoker.model.errors import InvalidInput, StoreError
from stoker.model.stored import Change, Write
from stoker.store import open_store
from stoker.store.redis.codec import INLINE
from stoker.store.redis.url import parse
from tests.support.stores import FAR_OFF, LANE, LONG_AGO, add, ids, move, new_job, take

pytestmark = pytest.mark.stores("redis")


@pytest.fixture
def client(redis_server):
    with redis_server.client(decode_responses=True) as client:
        yield client


@pytest.fixture
def prefix(backend):
    return f"stoker:{{{backend.namespace}}}:"


def test_an_entry_is_pending_until_its_job_is_settled(store, client, prefix):
    stream = f"{prefix}stream:{LANE}\t0"
    add(store, 3)
    first, second = take(store, 2, worker="w1")
    assert client.xpending(stream, "workers")["consumers"] == [{"name": "w1", "pending": 2}]

    stale = store.get([second.id])[0]
    stale.token = "stale"
    assert store.settle([move(first, "succeeded"), move(stale, "succeeded")]) == [second.id]
    assert client.xpending(stream, "workers")["pending"] == 1
    assert client.xlen(stream) == 2


def test_purge_deletes_consumers_with_nothing_pending(store, client, prefix):
    add(store, 3)
    done, running = take(store, worker="gone") + take(store, worker="here")
    store.settle([move(done, "succeeded")])
    store.purge(10)
    assert [each["name"] for each in client.xinfo_consumers(f"{prefix}stream:{LANE}\t0", "workers")] == ["here"]
    assert store.held("here") == {running.id: running.token}


def test_nothing_is_left_after_a_purge(store, client, prefix):
    large = b"1" * (INLINE + 1)
    jobs = [
        new_job(payload=large, member="m1"),
        new_job(),
        new_job(),
        new_job(priority=5),
        new_job(state="scheduled", due=LONG_AGO),
        new_job(state="scheduled", due=FAR_OFF),
        new_job(lane="other\ttask", state="waiting", hold="line", member="m2"),
    ]
    store.commit(Change(jobs=jobs, writes=[Write("key:a", "", b"1", FAR_OFF)], version="v", signal=b"1\n"))
    store.promote(10)
    store.annotate([(job.id, None, [("note", b"1")]) for job in jobs])
    returned, dead = take(store, 2)
    store.settle([move(returned, "ready"), move(dead, "dead", result=large)])

    deleted, *rest = store.get(ids(jobs))
    store.settle([move(deleted, None), *(move(job, "cancelled", result=large, purge_at=LONG_AGO) for job in rest)])
    store.commit(Change(writes=[Write("key:a", "v", None)], handled=[each for each, _ in store.signals(10)]))
    assert store.purge(100) == len(rest)
    assert set(client.keys(f"{prefix}*")) == {f"{prefix}version", f"{prefix}bell"}


def test_the_bell_stays_short(store, client, prefix):
    for _ in range(500):
        store.ring()
    assert client.xlen(f"{prefix}bell") <= 200


def test_batches_pass_the_size_of_luas_stack(store):
    jobs = [new_job(member=f"m{number}") for number in range(9000)]
    writes = [Write(f"key:{job.id}", "", b"1", FAR_OFF) for job in jobs]
    store.commit(Change(jobs=[*jobs, new_job()], writes=writes, version="v"))
    running = take(store, 9000)
    assert ids(running) == ids(jobs)
    assert len(store.held("w1")) == len(store.read([write.name for write in writes])) == 9000
    assert store.settle([move(job, "succeeded", purge_at=LONG_AGO) for job in running]) == []
    assert store.purge(10_000) == 9000
    assert store.counts() == {(LANE, "ready"): 1}


@pytest.mark.parametrize("size", [0, INLINE, INLINE + 1, 1_000_000])
def test_bodies_of_any_size_come_back_whole(store, size):
    body = (bytes(range(256)) * 4000)[:size]
    add(store, payload=body)
    add(store)
    job, small = take(store, 2)
    assert (job.payload, small.payload) == (body, b"[1]")
    store.settle([move(job, "dead", result=body)])
    _, dead = store.get([small.id, "0" * 24, job.id])
    assert (dead.payload, dead.result) == (body, body)
    store.settle([move(dead, "ready")])
    assert store.get([job.id])[0].result == b""


def test_flushed_scripts_are_sent_again(store, client):
    first = add(store)
    client.script_flush()
    second = add(store)
    assert ids(take(store, 5)) == first + second


def test_a_newer_layout_is_refused(backend, client, prefix):
    client.hset(f"{prefix}version", "layout", 2)
    with pytest.raises(StoreError, match="newer release"):
        add(backend.open())
    assert client.hget(f"{prefix}version", "layout") == "2"


def test_databases_are_apart(backend, redis_server):
    third = open_store(f"valkey://127.0.0.1:{redis_server.port}/3", namespace=backend.namespace)
    add(third)
    assert (third.counts(), backend.open().counts()) == ({(LANE, "ready"): 1}, {})


def test_a_missing_database_is_refused(backend, client, prefix):
    with pytest.raises(StoreError, match="out of range"):
        add(open_store(f"{backend.url}/99", namespace=backend.namespace))
    assert client.keys(f"{prefix}*") == []


def test_urls_are_read():
    target = parse("valkeys+sentinel://me:p@ss/w%3Ard@a,[::1]:7/main/2?sentinel_password=s+1")
    assert (target.addresses, target.service, target.database) == ([("a", 26379), ("::1", 7)], "main", 2)
    assert (target.login, target.sentinel_login) == (("me", "p@ss/w:rd"), ("s+1",))
    assert target.tls == {"ssl_cert_reqs": "required", "ssl_check_hostname": True}
    assert "p@ss" not in repr(target)
    assert parse("redis://").addresses == [("localhost", 6379)]


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("redis://:secret@host:port", "host:port"),
        ("redis://:secret@host:70000", "65535"),
        ("redis://:secret@a,b", "several servers"),
        ("redis://:secret@host/jobs", "must be a number"),
        ("redis://:secret@host?ssl_ca_certs=a", "options may be"),
        ("rediss://:secret@host?ssl_cert_reqs=maybe", "required or none"),
        ("rediss://:secret@host?ssl_keyfile=a", "needs ssl_certfile"),
        ("redis+sentinel://:secret@host", "name the service"),
        ("redis+cluster://:secret@host/1", "only database 0"),
    ],
)
def test_a_bad_url_is_explained(url, reason):
    with pytest.raises(InvalidInput, match=reason) as caught:
        open_store(url)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_batches_settled_in_any_order_leave_exactly_the_live_entries(store, client, prefix, order):
    made = add(store, 460)
    batches = [take(store, 150) for _ in range(3)]
    store.settle([move(batches[1].pop(70), "ready")])
    for index in order:
        assert store.settle([move(job, "succeeded") for job in batches[index]]) == []
        settled = set(ids(batches[index]))
        made = [each for each in made if each not in settled]
        assert [entry["id"] for _, entry in client.xrange(f"{prefix}stream:{LANE}\t0")] == made
    assert ids(take(store, 99)) == made


def test_an_operators_own_consumer_group_disturbs_nothing(store, client, prefix):
    made = add(store, 30)
    client.xgroup_create(f"{prefix}stream:{LANE}\t0", "audit", "$")
    store.settle([move(job, "succeeded") for job in take(store, 10)])
    store.settle([move(store.get(made[10:11])[0], "cancelled")])
    assert len(store.survey().heads) == 1
    assert ids(take(store, 99)) == made[11:]
