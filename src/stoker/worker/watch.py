"""What a worker tells the fleet about itself and its jobs, and its turns at sending alerts."""

import contextlib
import logging
import random
import threading
import time
from typing import TYPE_CHECKING

from stoker.engine.alerts import PERIOD, Watcher
from stoker.model.alerts import Report
from stoker.model.errors import StoreError
from stoker.model.values import printable
from stoker.policy import leases
from stoker.store.contract import Conflict
from stoker.worker.meter import Meter
from stoker.worker.patrol import BLOCKED_AFTER, Blockage
from stoker.worker.silence import Silences, stack_of

if TYPE_CHECKING:
    from stoker.worker.supervisor import Supervisor

log = logging.getLogger("stoker")

TICK = 0.5
FLUSH_PERIOD = 2.0
MAX_FLUSH_PERIOD = 30.0
FLUSH_SHARE = 0.005  # of a core
CLOSE_TIME = 0.5
UNKNOWN_TASK = "(unknown)"


class Watch:
    def __init__(self, supervisor: "Supervisor") -> None:
        self._crew, self._lease, self._duties = supervisor.crew, supervisor.lease, supervisor.duties
        self._watcher = Watcher(supervisor.catalog)
        self._meter = Meter(supervisor.store, self._lease.info.id)
        self._silences = Silences(supervisor.store, self._crew, self._lease.info.id)
        self._turn = threading.Lock()
        self._closed = False
        self._hurried: dict[tuple[str, str], float] = {}  # when each kind and task last brought a look forward
        self._urgent = False
        self._taking_news = False
        self._next_flush = self._backoff = 0.0
        supervisor.outbox.on_settled.append(self._meter.count)
        supervisor.patrol.on_blocked.append(self._note_blockage)
        if supervisor.settings.health_port is not None:
            self._answer_probes(supervisor.settings.health_port)
        if poster := self._watcher.poster:
            self._duties.start("post", lambda: poster.keep(self._duties.over))
        self._duties.repeat("watch", self._step)

    @property
    def busy(self) -> bool:
        """An alert may be on its way out. Each stage is set before the one ahead of it is cleared."""
        return self._meter.has_news or self._taking_news or self._urgent or self._watcher.busy

    def _answer_probes(self, port: int) -> None:
        from stoker.worker.health import HealthServer  # http.server is a few megabytes

        server = HealthServer(port, self._unready)
        self._duties.start("health", lambda: server.serve_forever(3600))
        log.info("answering /healthz and /readyz on port %d", server.server_address[1])

    def _unready(self) -> str:
        length = self._lease.info.lease
        if self._crew.draining:
            return "shutting down"
        if self._duties.trouble or length - self._lease.left() > leases.late_after(length):
            return "the store can't be used"
        return ""

    def _note_blockage(self, blockage: Blockage) -> None:
        run, now = blockage.run, time.monotonic() + self._crew.clock
        where = f"blocked a shared loop for over {BLOCKED_AFTER:g} s at {printable(blockage.line, 500)}"
        message = f"{run.rules.name} {where}, and gets its own process from now on" if run else f"a job {where}"
        task, jobs = (run.rules.name, [run.job.id]) if run else (UNKNOWN_TASK, [])
        self._meter.report(Report("blocked", task, now, now, 1, jobs, message, stack_of(run, blockage.stack)))

    def _step(self) -> None:
        time.sleep(TICK)
        with self._turn:
            if self._closed or self._lease.left() <= 0:  # unregistered, it would find its own jobs unserved
                return
            self._take_news()
            if self._silences.check():
                self._urgent = True
            if self._meter and (self._urgent or time.monotonic() >= self._next_flush) and not self._flush():
                return
            if self._urgent:
                self._watcher.hurry()
                self._urgent = False
            if not self._watcher.wait():
                self._watcher.step()

    def _take_news(self) -> None:
        self._taking_news, now = True, time.monotonic()
        for key in self._meter.take_news():
            if now >= self._hurried.get(key, 0):
                self._hurried[key], self._urgent = now + PERIOD, True
        self._taking_news = False

    def _flush(self) -> bool:
        """The more tasks it has, and the more workers contend for the totals, the less often it adds to them."""
        start = time.thread_time()
        try:
            self._meter.flush()
        except Conflict:
            self._backoff = min(MAX_FLUSH_PERIOD, 2 * self._backoff + TICK)
            self._next_flush = time.monotonic() + random.uniform(0, self._backoff)
            return False
        self._backoff /= 2
        rest = max(FLUSH_PERIOD, self._backoff, (time.thread_time() - start) / FLUSH_SHARE)
        self._next_flush = time.monotonic() + min(MAX_FLUSH_PERIOD, rest) * random.uniform(0.75, 1)
        return True

    def close(self) -> None:
        """Called once every job is settled, just before the worker gives up its lease."""
        deadline = time.monotonic() + CLOSE_TIME
        self._closed = True
        if not self._turn.acquire(timeout=CLOSE_TIME):
            return
        with contextlib.suppress(StoreError):
            while time.monotonic() < deadline + CLOSE_TIME:
                with contextlib.suppress(Conflict):
                    self._meter.flush(last=True)
                    break
                time.sleep(random.uniform(0, 0.02))
            if self.busy and time.monotonic() < deadline:
                self._watcher.hurry()
                self._watcher.step(least_gap=0)
        self._turn.release()
