"""Runs one attempt of a job through the middleware, and says how it ended."""

import asyncio
import inspect
import os
import sys
import threading
import time
from contextlib import ExitStack, nullcontext
from typing import Any, NoReturn

from stoker.client.app import Stoker
from stoker.client.context import JobContext, running
from stoker.client.task import Task
from stoker.model.details import Ending, Spec, read_past
from stoker.model.errors import Fail, InvalidInput, Stopped, StoreUnavailable
from stoker.model.failures import MAX_ERROR, describe, leaves
from stoker.model.options import RetryAfter, Snooze
from stoker.model.signals import line
from stoker.model.signature import UnknownArgument
from stoker.model.specs import group
from stoker.model.values import brief, printable
from stoker.policy.layout import Layout
from stoker.policy.outcomes import RETURNS_KEPT

STORE_AWAY_DELAY = 2.0

_BARE = nullcontext()
_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(after_in_child=_count_fork)


class Attempt(JobContext):
    """`clock` is the store's time less the monotonic time."""

    clock = 0.0
    interruptible = False  # only user code may have `Stopped` raised into it
    thread = 0  # the one that runs the handler
    _start = 0.0
    _forks = 0

    def run(self, app: Stoker) -> Ending:
        """For a `def` handler, where `arun` never waits. Call it in a context of its own."""
        try:
            self.arun(app).send(None)
        except StopIteration as done:
            ending: Ending = done.value
        return ending

    async def arun(self, app: Stoker) -> Ending:
        self._start, self._forks = time.monotonic() + self.clock, _forks
        running.set(self)
        task = app.tasks.get(self.stored.lane.partition("\t")[2])
        if task is None:  # the code on disk has changed since the worker started
            return self._ending("unknown", error=f"this child has no task {self.task}")
        try:
            arguments = task.signature.decode(self.stored.payload)
        except UnknownArgument as error:
            return self._ending("unknown", error=str(error))
        except Exception as error:
            return self._ending("failed", error=f"its stored arguments can't be read: {error}", final=True)
        value = None
        try:
            try:
                self.thread, self.interruptible = threading.get_ident(), True
                if self.stopped:
                    raise Stopped
                with self._wrapped(app) if app.middlewares else _BARE:
                    called = task.signature.call(arguments)
                    value = await called if task.is_async else _finished(called)
            finally:
                self.interruptible = False
        except BaseException as error:
            return self._raised(task, error)
        return self._returned(app, task, value)

    def _wrapped(self, app: Stoker) -> ExitStack:
        with ExitStack() as stack:
            for middleware in app.middlewares:
                stack.enter_context(middleware(self))
            return stack.pop_all()

    def _returned(self, app: Stoker, task: Task[..., Any, Any], value: Any) -> Ending:
        if self._forks != _forks:
            _end_fork(SystemExit())
        if self.stopped:  # it caught the exception, so what it returns is only part of the work
            return self._ending("stopped")
        ending = Ending("succeeded", self._start, 0.0, b"", self.tallies)
        try:
            if value is not None or not task.signature.may_return_none:
                ending.result = task.signature.result.encode(value, "the result can't be stored", app.max_payload)
            if task.expect and not task.expect(value):
                return self._ending("failed", error=f"the result {brief(value)} failed the task's expect=", final=True)
            if self.follow_up:
                added = self.follow_up[0] if len(self.follow_up) == 1 else group(self.follow_up)
                app.check_size([added])
                layout = Layout(app.catalog.task, lambda: time.monotonic() + self.clock, Spec(meta=self.meta or None))
                ending.then = line(layout.growth(added, self.stored, task.rules))
        except InvalidInput as error:
            return self._ending("failed", error=str(error), final=True)
        except Exception as error:
            failure = self._raised(task, error)
            failure.final = True  # the work is done, and doing it again would end the same way
            return failure
        ending.end = time.monotonic() + self.clock
        return ending

    def _raised(self, task: Task[..., Any, Any], error: BaseException) -> Ending:
        if self._forks != _forks:
            _end_fork(error)
        causes = leaves(error)  # a TaskGroup wraps whatever its tasks raise
        if all(isinstance(cause, Snooze) for cause in causes) and not self.stopped:
            return self._ending("snoozed", error=str(causes[0]), delay=_longest_wait(causes))
        summary, trace = describe(error)
        if self.stopped:
            return self._ending("stopped", traceback=trace)
        store_away = all(isinstance(cause, StoreUnavailable) for cause in causes)
        if store_away and read_past(self.stored.past).returns < RETURNS_KEPT:
            return self._ending("interrupted", error=summary, traceback=trace, delay=STORE_AWAY_DELAY)
        retried = any(isinstance(one, (*task.retry.on, RetryAfter)) for one in (error, *causes))
        final = not retried or any(isinstance(cause, Fail) for cause in causes)
        return self._ending("failed", error=summary, traceback=trace, final=final, delay=_longest_wait(causes))

    def _ending(self, outcome: Any, error: str = "", **fields: Any) -> Ending:
        end = time.monotonic() + self.clock
        return Ending(outcome, self._start, end, tallies=self.tallies, error=printable(error, MAX_ERROR), **fields)


def _finished(value: Any) -> Any:
    """An `async def` under an ordinary decorator looks like a `def`, and hands over its coroutine."""
    return asyncio.run(value) if inspect.iscoroutine(value) else value


def _longest_wait(causes: list[BaseException]) -> float:
    return max((cause.delay for cause in causes if isinstance(cause, Snooze | RetryAfter)), default=0.0)


def _end_fork(error: BaseException) -> NoReturn:
    """A handler's own fork has left the handler. If it went on, it would take this child's jobs."""
    status = (error.code or 0) if isinstance(error, SystemExit) else describe(error)[1]
    if not isinstance(status, int):
        print(status, file=sys.stderr, flush=True)
    os._exit(status if isinstance(status, int) else 1)
