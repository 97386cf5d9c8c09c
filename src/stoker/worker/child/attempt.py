"""Runs one attempt of a job through the middleware, and says how it ended."""

import threading
import time
from contextlib import ExitStack
from typing import Any

from stoker.client.app import Stoker
from stoker.client.context import JobContext, running
from stoker.client.task import Task
from stoker.model.details import Ending, Spec, read_past, read_spec
from stoker.model.errors import Fail, InvalidInput, RetryAfter, Stopped, StoreUnavailable
from stoker.model.failures import MAX_ERROR, describe
from stoker.model.options import Snooze
from stoker.model.signals import line
from stoker.model.signature import UnknownArgument
from stoker.model.values import MAX_SECONDS, brief, printable
from stoker.policy.layout import Layout
from stoker.policy.outcomes import RETURNS_KEPT

STORE_AWAY_DELAY = 2.0


class Attempt(JobContext):
    """`clock` is the store's time less the monotonic time."""

    clock = 0.0
    interruptible = False  # only user code may have `Stopped` raised into it
    thread = 0  # the one that runs the handler
    _start = 0.0

    def run(self, app: Stoker) -> Ending:
        """For a `def` handler. Call it in a context of its own."""
        prepared = self._prepare(app)
        if isinstance(prepared, Ending):
            return prepared
        task, arguments = prepared
        value = None
        try:
            try:
                self._enter()
                if app.middlewares:
                    with self._wrapped(app):
                        value = task.signature.call(arguments)
                else:
                    value = task.signature.call(arguments)
            finally:
                self.interruptible = False
        except BaseException as error:
            return self._raised(task, error)
        return self._returned(app, task, value)

    async def arun(self, app: Stoker) -> Ending:
        prepared = self._prepare(app)
        if isinstance(prepared, Ending):
            return prepared
        task, arguments = prepared
        value = None
        try:
            try:
                self._enter()
                if app.middlewares:
                    with self._wrapped(app):
                        value = await task.signature.call(arguments)
                else:
                    value = await task.signature.call(arguments)
            finally:
                self.interruptible = False
        except BaseException as error:
            return self._raised(task, error)
        return self._returned(app, task, value)

    def _prepare(self, app: Stoker) -> Ending | tuple[Task[..., Any, Any], dict[str, Any]]:
        self._start = time.monotonic() + self.clock
        running.set(self)
        task = app.tasks.get(self.stored.lane.partition("\t")[2])
        if task is None:  # the code on disk has changed since the worker started
            return self._ending("unknown", error=f"this child has no task {self.task}")
        try:
            return task, task.signature.decode(self.stored.payload)
        except UnknownArgument as error:
            return self._ending("unknown", error=str(error))
        except Exception as error:
            return self._ending("failed", error=f"its stored arguments can't be read: {error}", final=True)

    def _enter(self) -> None:
        self.thread, self.interruptible = threading.get_ident(), True
        if self.stopped:
            raise Stopped

    def _wrapped(self, app: Stoker) -> ExitStack:
        with ExitStack() as stack:
            for middleware in app.middlewares:
                stack.enter_context(middleware(self))
            return stack.pop_all()

    def _returned(self, app: Stoker, task: Task[..., Any, Any], value: Any) -> Ending:
        if self.stopped:  # it caught the exception, so what it returns is only part of the work
            return self._ending("stopped")
        ending = Ending("succeeded", self._start, 0.0, b"", self.tallies)
        try:
            if value is not None or not task.signature.may_return_none:
                ending.result = task.signature.result.encode(value, "the result can't be stored", app.max_payload)
            if task.expect and not task.expect(value):
                return self._ending("failed", error=f"the result {brief(value)} failed the task's expect=", final=True)
            if self.follow_up is not None:
                layout = Layout(app.catalog.task, lambda: time.monotonic() + self.clock, Spec(meta=self.meta or None))
                ending.then = line(layout.growth(self.follow_up, self.id, read_spec(self.stored.spec)))
        except InvalidInput as error:
            return self._ending("failed", error=str(error), final=True)
        except Exception as error:
            failure = self._raised(task, error)
            failure.final = True  # the work is done, and doing it again would end the same way
            return failure
        ending.end = time.monotonic() + self.clock
        return ending

    def _raised(self, task: Task[..., Any, Any], error: BaseException) -> Ending:
        if isinstance(error, Snooze) and not self.stopped:
            return self._ending("snoozed", error=str(error), delay=error.delay)
        summary, trace = describe(error)
        if self.stopped:
            return self._ending("stopped", traceback=trace)
        if isinstance(error, StoreUnavailable) and read_past(self.stored.past).returns < RETURNS_KEPT:
            return self._ending("interrupted", error=summary, traceback=trace, delay=STORE_AWAY_DELAY)
        final = isinstance(error, Fail) or not isinstance(error, (*task.retry.on, RetryAfter))
        delay = float(error.seconds) if isinstance(error, RetryAfter) and 0 < error.seconds < MAX_SECONDS else 0.0
        return self._ending("failed", error=summary, traceback=trace, final=final, delay=delay)

    def _ending(self, outcome: Any, error: str = "", **fields: Any) -> Ending:
        end = time.monotonic() + self.clock
        return Ending(outcome, self._start, end, tallies=self.tallies, error=printable(error, MAX_ERROR), **fields)
