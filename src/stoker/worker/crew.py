"""All of a worker's pools, and which of them runs each lane."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Sequence

from msgspec import Struct

from stoker.model.alerts import ALERT_QUEUE
from stoker.model.details import Ending, Outcome, read_past
from stoker.model.errors import InvalidInput
from stoker.model.options import QueueRules, Role, TaskRules
from stoker.model.stored import split_lane
from stoker.policy.outcomes import has_expired
from stoker.worker.frames import Boot, Manifest
from stoker.worker.pool import Pool
from stoker.worker.process import Child, Pipes
from stoker.worker.runs import Diary, Run
from stoker.worker.settings import DEFAULT_CONCURRENCY, Settings, allowed_cpus

REST = "default"  # the role of the queues that no other names
STEP_ASIDE = 1.0

Ended = list[tuple[Run, Ending]]


class Route(Struct, gc=False):
    pool: Pool
    alone: Pool
    rules: TaskRules
    queue: QueueRules | None
    limited: bool


class Crew:
    """One lock covers the crew, its pools and their children. Nobody holds it across a call to the store."""

    def __init__(self, settings: Settings, manifest: Manifest, first: Child, pipes: Pipes) -> None:
        self.lock = threading.RLock()
        self.has_room = threading.Event()
        self.manifest, self.spare = manifest, [first]
        self.boot_time = time.monotonic() - first.born
        self.on_end: Callable[[Ended], None] = lambda ended: None
        self.active: dict[str, Run] = {}
        self.written: dict[str, Run] = {}  # those whose diaries have news
        self.pools: list[Pool] = []
        self.draining = False
        self.clock = 0.0  # the store's time less the monotonic time
        self.alarm, self._alarm_end = os.pipe()
        os.set_blocking(self._alarm_end, False)
        self._settings, self._pipes = settings, pipes
        self._boot = Boot(settings.app, settings.log_level, settings.log_format, location=manifest.location)
        self._routes: dict[str, Route | None] = {}
        self._isolated: set[str] = set()
        self._role_of = {queue: role.name for role in manifest.roles for queue in role.queues}
        roles = {REST: Role(REST, ())} | {role.name: role for role in manifest.roles}
        for name in settings.roles:
            if name not in roles:
                raise InvalidInput(f"the app has no role {name!r}; it has {', '.join(roles)}")
        self.roles = {name: self._staff(roles[name]) for name in settings.roles or roles}
        # Alert callbacks get past --queues, --role and busy children, since those may be the trouble.
        self._alerts = Pool(self, "alerts", "process", 1, 1)
        self.pools.append(self._alerts)

    def _staff(self, role: Role) -> dict[str, Pool]:
        processes = self._settings.processes or role.processes or allowed_cpus()
        slots = self._settings.concurrency or role.concurrency or DEFAULT_CONCURRENCY
        pools = {
            "process": Pool(self, role.name, "process", processes, 1),
            "loop": Pool(self, role.name, "loop", 1, slots),
            "thread": Pool(self, role.name, "thread", 1, slots),
            "alone": Pool(self, role.name, "process", max(processes, 4), 1, patient=True),
        }
        self.pools += pools.values()
        return pools

    def served(self) -> tuple[list[str] | None, list[str]]:
        """The queues that it serves; or None, and those that it doesn't."""
        named = self._settings.queues or (None if REST in self.roles else self._role_of)
        if named is None:
            return None, [queue for queue, role in self._role_of.items() if role not in self.roles]
        return [queue for queue in named if self._role_of.get(queue, REST) in self.roles], []

    def route(self, lane: str) -> Route | None:
        if lane not in self._routes:
            if len(self._routes) > 100_000:
                self._routes.clear()
            self._routes[lane] = self._find_route(*split_lane(lane))
        return self._routes[lane]

    def _find_route(self, queue: str, task: str) -> Route | None:
        rules, pools = self.manifest.tasks.get(task), self.roles.get(self._role_of.get(queue, REST))
        if rules and queue == ALERT_QUEUE:
            return Route(self._alerts, self._alerts, rules, None, False)
        if not rules or not pools or (self._settings.queues and queue not in self._settings.queues):
            return None
        pool = pools["process" if rules.name in self._isolated else rules.run_in]
        declared = self.manifest.queues.get(queue)
        limited = bool(rules.limit or (declared and declared.limit))
        return Route(pool, pool if pool.kind == "process" else pools["alone"], rules, declared, limited)

    def isolate(self, task: str) -> None:
        self._isolated.add(task)
        self._routes.clear()

    def spawn(self) -> Child:
        self.rouse()
        while self.spare:
            child = self.spare.pop()
            if child.process.poll() is None:
                return child
            child.bury()
        return Child(self._boot, self._pipes)

    def rouse(self) -> None:
        """Makes the main thread look again at which pipes to wait on."""
        with contextlib.suppress(BlockingIOError):
            os.write(self._alarm_end, b"\0")

    def start(self, route: Route, runs: Sequence[Run]) -> None:
        if self.draining:
            return self.hand_back(runs)
        active, waiting = self.active, route.pool.waiting
        for run in runs:
            job = run.job
            if (job.past or job.spec or job.id in active) and self._divert(route, run):
                continue
            active[job.id] = run
            waiting.append(run)
        route.pool.dispatch()
        route.alone.dispatch()
        return None

    def _divert(self, route: Route, run: Run) -> bool:
        job, now = run.job, time.monotonic() + self.clock
        past = read_past(job.past)
        if earlier := self.active.get(job.id):
            # An attempt that lost its lease, or was cancelled and retried, is still running here.
            if past.lost != earlier.job.token or earlier.gates:
                self.stop(earlier, "stale")
            self.on_end([(run, Ending("unstarted", now, now, delay=STEP_ASIDE))])
        elif has_expired(job, now):
            self.on_end([(run, Ending("expired", now, now))])
        elif past.alone and route.alone is not route.pool:
            self.active[job.id] = run
            route.alone.waiting.append(run)
        else:
            return False
        return True

    def stop(self, run: Run, why: Outcome) -> None:
        if self.active.get(run.job.id) is run:
            pool = next(
                pool for pool in self.pools if (run.child in pool.children if run.child else run in pool.waiting)
            )
            pool.stop(run, why)

    def hand_back(self, runs: Sequence[Run]) -> None:
        """For jobs that never started, which costs them nothing."""
        now = time.monotonic() + self.clock
        self.end([(run, Ending("unstarted", now, now)) for run in runs])

    def end(self, ended: Ended) -> None:
        if not ended:
            return
        active = self.active
        for run, _ in ended:
            run.child = None
            if active.get(run.job.id) is run:
                del active[run.job.id]
        self.on_end(ended)
        self.has_room.set()

    def diary_of(self, run: Run) -> Diary:
        run.diary = run.diary or Diary()
        self.written[run.job.id] = run
        return run.diary

    def drain(self) -> None:
        self.draining = True
        self._pipes.announce_draining()
        for pool in self.pools:
            for child in pool.children:
                child.retiring = True
                pool.take_back(child)
            self.hand_back(sorted(pool.waiting, key=lambda run: (run.job.due, run.job.id)))
            pool.waiting.clear()

    def children(self) -> list[Child]:
        return [child for pool in self.pools for child in pool.children]
