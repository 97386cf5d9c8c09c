"""The children of one role and kind: feeds them, hears from them, and stops their jobs."""

import logging
import time
from collections import deque
from typing import TYPE_CHECKING

from stoker.model.details import Ending, Outcome, ProgressNote
from stoker.model.options import RunIn
from stoker.worker.frames import Begin, BootFailed, Done, Logged, Pong, Ready, Reply, Reported
from stoker.worker.pace import Pace
from stoker.worker.process import MAX_TICKETS, Child
from stoker.worker.runs import Run

if TYPE_CHECKING:
    from stoker.worker.crew import Crew

log = logging.getLogger("stoker")

CLEAN_UP_TIME = 2.0  # between the exception and the kill
MAX_BACKOFF = 30.0


class Pool:
    """Call its methods with the crew's lock held. A `patient` pool keeps jobs that it has no slot for yet."""

    def __init__(self, crew: "Crew", role: str, kind: RunIn, size: int, slots: int, patient: bool = False) -> None:
        self.crew, self.role, self.kind, self.size, self.slots, self._patient = crew, role, kind, size, slots, patient
        self.children: list[Child] = []
        self.waiting: deque[Run] = deque()
        self.pace = Pace(slots)
        self._failures = 0
        self._spawn_after = 0.0
        self._last_boot_error = ""

    def _free(self, now: float) -> int:
        """Slots with no job, counting those of children that may yet be started."""
        working = [child for child in self.children if not child.retiring]
        unborn = self.size - len(working) if now >= self._spawn_after else 0
        return unborn * self.slots + sum(max(0, self.slots - len(one.runs)) for one in working if not one.stalled)

    def room(self, short: bool, now: float, at_once: bool = False) -> int:
        """How many jobs to claim. `short` says that all the candidates are known to be quick.

        `at_once` leaves out the children that aren't ready.
        """
        free = sum(max(0, self.slots - len(one.runs)) for one in self.takers()) if at_once else self._free(now)
        free -= len(self.waiting)
        if short and (takers := self.takers()) and (ahead := self.pace.ahead(now)):
            spare = len(takers) * self.slots + ahead - sum(len(child.runs) for child in takers) - len(self.waiting)
            if spare >= ahead / 3:  # less would make small, costly batches
                return max(free, spare)
        return free

    def takers(self) -> list[Child]:
        return [child for child in self.children if child.ready and not (child.retiring or child.stalled)]

    def dispatch(self) -> None:
        waiting, now = self.waiting, time.monotonic()
        if not waiting:
            return
        lots: dict[Child, list[Run]] = {}
        for child in self.takers():
            count = min(len(waiting), self.slots - len(child.runs), MAX_TICKETS // 2)
            lots[child] = [waiting.popleft() for _ in range(count)]
        self._grow(len(waiting), now)
        self._queue_ahead(lots)
        for child, lot in lots.items():
            if lot and len(lot) + child.unstarted() <= MAX_TICKETS:
                child.give(lot, self.crew.clock)
                if child.unsent:
                    self.crew.rouse()
            else:
                waiting.extendleft(reversed(lot))
        if waiting and not self._patient:
            self.crew.hand_back([waiting.pop() for _ in range(len(waiting) - self._free(now))][::-1])

    def _queue_ahead(self, lots: dict[Child, list[Run]]) -> None:
        """Deals quick jobs out behind other quick jobs, in turn, so that they start close to their order."""
        waiting, is_short = self.waiting, self.pace.is_short
        if not waiting or self._patient or not all(map(is_short, {run.job.lane for run in waiting})):
            return
        hands = [
            child
            for child, lot in lots.items()
            if is_short((lot[-1] if lot else next(reversed(child.runs.values()))).job.lane)
        ]
        if hands:
            room = min(MAX_TICKETS - child.unstarted() - len(lots[child]) for child in hands) * len(hands)
            runs = [waiting.popleft() for _ in range(min(room, len(waiting)))]
            for turn, child in enumerate(sorted(hands, key=lambda one: len(one.runs))):
                lots[child] += runs[turn :: len(hands)]

    def warm_up(self, now: float) -> None:
        self._grow(len(self.waiting) + 1, now)

    def _grow(self, wanted: int, now: float) -> None:
        working = [child for child in self.children if not child.retiring]
        wanted -= sum(self.slots for child in working if not child.ready)
        for _ in range(self.size - len(working)):
            if wanted <= 0 or now < self._spawn_after:
                return
            try:
                child = self.crew.spawn()
            except OSError as error:
                self._failed_to_start(str(error))
                return
            self.children.append(child)
            child.send(Begin(self.kind, self.slots))
            wanted -= self.slots
            if child.ready:  # the one that described the app
                self.crew.has_room.set()
                self.dispatch()
                return

    def hear(self, child: Child, replies: list[Reply]) -> None:
        runs, durations, ended = child.runs, self.pace.durations, []
        for reply in replies:
            if type(reply) is Done:
                run, ending = runs.pop(reply.number), reply.ending
                took, lane = ending.end - ending.start, run.job.lane
                durations[lane] = 0.9 * durations.get(lane, took) + 0.1 * took
                if run.stop or ending.outcome == "stopped":
                    _explain_stop(run, ending)
                    if (
                        run.stop and self.kind == "process"
                    ):  # it may be in any state, with threads and subprocesses running
                        child.dismiss(max(0.0, run.kill_at - child.heard))
                ended.append((run, ending))
            else:
                self._hear_other(child, reply)
        if ended:
            self.pace.finished += len(ended)
            self._failures, child.stalls, child.idle_since = 0, 0, child.heard
            self.crew.end(ended)
        self.dispatch()

    def _hear_other(self, child: Child, reply: Reply) -> None:
        if isinstance(reply, Logged | Reported):
            if run := child.runs.get(reply.number):
                run.heard, diary = child.heard, self.crew.diary_of(run)
                if isinstance(reply, Logged):
                    diary.write(reply.text)
                else:
                    diary.progress = ProgressNote(run.job.token, reply.progress, reply.tallies)
        elif isinstance(reply, Pong):
            child.pinged, child.ponged, child.stalled = 0.0, child.heard, False
            self.crew.has_room.set()
        elif isinstance(reply, Ready):
            child.ready, child.idle_since, child.bystander = True, child.heard, reply.bystander
            child.stalled = False
            self.crew.has_room.set()
        elif isinstance(reply, BootFailed):
            child.boot_error = reply.traceback or reply.message

    def take_back(self, child: Child) -> None:
        self.waiting.extendleft(reversed(child.take_back()))

    def stop(self, run: Run, why: Outcome) -> None:
        """First an exception, and a kill if that isn't enough. A job that hasn't started is simply put back."""
        if run.stop:
            return
        if run.child and (not run.started or self.kind == "process"):
            self.take_back(run.child)
        if run.child is None:
            self.waiting.remove(run)
            self.crew.hand_back([run])
        else:
            run.stop, run.kill_at = why, time.monotonic() + CLEAN_UP_TIME
            run.child.retiring = run.child.retiring or self.kind == "process"
            run.child.interrupt(run)

    def bury(self, child: Child) -> None:
        """Settles accounts for a child that has ended, by crash, kill or dismissal."""
        child.retiring = True
        while replies := child.receive():
            self.hear(child, replies)
        self.take_back(child)
        self.children.remove(child)
        child.bury()
        cause, clock = child.killed_for or child.how_it_ended(), self.crew.clock
        now, ended = time.monotonic() + clock, []
        for run in child.runs.values():
            ending = Ending("stopped", run.started + clock, now)
            if run.stop:
                _explain_stop(run, ending)
            elif child.killed_for == "":
                ending.outcome, ending.error = "interrupted", "its child was killed to stop another job"
            elif len(child.runs) > 1:
                ending.outcome, ending.error, ending.alone = "interrupted", f"{cause}, with other jobs in it", True
            else:
                ending.outcome, ending.error = "crashed", cause
            ended.append((run, ending))
        child.runs.clear()
        self.crew.end(ended)
        if not (ended or child.leave_by or self.crew.draining):
            self._failed_to_start(child.boot_error or cause)
        self.dispatch()

    def _failed_to_start(self, error: str) -> None:
        """For a child that died with no job to blame. One such death costs no wait."""
        wait = min(MAX_BACKOFF, 0.1 * (2 ** min(self._failures, 10) - 1))
        self._failures, self._spawn_after = self._failures + 1, time.monotonic() + wait
        detail = "as before" if error == self._last_boot_error and "\n" in error else error
        self._last_boot_error = error
        log.error("a child of the role %r failed, and the next waits %.1f s: %s", self.role, wait, detail)


def _explain_stop(run: Run, ending: Ending) -> None:
    """A job that ended by itself just before the stop reached it keeps its own outcome."""
    if ending.outcome == "stopped":
        ending.outcome = run.stop or "stale"
        if run.stop == "timeout":
            ending.error = f"timed out after {run.rules.timeout:g} s"
        elif run.stop == "handed_back":
            ending.error = "the worker shut down before it had finished"
