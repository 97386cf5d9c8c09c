"""A worker from start to exit. The main thread hears the children; other threads talk to the store."""

import contextlib
import gc
import logging
import os
import resource
import select
import signal
import sys
import time
from collections.abc import Callable

from stoker.engine import schedules
from stoker.engine.advance import catch_up
from stoker.engine.catalog import Catalog
from stoker.engine.patience import patiently
from stoker.model.errors import AppFailed, StoreError, StoreUnavailable
from stoker.worker import logs
from stoker.worker.claimer import Claimer
from stoker.worker.crew import Crew
from stoker.worker.duties import Duties
from stoker.worker.frames import Boot, BootFailed, Manifest, Ready
from stoker.worker.lease import Lease
from stoker.worker.outbox import Outbox
from stoker.worker.patrol import Patrol
from stoker.worker.pool import CLEAN_UP_TIME
from stoker.worker.process import Child, Pipes
from stoker.worker.settings import Settings
from stoker.worker.upkeep import Chores, Engine
from stoker.worker.watch import Watch

log = logging.getLogger("stoker")

BUSY_TICK = 0.03
IDLE_TICK = 0.2
LAST_WRITE_TIME = 2.0  # after the grace period and the clean-up, so that 25 s of grace ends within 30
SLOW_START = 30.0
SOON = 5.0  # --until-empty waits for scheduled jobs that are due within this time


def run_worker(settings: Settings) -> None:
    """Returns after a shutdown. It takes over this process's signals and logging, so call it on the main thread."""
    requests: list[float] = []  # when each signal came
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: requests.append(time.monotonic()))
    logs.configure(settings.log_level, settings.log_format)
    sys.setswitchinterval(0.0002)  # store threads retake the GIL often, and would wait 5 ms each time
    _allow_descriptors()
    pipes = Pipes()
    flags = settings.url, settings.dispatch, settings.namespace
    first = Child(Boot(settings.app, settings.log_level, settings.log_format, flags), pipes)
    if manifest := _describe_app(first, requests):
        Supervisor(settings, Crew(settings, manifest, first, pipes), requests).run()


def _allow_descriptors() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 8192 if hard < 0 else min(hard, 8192)), hard))


def _describe_app(child: Child, requests: list[float]) -> Manifest | None:
    remind_at = child.born + SLOW_START
    while not requests:
        if time.monotonic() > remind_at:
            remind_at += SLOW_START
            log.warning("the app is still being imported, or its lifespan is still opening")
        select.select([child.replies], [], [], 0.05)
        for reply in child.receive():
            if isinstance(reply, Ready):
                child.ready, child.bystander = True, reply.bystander
                return reply.manifest
            if isinstance(reply, BootFailed):
                raise AppFailed(reply.message, reply.traceback)
        if child.at_end:
            child.process.wait()
            if child.process.returncode == -signal.SIGTERM:
                time.sleep(0.1)  # the same signal may be on its way here
            if not requests:
                raise AppFailed(f"the app could not be loaded: {child.how_it_ended()}")
    child.kill()
    return None


