"""The supervisor's regular look at each child: timeouts, stalls, blocked loops, memory and idleness."""

import contextlib
import logging
import re
from collections.abc import Callable

import psutil
from msgspec import Struct

from stoker.worker.pool import CLEAN_UP_TIME, Pool
from stoker.worker.process import Child
from stoker.worker.runs import Run

log = logging.getLogger("stoker")

STALL = 0.15  # with no job started for this long, those queued in a child are taken back
MAX_QUEUED = 0.5  # and so they are once any has waited this long
PING_AFTER = 0.25
BLOCKED_AFTER = 2.0
DUMP_TIME = 0.1
DEAF_AFTER = 10.0
SLOW_BOOT = 5.0
HUNG_BOOT = 120.0
IDLE_LIFE = 300.0
LEAVE_TIME = 10.0
MEMORY_PERIOD = 0.2

_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')


class Blockage(Struct):
    """`run` is None where the stack shows no handler and the child was running several tasks."""

    run: Run | None
    line: str
    stack: str


class Patrol:
    def __init__(self, max_memory: int | None) -> None:
        self._max_memory = max_memory
        self._last = self._next_weighing = 0.0
        self.on_blocked: list[Callable[[Blockage], None]] = []

    def walk(self, pools: list[Pool], now: float) -> None:
        paused, self._last = now - self._last > 1, now
        weigh = self._max_memory and now >= self._next_weighing
        if weigh:
            self._next_weighing = now + MEMORY_PERIOD
        for pool in pools:
            for child in list(pool.children):
                if child.process.poll() is not None:
                    pool.bury(child)
                    continue
                if paused and child.pinged:  # the supervisor itself was stopped, and the child perhaps with it
                    child.pinged = now
                if child.runs:
                    self._watch_jobs(pool, child, now)
                else:
                    self._watch_idle(pool, child, now)
                if weigh and child.ready:
                    self._weigh(pool, child, now)
            pool.dispatch()

    def _watch_jobs(self, pool: Pool, child: Child, now: float) -> None:
        child.note_starts(now)
        # Patience grows, or a child that is merely starved of CPU would be given the same jobs for ever.
        slow = now - child.moved > STALL * 2**child.stalls
        if child.given and (slow or (len(child.runs) > pool.slots and now - child.given[0][1] > MAX_QUEUED)):
            child.stalled, child.stalls = True, min(child.stalls + slow, 8)
            pool.take_back(child)
            child.ping(now)
        for run in list(child.runs.values()):
            if not run.started:
                break
            if run.stop:
                # A job that can't clean up only because a neighbour holds the loop isn't running, and may wait.
                starved = child.pinged and child.blocker not in (None, "", run.rules.name) and run.stop != "handed_back"
                if now >= run.kill_at and child.killed_for is None and not starved:
                    child.killed_for = ""
                    child.kill()
            elif run.rules.timeout and now - run.started >= run.rules.timeout:
                pool.stop(run, "timeout")
        if pool.kind != "process" and child.blocker is None:
            self._watch_loop(pool, child, now)

    def _watch_loop(self, pool: Pool, child: Child, now: float) -> None:
        if not child.pinged:
            if now - child.ponged > PING_AFTER:
                child.ping(now)
        elif now - child.pinged > BLOCKED_AFTER:
            if child.stack_asked < child.pinged + BLOCKED_AFTER:
                child.ask_for_stack()
            elif now - child.stack_asked > DUMP_TIME:
                self._blocked(pool, child)

    def _blocked(self, pool: Pool, child: Child) -> None:
        blockage = _find_blocker(child)
        child.retiring, child.blocker = True, blockage.run.rules.name if blockage.run else ""
        pool.take_back(child)
        pool.crew.has_room.set()
        if blockage.run:
            pool.crew.isolate(child.blocker)
        who = f"{child.blocker}, which gets its own process from now on," if blockage.run else "a job"
        log.warning("%s has blocked a shared child for over %g s at %s", who, BLOCKED_AFTER, blockage.line)
        for callback in self.on_blocked:
            callback(blockage)

    def _watch_idle(self, pool: Pool, child: Child, now: float) -> None:
        if child.leave_by:
            if now > child.leave_by:
                child.kill()
        elif not child.ready:
            child.stalled = now - child.born > SLOW_BOOT  # so that the jobs that wait for it go to other workers
            if now - child.born > max(HUNG_BOOT, 5 * pool.crew.boot_time) and not child.retiring:
                child.boot_error = (
                    f"it was still importing the app or opening its lifespan after {now - child.born:.0f} s"
                )
                child.kill()
        elif child.pinged and now - child.pinged > DEAF_AFTER:
            child.kill()
        elif child.retiring or (now - child.idle_since > IDLE_LIFE and len(pool.takers()) > 1):
            child.dismiss(LEAVE_TIME)

    def _weigh(self, pool: Pool, child: Child, now: float) -> None:
        """A child that has grown too large is replaced. Only a job that then runs on is blamed for it."""
        memory = 0
        with contextlib.suppress(psutil.Error):
            memory = child.usage.memory_info().rss
        limit = self._max_memory or 0
        if memory <= limit:
            child.over_memory = 0.0
            return
        used = f"{memory >> 20} MB of memory, over the --max-memory of {limit >> 20} MB"
        if not child.over_memory:
            child.over_memory, child.retiring = now, True
            pool.take_back(child)
            pool.crew.has_room.set()
            log.warning("replacing a child that uses %s", used)
        if child.runs and child.killed_for is None and (now - child.over_memory > CLEAN_UP_TIME or memory > 2 * limit):
            child.killed_for = f"its process used {used}"
            child.kill()


def _find_blocker(child: Child) -> Blockage:
    stack = child.stack()
    handlers = {(ascii(run.rules.code[0])[1:-1], ascii(run.rules.code[1])[1:-1]): run for run in child.runs.values()}
    frames = _FRAME.findall(stack)
    for file, line, function in frames:
        if run := handlers.get((file, function)):
            return Blockage(run, f"{file}, line {line}", stack)
    only = next(iter(handlers.values())) if len(handlers) == 1 else None
    return Blockage(only, f"{frames[0][0]}, line {frames[0][1]}" if frames else "an unknown line", stack)
