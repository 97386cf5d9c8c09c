"""The backends that tests run on, and short ways to put jobs in a bare store."""

import contextlib
import os
import queue
import threading
import traceback
from dataclasses import dataclass, field

from stoker.model.ids import new_id, new_token
from stoker.model.stored import Change, Head, Move, NewJob, lane_of
from stoker.store import open_store

KINDS = ("sqlite", "postgres", "redis", "dispatch")
LANE = lane_of("default", "work")
LONG_AGO = 1_000_000_000.0
FAR_OFF = 4_000_000_000.0


@dataclass
class Backend:
    """One empty namespace. "dispatch" is PostgreSQL with Redis for its hints."""

    kind: str
    url: str
    dispatch: str | None = None
    namespace: str = field(default_factory=lambda: f"t{os.urandom(6).hex()}")
    opened: list = field(default_factory=list, repr=False)

    @property
    def env(self):
        return {"STOKER_URL": self.url, "STOKER_DISPATCH_URL": self.dispatch or "", "STOKER_NAMESPACE": self.namespace}

    def open(self, **options):
        store = open_store(self.url, **{"dispatch": self.dispatch, "namespace": self.namespace, **options})
        self.opened.append(store)
        return store

    def close(self):
        while self.opened:
            self.opened.pop().close()


def new_job(lane=LANE, priority=0, payload=b"[1]", **fields):
    return NewJob(new_id(), lane, priority, payload, **fields)


def add(store, count=1, **fields):
    """Commit like jobs, and return their ids."""
    jobs = [new_job(**fields) for _ in range(count)]
    store.commit(Change(jobs=jobs))
    return [job.id for job in jobs]


def stored(store, **fields):
    """Commit one job, and return it as the store has it."""
    return store.get(add(store, **fields))[0]


def take(store, count=1, lane=LANE, priority=0, worker="w1"):
    return store.claim(worker, new_token(), [(Head(lane, priority, 0.0), count)])


def move(job, state, **fields):
    return Move(job, state, **{"token": new_token(), "due": job.due, **fields})


def ids(jobs):
    return [job.id for job in jobs]


@contextlib.contextmanager
def listening(store):
    """Yields a queue of hints, once the listener has said that it is connected."""
    hints, stop = queue.Queue(), threading.Event()
    thread = threading.Thread(target=store.listen, args=(hints.put, stop), daemon=True)
    thread.start()
    try:
        assert hints.get(timeout=30) == []
        yield hints
    finally:
        stop.set()
        thread.join(30)
    assert not thread.is_alive()


def fork(work):
    """Run `work` in a forked child. Returns a function that waits for it, and asserts that it raised nothing."""
    pid = os.fork()
    if pid == 0:
        try:
            work()
            os._exit(0)
        except BaseException:
            os.write(2, traceback.format_exc().encode())
        finally:
            os._exit(1)

    def join():
        assert os.waitpid(pid, 0)[1] == 0

    return join
