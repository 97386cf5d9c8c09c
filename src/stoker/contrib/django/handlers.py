"""Declares each of Django's tasks on the Stoker app, with a handler that sends Django's signals."""

from __future__ import annotations  # Django's classes are generic only in their stubs

import functools
import inspect
import json
import threading
import traceback
from typing import Any, ParamSpec, TypeVar

from asgiref.sync import sync_to_async
from django.utils import timezone

from stoker.client.context import current_job
from stoker.client.task import Task as StokerTask
from stoker.contrib.django import results
from stoker.contrib.django.framework import Task, TaskContext, TaskError, TaskResultStatus, normalize_json, signals
from stoker.contrib.django.project import app
from stoker.engine import reads
from stoker.engine.patience import patiently
from stoker.model.errors import InvalidInput
from stoker.model.options import Snooze
from stoker.model.specs import JobSpec
from stoker.model.values import brief

P = ParamSpec("P")
R = TypeVar("R")

OPTIONS = ("aliases", "retry", "timeout", "run_in", "expect", "on_dead", "keep", "limit", "silence", "allow_empty")

declared: dict[str, Task[..., Any]] = {}
_lock = threading.RLock()


def declare(task: Task[..., Any], defaults: dict[str, Any] | None = None) -> StokerTask[..., Any, Any]:
    """A task that is decorated again, as when its module is reloaded, replaces the old one."""
    name = task.module_path
    with _lock:
        if name not in declared or declared[name].func is not task.func:
            if declared.pop(name, None):
                for old in name, *app.task_rules[name].aliases:
                    del app.tasks[old], app.task_rules[old]
            given = {option: value for option in OPTIONS if (value := getattr(task, option, ...)) is not ...}
            options = (defaults or {}) | given
            if isinstance(options.get("on_dead"), Task):
                options["on_dead"] = declare(options["on_dead"])
            app.task(_handler(task), name=name, queue=task.queue_name, priority=int(task.priority), **options)
            declared[name] = task
        return app.tasks[name]


def job(task: Task[P, R], /, *args: P.args, **kwargs: P.kwargs) -> JobSpec[R]:
    """A call of one of Django's tasks as a Stoker job, for flows, schedules and keys."""
    if not isinstance(task, Task):
        raise InvalidInput(f"job() takes a task made with Django's @task, not {brief(task)}")
    run_after = task.run_after
    if run_after and timezone.is_naive(run_after):
        run_after = timezone.make_aware(run_after)
    made: JobSpec[R] = declare(task).job(*_as_json(args), **_as_json(kwargs))
    return made.options(queue=task.queue_name, priority=int(task.priority), at=run_after)


def _as_json(value: Any) -> Any:
    """What any backend that stores its tasks would give back."""
    return json.loads(json.dumps(normalize_json(value)))


def _handler(task: Task[..., Any]) -> Any:
    def run(*args: Any, **kwargs: Any) -> Any:
        attempt = _Attempt(task)
        try:
            value = _as_json(task.func(*attempt.leading, *args, **kwargs))
        except BaseException as error:
            attempt.fail(error)
            raise
        attempt.succeed(value)
        return value

    async def arun(*args: Any, **kwargs: Any) -> Any:
        attempt = await sync_to_async(_Attempt)(task)
        try:
            value = _as_json(await task.func(*attempt.leading, *args, **kwargs))
        except BaseException as error:
            await sync_to_async(attempt.fail)(error)
            raise
        await sync_to_async(attempt.succeed)(value)
        return value

    handler: Any = functools.wraps(task.func)(arun if inspect.iscoroutinefunction(task.func) else run)
    handler.__signature__ = inspect.Signature(results.parameters_of(task))
    return handler


class _Attempt:
    def __init__(self, task: Task[..., Any]) -> None:
        stored = current_job().stored
        attempts = patiently(lambda: reads.describe(app.store, [stored]))[0].attempts
        self._result = results.as_result(task, stored, attempts)
        self._sender = type(task.get_backend())
        self.leading = [TaskContext(task_result=self._result)] if task.takes_context else []
        signals.task_started.send(self._sender, task_result=self._result)

    def succeed(self, value: Any) -> None:
        self._finish(status=TaskResultStatus.SUCCESSFUL, _return_value=value)

    def fail(self, error: BaseException) -> None:
        """Call it in the `except` block, where Django's log finds the exception."""
        if not isinstance(error, Snooze):
            path = f"{type(error).__module__}.{type(error).__qualname__}"
            trace = "".join(traceback.format_exception(error))
            self._result.errors.append(TaskError(exception_class_path=path, traceback=trace))
            self._finish(status=TaskResultStatus.FAILED)

    def _finish(self, **fields: Any) -> None:
        """A receiver's error is logged, and doesn't make finished work run again."""
        results.amend(self._result, finished_at=timezone.now(), **fields)
        signals.task_finished.send_robust(self._sender, task_result=self._result)