class Supervisor:
    def __init__(self, settings: Settings, crew: Crew, requests: list[float]) -> None:
        self.settings, self.crew, self._requests = settings, crew, requests
        manifest = crew.manifest
        self.store = manifest.location.open()
        self.catalog = Catalog(self.store, manifest.tasks, manifest.queues, manifest.keep)
        self.duties = Duties(crew.rouse)
        self.patrol = Patrol(settings.max_memory)
        self.outbox = Outbox(self.catalog, crew)
        self.lease = Lease(self.store, crew, self.outbox, self.duties, settings.lease)
        self.engine = Engine(self.catalog, crew)
        self.chores = Chores(self.catalog, self.lease)
        self.claimer = Claimer(self.catalog, crew, self.lease, self.outbox, self.engine, self.chores)
        crew.on_end, self.outbox.on_signal = self.outbox.put, self.engine.notice
        self.outbox.on_ready = self.engine.on_ready = self.claimer.hint
        self._next_patrol = 0.0
        self._registered = False
        self.chores.add("schedule", lambda: schedules.tick(self.catalog))
        if manifest.schedules:
            self.chores.add("declare", lambda: schedules.declare(self.store, manifest.schedules), settings.lease)
        self.watch = Watch(self)
        if settings.until_empty:
            self.chores.add("empty", self._leave_if_empty, 0.1)

    def run(self) -> None:
        gc.freeze()
        self.duties.start("start", self._begin)
        while not self._requests:
            self._turn()
        self._shut_down()

    def _begin(self) -> None:
        duties = self.duties
        while not self._registered:
            try:
                self._register()
            except StoreUnavailable as error:
                duties.note(error)
                time.sleep(0.5)
        duties.start("lease", self.lease.keep)
        duties.start("listen", lambda: self.store.listen(self.claimer.hint, duties.over))
        duties.repeat("compare", self.lease.compare)
        duties.repeat("claim", self.claimer.step)
        duties.repeat("settle", self.outbox.step)
        duties.repeat("engine", self.engine.step)
        duties.repeat("chores", self.chores.step)
        queues, _ = self.crew.served()
        served = "all queues" if queues is None else f"the queues {', '.join(queues) or '(none)'}"
        tasks = len({rules.name for rules in self.catalog.tasks.values()})
        log.info("worker %s is ready: %d tasks, %s, on %s", self.lease.info.id, tasks, served, self.store.label)

    def _register(self) -> None:
        self.catalog.publish()
        for finding in self.store.check():
            if finding.level != "ok":
                log.warning("%s. %s", finding.message.rstrip("."), finding.advice)
        self.crew.clock = self.store.now() - time.monotonic()
        self.lease.renew()
        schedules.declare(self.store, self.crew.manifest.schedules)
        self._registered = True

    def _turn(self, longest: float = IDLE_TICK) -> None:
        """Waits for the children, deals with what they say, and patrols when that is due."""
        crew, poll, owners = self.crew, select.poll(), {}
        if self.duties.fatal:
            raise self.duties.fatal
        poll.register(crew.alarm, select.POLLIN)
        with crew.lock:
            for pool in crew.pools:
                for child in pool.children:
                    if child.at_end:
                        longest = 0.002  # it is about to exit
                    else:
                        owners[child.replies] = pool, child
                        poll.register(child.replies, select.POLLIN)
                    if child.unsent:
                        owners[child.orders] = pool, child
                        poll.register(child.orders, select.POLLOUT)
        events = poll.poll(1000 * min(longest, BUSY_TICK if crew.active else IDLE_TICK))
        deep = False
        with crew.lock:
            for fd, _ in events:
                if fd == crew.alarm:
                    os.read(fd, 4096)
                    continue
                pool, child = owners[fd]
                if fd == child.orders:
                    child.flush()
                else:
                    pool.hear(child, child.receive())
                    deep = deep or len(child.runs) > pool.slots + 50
            now = time.monotonic()
            if now >= self._next_patrol or longest < BUSY_TICK:
                self._next_patrol = now + BUSY_TICK
                self.patrol.walk(crew.pools, now)
            deep = deep and not any(child.unsent for _, child in owners.values())
        if deep:
            time.sleep(0.002)  # the children have plenty to do, and results cost less in batches

    def _leave_if_empty(self) -> None:
        crew = self.crew
        if crew.active or len(self.outbox) or self.claimer.busy or self.watch.busy or self._requests:
            return
        # Counted on both sides of the survey, since a signal may turn into jobs, and a job into a signal.
        before, survey, after = self.store.counts(), self.store.survey(), self.store.counts()
        now = self.store.now()
        states = {
            state
            for lane, state in before.keys() | after.keys()
            if crew.route(lane) and lane.partition("\t")[0] not in survey.paused
        }
        due = survey.next_record
        if not (
            survey.signals
            or states & {"ready", "running"}
            or ("scheduled" in states and survey.next_job <= now + SOON)
            or ("waiting" in states and "limit" in due)
            or any(due.get(kind, now + 1) <= now for kind in ("flow", "chain"))
        ):
            log.info("no jobs are left")
            self._requests.append(time.monotonic())
            crew.rouse()

    def _shut_down(self) -> None:
        crew, grace_end = self.crew, self._requests[0] + self.settings.grace
        with crew.lock:
            crew.drain()
            for child in crew.spare:
                child.dismiss(self.settings.grace)
            if crew.active:
                log.info(
                    "finishing %d jobs within %g s; signal again to stop now", len(crew.active), self.settings.grace
                )

        def in_grace() -> bool:
            return time.monotonic() < grace_end and len(self._requests) < 2

        def unfinished() -> bool:
            return bool(crew.active or len(self.outbox) or self.claimer.busy)

        while unfinished() and in_grace():
            self._turn(0.01)
        with crew.lock:
            for run in list(crew.active.values()):
                crew.stop(run, "handed_back")
        deadline = time.monotonic() + LAST_WRITE_TIME + (CLEAN_UP_TIME if crew.active else 0)
        while unfinished() and time.monotonic() < deadline:
            self._turn(0.01)
        if unfinished():
            count, why = len(crew.active) + len(self.outbox), self.duties.trouble or "it is not answering"
            log.error("leaving %d jobs for another worker to recover, as the store can't be used: %s", count, why)
        elif self._registered:
            self.duties.start("leave", self._leave).join(LAST_WRITE_TIME)
        self.duties.over.set()
        self._see_children_out(lambda: in_grace() or time.monotonic() < deadline)
        log.info("worker %s has stopped", self.lease.info.id)

    def _leave(self) -> None:
        with contextlib.suppress(StoreError):
            self.watch.close()
            patiently(self.lease.give_up, LAST_WRITE_TIME)
            with self.engine.turn:
                catch_up(self.catalog, 0.5)

    def _see_children_out(self, may_wait: Callable[[], bool]) -> None:
        """Gives their lifespans time to close. One that is still importing the app has nothing to close."""
        with self.crew.lock:
            children = self.crew.children() + self.crew.spare
            for child in children:
                child.dismiss(0)
            while may_wait() and any(child.ready and child.process.poll() is None for child in children):
                time.sleep(0.005)
            for child in children:
                child.kill()
                child.process.wait()
                child.bury()
            for pool in self.crew.pools:
                pool.children.clear()
