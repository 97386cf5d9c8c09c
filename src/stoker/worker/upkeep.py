"""The work that any worker does for the whole fleet: running the engine, reaping, and purging."""

import math
import random
import threading
import time
from collections.abc import Callable, Mapping

from stoker.engine import advance, recovery
from stoker.engine.catalog import Catalog
from stoker.model.stored import Head
from stoker.store.contract import Conflict
from stoker.worker.crew import Crew
from stoker.worker.lease import Lease

PURGE_BATCH = 1000
PURGE_PERIOD = 2.0
MAX_YIELD = 0.1


class Engine:
    """Runs passes when signals are stored or records fall due.

    A worker that loses the race to commit a pass backs off, so under load one worker does everyone's.
    """

    def __init__(self, catalog: Catalog, crew: Crew) -> None:
        self._catalog, self._crew = catalog, crew
        self.turn = threading.Lock()  # admissions take it too, so that a worker doesn't race itself
        self.on_ready: Callable[[list[Head]], None] = lambda heads: None
        self._wake = threading.Event()
        self._signals = False
        self._dues: dict[str, float] = {}
        self._yield = 0.0

    def notice(self, signals: bool = True, dues: Mapping[str, float] | None = None) -> None:
        news = signals
        self._signals = self._signals or signals
        for kind, due in (dues or {}).items():
            if kind in advance.KINDS and 0 < due < self._dues.get(kind, math.inf):
                self._dues[kind], news = due, True
        if news:
            self._wake.set()

    def step(self) -> None:
        now, dues = time.monotonic() + self._crew.clock, self._dues.copy()
        kinds = [kind for kind, due in dues.items() if due <= now]
        if not (kinds or self._signals):
            self._wake.wait(min([60.0, *(due - now for due in dues.values())]))
            self._wake.clear()
            return
        self._signals = False
        for kind in kinds:
            del self._dues[kind]
        try:
            with self.turn:
                done = advance.advance(self._catalog, kinds)
        except Conflict:
            self._yield = min(MAX_YIELD, 2 * self._yield or 0.002)
            time.sleep(random.uniform(0, self._yield))
            self.notice(True, dict.fromkeys(kinds, now))
            return
        self._yield = 0.0
        self.notice(done.signals, done.dues)
        if done.heads:
            self.on_ready(done.heads)


class Chores:
    """Things to do now and then. A chore returns how soon to do it again, or None for its usual period."""

    def __init__(self, catalog: Catalog, lease: Lease) -> None:
        self._catalog, self._lease = catalog, lease
        self._wake = threading.Event()
        self._chores: dict[str, tuple[Callable[[], float | None], float]] = {}
        self._next: dict[str, float] = {}
        self._rested: dict[str, float] = {}
        self.add("purge", self._purge, PURGE_PERIOD)
        self.add("orphans", lambda: recovery.reap_orphans(catalog), lease.info.lease)
        self.add("worker", lambda: recovery.reap(catalog, lease.sees_dead))

    def add(self, name: str, chore: Callable[[], float | None], period: float = math.inf) -> None:
        """One named for a kind of record is also done when such a record falls due."""
        self._chores[name] = chore, period
        self._next[name] = time.monotonic() + period * random.uniform(0.5, 1)

    def notice(self, dues: Mapping[str, float], clock: float) -> None:
        for kind in dues.keys() & self._chores.keys():
            when = max(dues[kind] - clock, self._rested.get(kind, 0.0))
            if when < self._next[kind]:
                self._next[kind] = when
                self._wake.set()

    def step(self) -> None:
        name = min(self._next, key=self._next.__getitem__)
        wait = self._next[name] - time.monotonic()
        if wait > 0:
            self._wake.wait(min(wait, 60))
            self._wake.clear()
            return
        chore, period = self._chores[name]
        # A record may stay due, as a late worker's does, and each survey mustn't start the chore afresh.
        self._rested[name] = time.monotonic() + 0.2
        self._next[name] = time.monotonic() + period
        if (sooner := chore()) is not None:
            self._next[name] = min(self._next[name], time.monotonic() + sooner)

    def _purge(self) -> float | None:
        return 0.0 if self._catalog.store.purge(PURGE_BATCH) == PURGE_BATCH else None
