"""A worker's decisions, taken one job at a time and without children."""

import asyncio
import time
from typing import Any

from stoker.client.app import Stoker
from stoker.client.context import JobContext
from stoker.client.task import Task
from stoker.engine import advance, limits, schedules
from stoker.model.details import Ending, ProgressNote
from stoker.model.errors import Stopped
from stoker.model.ids import new_token
from stoker.model.options import Snooze
from stoker.model.signals import lines
from stoker.model.stored import Job, Survey, split_lane
from stoker.policy import outcomes
from stoker.policy.limits import Gates, gates_of
from stoker.policy.turns import Turns
from stoker.worker.child.attempt import Attempt
from stoker.worker.frames import Logged
from stoker.worker.runs import Diary

NAME = "test"
PROMOTE_BATCH = 1000


class Trial(Attempt):
    """An attempt that keeps what its handler raised."""

    def __init__(self, job: Job, host: "InlineWorker", gates: Gates) -> None:
        super().__init__(job, host)
        self.gates, self.diary = gates, Diary()
        self.error: BaseException | None = None

    def _raised(self, task: Task[..., Any, Any], error: BaseException) -> Ending:
        self.error = None if isinstance(error, Snooze | Stopped) else error
        return super()._raised(task, error)

    def ends_the_test(self) -> bool:
        """Ctrl-C, a test's time limit, `pytest.fail` and the like aren't the job's to swallow."""
        if isinstance(self.error, asyncio.CancelledError):
            return False
        return self.error is not None and not isinstance(self.error, Exception | SystemExit)


class InlineWorker:
    """Time stands still, apart from what handlers take and what the test adds to `now`."""

    def __init__(self, app: Stoker, now: float) -> None:
        self.app, self.now, self._started = app, now, now
        self._turns = Turns()

    def is_draining(self) -> bool:
        return False

    def report(self, job: JobContext) -> None:
        if isinstance(job, Trial):
            job.diary.progress = ProgressNote(job.stored.token, job.latest, job.tallies)

    def send_from(self, job: JobContext, frame: Logged) -> None:
        if isinstance(job, Trial) and job.host is self:
            job.diary.write(frame.text)

    def declare(self) -> None:
        self.app.catalog.publish()
        schedules.declare(self.app.store, self.app.declared_schedules)

    def take(self, until: float) -> Trial | None:
        """The next job that may start. While there is none, the clock moves on, though not past `until`."""
        while True:
            survey = self._upkeep()
            heads = [head for head in survey.heads if self._serves(head.lane, survey)]
            if heads:
                for job in self.app.store.claim(NAME, new_token(), self._turns.share(heads, 1)):
                    if trial := self._admit(job):
                        return trial
            elif self.now < until:
                self.now = min([until, *self._dues(survey).values()])
            else:
                return None

    def settle(self, trial: Trial, ending: Ending) -> None:
        self.now = max(self.now, ending.end)
        move = outcomes.after_attempt(trial.stored, ending, self.app.catalog.rules_of(trial.stored))
        move.notes = [*move.notes, *trial.diary.notes(trial.stored)]
        self.app.store.settle([move], lines(limits.frees(trial.stored, trial.gates)))

    def _upkeep(self) -> Survey:
        catalog = self.app.catalog
        while True:
            survey = catalog.store.survey()
            due = [kind for kind, when in self._dues(survey).items() if when <= self.now]
            if "job" in due:
                catalog.store.promote(PROMOTE_BATCH)
            elif survey.signals or set(due) & set(advance.KINDS):
                advance.advance(catalog, due)
            elif "schedule" in due:
                schedules.tick(catalog, self._started)
            else:
                return survey

    @staticmethod
    def _dues(survey: Survey) -> dict[str, float]:
        dues = {kind: survey.next_record.get(kind, 0.0) for kind in (*advance.KINDS, "schedule")}
        return {kind: when for kind, when in (dues | {"job": survey.next_job}).items() if when}

    def _serves(self, lane: str, survey: Survey) -> bool:
        queue, task = split_lane(lane)
        return task in self.app.tasks and queue not in survey.paused

    def _admit(self, job: Job) -> Trial | None:
        catalog = self.app.catalog
        gates = gates_of(catalog.rules_of(job), catalog.queue(*split_lane(job.lane)), job.payload)
        if gates and not limits.admit(catalog.store, NAME, [(job, gates)], 1).admitted:
            return None
        trial = Trial(job, self, gates)
        if outcomes.has_expired(job, self.now):
            self.settle(trial, Ending("expired", self.now, self.now))
            return None
        trial.clock = self.now - time.monotonic()
        return trial
