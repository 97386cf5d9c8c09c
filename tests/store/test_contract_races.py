"""The store contract under many threads and processes."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from stoker.model.errors import QueueFull
from stoker.model.ids import new_token
from stoker.model.stored import Change, Write
from stoker.store.contract import Conflict
from tests.support.stores import LANE, LONG_AGO, add, fork, ids, move, new_job, take

pytestmark = [
    pytest.mark.stores("sqlite", "postgres", "redis"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning"),
]


@pytest.fixture
def store(backend):
    return backend.open(timeout=60)


def in_threads(work, count=4):
    barrier = threading.Barrier(count)

    def run(place):
        barrier.wait()
        return work(place)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def in_processes(work, count=3):
    for join in [
        fork(lambda place=place: in_threads(lambda inner: work(place * 2 + inner), 2)) for place in range(count)
    ]:
        join()


def wins(store, change):
    try:
        store.commit(change)
    except (Conflict, QueueFull):
        return False
    return True


racers = pytest.mark.parametrize("race", [in_threads, in_processes])


@racers
def test_racers_can_all_be_the_first_to_use_a_store(backend, race):
    race(lambda _: add(backend.open(timeout=60)), 4)
    assert backend.open().counts() == {(LANE, "ready"): 4 if race is in_threads else 8}


@racers
def test_each_job_is_claimed_once(store, race):
    made = add(store, 100)

    def work(place):
        for _ in range(5):
            add(store, 4, priority=1)
        for priority in (0, 1):
            while jobs := take(store, 7, priority=priority, worker=f"w{place}"):
                assert store.settle([move(job, "succeeded", signal=f'"{job.id}"\n'.encode()) for job in jobs]) == []

    race(work, 3)
    total = 100 + 20 * (3 if race is in_threads else 6)
    finished = b"".join(data for _, data in store.signals(1000)).decode().replace('"', "").split()
    assert len(finished) == len(set(finished)) == total
    assert set(made) <= set(finished)
    assert store.counts() == {(LANE, "succeeded"): total}


@racers
def test_no_update_of_a_record_is_lost(store, race):
    store.commit(Change(writes=[Write("n:a", "", b"0"), Write("n:b", "", b"0")], version="v0"))

    def work(place):
        for _ in range(8):
            while True:
                # Racers name the records in opposite orders, which must not deadlock.
                records = sorted(store.read(["n:a", "n:b"]).values(), key=lambda r: r.name, reverse=bool(place % 2))
                writes = [Write(r.name, r.version, b"%d" % (int(r.data) + 1)) for r in records]
                if wins(store, Change(jobs=[new_job()], writes=writes, version=new_token())):
                    break

    race(work, 3)
    total = 8 * (3 if race is in_threads else 6)
    assert [int(record.data) for record in store.scan("n:")] == [total, total]
    assert store.counts() == {(LANE, "ready"): total}


@pytest.mark.parametrize("guard", ["id", "absent", "fence", "signal"])
def test_one_racer_passes_a_guard(store, guard):
    def contested(turn):
        if guard == "id":
            return Change(jobs=[new_job()])
        if guard == "absent":
            return Change(writes=[Write(f"key:{turn}", "", b"1")], version="v1")
        if guard == "fence":
            return Change(moves=[move(job, "cancelled") for job in store.get(add(store, 3))])
        store.commit(Change(signal=b"1\n"))
        return Change(handled=[store.signals(1)[0][0]])

    for turn in range(5):
        change = contested(turn)
        assert sum(in_threads(lambda _, change=change: wins(store, change))) == 1


def test_racers_never_pass_a_cap(store):
    def work(_):
        return sum(wins(store, Change(jobs=[new_job()], caps={"default": 15})) for _ in range(10))

    assert sum(in_threads(work)) == 15
    assert store.counts() == {(LANE, "ready"): 15}


def test_a_job_is_either_cancelled_or_claimed(store):
    jobs = store.get(add(store, 60))

    def work(place):
        if place % 2:
            return [job.id for job in jobs if not store.settle([move(job, "cancelled")])]
        return [job.id for _ in range(15) for job in take(store, 2)]

    outcomes = in_threads(work)
    assert sorted(job_id for outcome in outcomes for job_id in outcome) == ids(jobs)
    assert sum(store.counts().values()) == 60


def test_racers_promote_and_purge_each_job_once(store):
    def drain(step):
        return sum(in_threads(lambda _: sum(iter(lambda: step(7), 0))))

    add(store, 100, state="scheduled", due=LONG_AGO)
    assert drain(store.promote) == 100
    store.settle([move(job, "succeeded", purge_at=LONG_AGO) for job in take(store, 100)])
    assert drain(store.purge) == 100
    assert store.counts() == {}


@pytest.mark.stores("sqlite", "postgres", "redis", "dispatch")
def test_a_fork_beside_busy_threads_harms_neither_side(store):
    stop = threading.Event()

    def keep_writing():
        count = 0
        while not stop.is_set():
            count += len(store.get(add(store)))
        return count

    def child():
        assert len(store.get(add(store, 2))) == 2
        store.close()

    add(store)
    with ThreadPoolExecutor(2) as pool, contextlib.ExitStack() as stack:
        stack.callback(stop.set)
        writers = [pool.submit(keep_writing) for _ in range(2)]
        for _ in range(4):
            fork(child)()
    assert store.counts() == {(LANE, "ready"): 9 + sum(writer.result() for writer in writers)}
