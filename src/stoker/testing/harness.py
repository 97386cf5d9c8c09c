"""What a test holds: the app on a throwaway store, its clock, and the calls that run its jobs."""

import asyncio
import contextvars
import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, closing, contextmanager
from datetime import datetime
from typing import Any, Self, TypeVar, cast

from stoker.client.app import Stoker
from stoker.engine import reads
from stoker.model.details import Ending
from stoker.model.errors import InvalidInput, JobFailed, StokerError
from stoker.model.info import JobInfo
from stoker.model.stored import PENDING
from stoker.model.values import Duration, brief, instant, moment, seconds
from stoker.store.sqlite import SqliteStore
from stoker.testing.worker import InlineWorker, Trial
from stoker.worker.child.lifespans import open_lifespans
from stoker.worker.child.link import JobLog

T = TypeVar("T")

MAX_ATTEMPTS = 10_000


class Harness:
    """A context manager. Inside it, the app keeps its jobs in an empty SQLite file, and its clock reads `start`."""

    def __init__(self, app: Stoker | None = None, *, start: datetime | None = None) -> None:
        if not isinstance(app, Stoker | None):
            raise InvalidInput(f"Harness takes a Stoker app, not {brief(app)}")
        self.app = app or Stoker()
        self._start = None if start is None else instant(start, "start")
        self._inline: InlineWorker | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        app = self.app
        with ExitStack() as cleanup:
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="stoker-test-"))
            cleanup.callback(vars(app).update, _opened=app._opened, _asked=app._asked)
            app._asked = None, None  # a dispatch= of the app's own doesn't go with SQLite
            app.use(f"sqlite:///{folder}/jobs.db")
            store = cast(SqliteStore, cleanup.enter_context(closing(app.store)))
            worker = InlineWorker(app, self._start or time.time())
            store.clock = lambda: worker.now
            worker.declare()
            self._inline, self._cleanup = worker, cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._inline = None
        self._cleanup.close()

    @property
    def _worker(self) -> InlineWorker:
        if self._inline is None:
            raise InvalidInput("a Harness works only inside its `with` block")
        return self._inline

    @property
    def now(self) -> datetime:
        return moment(self._worker.now)

    def advance(self, duration: Duration) -> None:
        """Moves the store's clock on, and runs nothing, as if the workers were down."""
        self._worker.declare()
        self._worker.now += seconds(duration, "the time to advance")

    def enqueued(self, task: Any = None, *, queue: str | None = None) -> list[JobInfo]:
        """The jobs that have yet to run, oldest first. `task` is a task or its name."""
        app = self._worker.app
        name = None if task is None else self._name_of(task)
        found = [job for state in PENDING for job in app.jobs(state=state, queue=queue, task=name)]
        return sorted(found, key=lambda job: job.id)

    def drain(
        self, duration: Duration = 0, *, raise_errors: bool = False, max_attempts: int = MAX_ATTEMPTS
    ) -> list[JobInfo]:
        """Runs jobs, one at a time, until none may start. Returns those that ran, as they stand afterwards.

        With a `duration`, that much time passes, and each retry, tick and delayed job runs at its moment.
        With `raise_errors`, the first failed attempt is recorded, and then its exception is raised here.
        """
        if asyncio._get_running_loop():
            raise InvalidInput("drain() can't run inside an event loop; write `await harness.adrain()`")
        session = _Drain(self._worker, duration, raise_errors, max_attempts)
        # The copy keeps what a lifespan sets in context variables from outlasting the drain.
        contextvars.copy_context().run(self._drain, session)
        return session.ran()

    def _drain(self, session: "_Drain") -> None:
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner, ExitStack() as resources:
            resources.enter_context(_job_logs(self._worker))
            open_lifespans(self.app, runner.get_loop(), resources)
            while trial := session.take():
                context = contextvars.copy_context()
                if self.app.tasks[trial.task].is_async:
                    session.settle(trial, runner.run(trial.arun(self.app), context=context))
                else:
                    session.settle(trial, context.run(trial.run, self.app))

    async def adrain(
        self, duration: Duration = 0, *, raise_errors: bool = False, max_attempts: int = MAX_ATTEMPTS
    ) -> list[JobInfo]:
        """`async def` handlers run on the caller's loop, and `def` handlers in a thread."""
        session = await self._blocking(_Drain, self._worker, duration, raise_errors, max_attempts)
        await asyncio.create_task(self._adrain(session))
        return await self._blocking(session.ran)

    async def _adrain(self, session: "_Drain") -> None:
        async with AsyncExitStack() as resources:
            resources.enter_context(_job_logs(self._worker))
            for lifespan in self.app.lifespans:
                manager = lifespan()
                if isinstance(manager, AbstractAsyncContextManager):
                    await resources.enter_async_context(manager)
                else:
                    resources.enter_context(manager)
            while trial := await self._blocking(session.take):
                is_async = self.app.tasks[trial.task].is_async
                work = trial.arun(self.app) if is_async else self._blocking(trial.run, self.app)
                session.settle(trial, await asyncio.create_task(work))
                if cast("asyncio.Task[None]", asyncio.current_task()).cancelling():  # the attempt absorbed it
                    raise asyncio.CancelledError

    async def _blocking(self, call: Callable[..., T], *args: Any) -> T:
        return await asyncio.to_thread(call, *args)

    def _name_of(self, task: Any) -> str:
        name = task if isinstance(task, str) else getattr(task, "module_path", None) or getattr(task, "name", None)
        if not isinstance(name, str):
            raise InvalidInput(f"enqueued() takes a task or its name, not {brief(task)}")
        if getattr(task, "app", self.app) is not self.app:
            raise InvalidInput(f"{name} belongs to another app than this harness's; give yours as Harness(app)")
        return name


class _Drain:
    def __init__(self, worker: InlineWorker, duration: Duration, raise_errors: bool, max_attempts: int) -> None:
        self._worker, self._raise_errors, self._max_attempts = worker, raise_errors, max_attempts
        self._until = worker.now + seconds(duration, "the time to drain for")
        self._ids: list[str] = []
        worker.declare()

    def take(self) -> Trial | None:
        trial = self._worker.take(self._until)
        if trial and len(self._ids) >= self._max_attempts:
            self._worker.settle(trial, Ending("unstarted", self._worker.now, self._worker.now))
            raise StokerError(
                f"jobs keep coming after {self._max_attempts:,} attempts, now of {trial.task}; "
                "if that is no endless loop, raise max_attempts="
            )
        return trial

    def settle(self, trial: Trial, ending: Ending) -> None:
        self._ids.append(trial.id)
        self._worker.settle(trial, ending)
        if trial.ends_the_test() or (self._raise_errors and ending.outcome == "failed"):
            raise trial.error or JobFailed(f"job {trial.id} ({trial.task}) failed: {ending.error}")

    def ran(self) -> list[JobInfo]:
        store = self._worker.app.store
        return reads.describe(store, store.get(list(dict.fromkeys(self._ids))))


@contextmanager
def _job_logs(worker: InlineWorker) -> Iterator[None]:
    root, handler = logging.getLogger(), JobLog(cast(Any, worker))
    level = root.level
    root.setLevel(min(level, logging.INFO))
    root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)
        root.setLevel(level)
