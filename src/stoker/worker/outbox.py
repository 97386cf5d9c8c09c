"""Writes how attempts ended. One write is in flight, and whatever ends meanwhile shares the next."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable

from stoker.engine import limits, recovery
from stoker.engine.catalog import Catalog
from stoker.model.details import Ending, read_past
from stoker.model.signals import lines
from stoker.model.stored import Head, Move, split_lane
from stoker.policy import outcomes
from stoker.worker.crew import Crew, Ended
from stoker.worker.runs import Run

log = logging.getLogger("stoker")

MAX_BATCH = 1000
MAX_BATCH_BYTES = 16 << 20
DIARY_PERIOD = 0.3
MAX_LINES = 20  # a larger batch is logged as a summary, since a line costs more than a quick job


class Outbox:
    def __init__(self, catalog: Catalog, crew: Crew) -> None:
        self._catalog, self._crew = catalog, crew
        self._queue: deque[tuple[Run, Ending]] = deque()
        self._batch: Ended = []  # kept until it is written
        self._filled = threading.Event()
        self._next_diaries = 0.0
        self.on_ready: Callable[[list[Head]], None] = lambda heads: None
        self.on_signal: Callable[[], None] = lambda: None
        self.on_settled: list[Callable[[Ended, list[Move]], None]] = []

    def put(self, ended: Ended) -> None:
        self._queue += ended
        self._filled.set()

    def __len__(self) -> int:
        return len(self._queue) + len(self._batch)

    def ids(self) -> set[str]:
        """Call with the crew's lock held."""
        return {run.job.id for run, _ in (*self._queue, *self._batch)}

    def step(self) -> None:
        if not self._batch:
            self._filled.wait(DIARY_PERIOD)
            self._filled.clear()
            with self._crew.lock:
                self._take()
        if self._batch:
            self._settle(self._batch)
            self._batch = []
            self._crew.has_room.set()
        if self._crew.written and time.monotonic() >= self._next_diaries:
            self._write_diaries()

    def _take(self) -> None:
        queue, seen, size = self._queue, set[str](), 0
        while queue and len(seen) < MAX_BATCH and size < MAX_BATCH_BYTES and queue[0][0].job.id not in seen:
            run, ending = entry = queue.popleft()
            seen.add(run.job.id)
            size += len(ending.result) + len(ending.then)
            self._batch.append(entry)
        if queue:
            self._filled.set()

    def _settle(self, batch: Ended) -> None:
        moves, freed, signalled = [], [], False
        again: dict[tuple[str, int], float] = {}
        for run, ending in batch:
            move = outcomes.after_attempt(run.job, ending, run.rules)
            if run.diary:
                move.notes = [*move.notes, *run.diary.notes(run.job)]
            if run.gates:
                freed += limits.frees(run.job, run.gates)
            if move.state == "ready":
                again.setdefault((run.job.lane, run.job.priority), move.due)
            signalled = signalled or bool(move.signal)
            moves.append(move)
        if refused := set(self._catalog.store.settle(moves, lines(freed))):
            recovery.settle_late(self._catalog, [(run.job, ending) for run, ending in batch if run.job.id in refused])
        if again:
            self.on_ready([Head(lane, priority, due) for (lane, priority), due in again.items()])
        if signalled or freed:
            self.on_signal()
        _log(batch, moves, refused)
        for callback in self.on_settled:
            callback(batch, moves)

    def _write_diaries(self) -> None:
        self._next_diaries = time.monotonic() + DIARY_PERIOD
        with self._crew.lock:
            runs = [run for run in self._crew.written.values() if self._crew.active.get(run.job.id) is run]
            self._crew.written.clear()
        if entries := [(run.job.id, run.job.token, run.diary.notes(run.job)) for run in runs if run.diary]:
            self._catalog.store.annotate(entries)


def _log(batch: Ended, moves: list[Move], refused: set[str]) -> None:
    good = [index for index, move in enumerate(moves) if move.state == "succeeded"]
    if good and log.isEnabledFor(logging.INFO):
        if len(good) > MAX_LINES and not log.isEnabledFor(logging.DEBUG):
            log.info("%d jobs succeeded", len(good))
        else:
            for run, ending in (batch[index] for index in good if batch[index][0].job.id not in refused):
                _line(logging.INFO, run, f"succeeded in {ending.end - ending.start:.3f} s")
    if len(good) == len(batch):
        return
    rest = [(*entry, move) for entry, move in zip(batch, moves, strict=True) if entry[1].outcome not in _QUIET]
    shown = len(rest) if log.isEnabledFor(logging.DEBUG) else MAX_LINES
    for run, ending, move in rest[:shown]:
        what = ending.outcome.replace("_", " ") + (f": {ending.error}" if ending.error else "")
        if run.job.id in refused or ending.outcome in ("snoozed", "handed_back", "expired"):
            _line(logging.INFO, run, what)
        elif move.state == "dead":
            _line(logging.ERROR, run, f"{what}; it is now dead\n{ending.traceback}".rstrip())
        else:
            _line(logging.WARNING, run, f"{what}; runs again in {max(0.0, move.due - ending.end):.0f} s")
    if len(rest) > shown:
        log.warning("%d more jobs did not succeed; each one's history has the reason", len(rest) - shown)


_QUIET = ("succeeded", "unstarted")


def _line(level: int, run: Run, text: str) -> None:
    queue, task = split_lane(run.job.lane)
    about = {"job_id": run.job.id, "task": task, "queue": queue, "attempt": read_past(run.job.past).charged + 1}
    log.log(level, "%s", text, extra={"stoker_job": about})
