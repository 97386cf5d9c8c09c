"""Counts the attempts that end in this worker, notes those that call for an alert, and adds both to the store."""

import math
import threading
from collections import defaultdict

from msgspec import Struct

from stoker.engine import stats
from stoker.engine.draft import Draft
from stoker.model.alerts import Report
from stoker.model.details import Ending, read_past
from stoker.model.stats import FAILURES, Point, Stats
from stoker.model.stored import Move
from stoker.model.values import printable
from stoker.policy import alerts
from stoker.store.contract import Store
from stoker.worker.crew import Ended
from stoker.worker.runs import Run

SAMPLES = 12  # at most, of one lane's successes in one batch
MARK_LIFE = 3600.0

_NOT_ATTEMPTS = ("unstarted", "unknown", "expired")
_RETURNS = {
    "snoozed": "after a snooze",
    "handed_back": "from a worker that shut down",
    "interrupted": "after an interruption",
    "unknown": "from a worker that doesn't know its arguments",
}


class Reading(Struct):
    """What the store hasn't been told yet."""

    lanes: dict[str, Stats] = {}
    points: dict[int, Point] = {}
    reports: dict[str, Report] = {}  # by the name of their record
    fruitful: dict[str, float] = {}  # task: when a job last succeeded with a tally above zero

    def __bool__(self) -> bool:
        return bool(self.lanes or self.reports)


class Meter:
    def __init__(self, store: Store, worker: str) -> None:
        self._store, self._mark = store, f"added:{worker}"
        self._lock = threading.Lock()
        self._reading = Reading()
        self._sending = Reading()  # unchanged until it is known to be stored, so that it counts exactly once
        self._number = 0
        self._news: set[tuple[str, str]] = set()

    def __bool__(self) -> bool:
        return bool(self._reading or self._sending)

    @property
    def has_news(self) -> bool:
        return bool(self._news)

    def take_news(self) -> set[tuple[str, str]]:
        """The kind and task of each alert that may have opened since the last call."""
        with self._lock:
            news, self._news = self._news, set()
        return news

    def report(self, report: Report) -> None:
        with self._lock:
            self._report(report)

    def _report(self, report: Report) -> None:
        name, reports = f"report:{report.kind}:{report.task}", self._reading.reports
        reports[name] = alerts.join(reports.get(name), report)
        self._news.add((report.kind, report.task))

    def count(self, batch: Ended, moves: list[Move]) -> None:
        """Runs for every job, on the path that limits the drain rate."""
        successes: defaultdict[str, Ended] = defaultdict(list)
        tallied: Ended = []
        for entry in batch:
            run, ending = entry
            if ending.outcome == "succeeded":
                successes[run.job.lane].append(entry)
                if ending.tallies:
                    tallied.append(entry)
        with self._lock:
            time, points = stats.step_of(batch[-1][1].end), self._reading.points
            point = points.get(time) or points.setdefault(time, Point(time))
            for entries in successes.values():
                self._count_successes(entries, point)
            if tallied:
                self._check_tallies(tallied)
            if sum(map(len, successes.values())) < len(batch):
                for (run, ending), move in zip(batch, moves, strict=True):
                    if ending.outcome != "succeeded":
                        self._count_other(run, ending, move, point)

    def _stats_of(self, run: Run) -> Stats:
        lanes, lane = self._reading.lanes, run.job.lane
        if run.rules.aliases:
            lane = lane[: lane.index("\t") + 1] + run.rules.name
        return lanes.get(lane) or lanes.setdefault(lane, Stats())

    def _count_successes(self, entries: Ended, point: Point) -> None:
        total, count = self._stats_of(entries[0][0]), len(entries)
        total.outcomes["succeeded"] = total.succeeded + count
        point.succeeded += count
        stride = max(math.isqrt(count), -(-count // SAMPLES))
        for first in range(0, count, stride):
            weight = min(stride, count - first)
            run, ending = entries[first + weight // 2]
            ran, waited = ending.end - ending.start, ending.start - run.job.due
            total.run.add(ran, weight)
            total.recent.add(ran, weight)
            total.wait.add(waited, weight)
            point.wait.add(waited, weight)

    def _check_tallies(self, entries: Ended) -> None:
        for run, ending in entries:
            if any((ending.tallies or {}).values()):
                self._reading.fruitful[run.rules.name] = ending.end
            elif not run.rules.allow_empty:
                names = printable(", ".join(ending.tallies or ()), 200)
                self._report(Report("empty", run.rules.name, ending.end, ending.end, 1, [run.job.id], names))

    def _count_other(self, run: Run, ending: Ending, move: Move, point: Point) -> None:
        outcome, task = ending.outcome, run.rules.name
        if outcome in _RETURNS and read_past(move.past).returns >= alerts.LOOPING_AT:
            self._report(Report("looping", task, ending.end, ending.end, 1, [run.job.id], _RETURNS[outcome]))
        if outcome in _NOT_ATTEMPTS:
            return
        total = self._stats_of(run)
        total.outcomes[outcome] = total.outcomes.get(outcome, 0) + 1
        total.run.add(ending.end - ending.start)
        total.wait.add(ending.start - run.job.due)
        point.wait.add(ending.start - run.job.due)
        point.failed += outcome in FAILURES
        if move.state == "dead":
            total.dead += 1
            self._news.add(("dead", task))

    def flush(self, last: bool = False) -> None:
        """Stores all that was counted before the call. After `Conflict` or a store's error, nothing is lost."""
        if self._sending:
            self._send(False)
        with self._lock:
            self._sending, self._reading = self._reading, Reading()
        self._number += bool(self._sending)
        if self._sending or (last and self._number):
            self._send(last)

    def _send(self, last: bool) -> None:
        reading, draft, now = self._sending, Draft(self._store), self._store.now()
        mended = {f"report:empty:{task}": at for task, at in reading.fruitful.items()}
        draft.load([self._mark, *reading.reports, *mended])
        if draft.get(self._mark, int) != self._number:  # else it went through, and only the reply was lost
            stats.add(draft, reading.lanes, reading.points, now)
            for name, new in reading.reports.items():
                draft.put(name, alerts.join(draft.get(name, Report), new))
            for name, at in mended.items():
                if (report := draft.get(name, Report)) and report.last < at and not report.mended:
                    report.mended = True
                    draft.put(name, report)
            draft.put(self._mark, self._number, now + MARK_LIFE)
        if last:
            draft.put(self._mark, None)
        draft.commit()
        self._sending = Reading()
