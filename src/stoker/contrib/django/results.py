"""Shows a Stoker job as Django's TaskResult."""

from __future__ import annotations  # Django's classes are generic only in their stubs

import builtins
import inspect
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.conf import settings
from django.utils import timezone

from stoker.contrib.django.framework import Task, TaskError, TaskResult, TaskResultStatus
from stoker.engine.reads import plain
from stoker.model.details import read_past, read_spec
from stoker.model.info import Attempt
from stoker.model.stored import FINAL, Job, split_lane
from stoker.model.values import moment

# Stoker keeps arguments by name, so these entries of a job's meta keep how they were given.
POSITIONAL = "django.positional"
RUN_AFTER = "django.run_after"

_STATUSES = {"running": "RUNNING", "succeeded": "SUCCESSFUL", "dead": "FAILED", "cancelled": "FAILED"}
_FAILURES = ("failed", "timeout", "crashed", "lost")


def parameters_of(task: Task[..., Any]) -> list[inspect.Parameter]:
    """Without `context`, and without hints: Django promises a task plain JSON, whatever its hints say."""
    every = list(inspect.signature(task.func).parameters.values())
    return [one.replace(annotation=one.empty) for one in every[task.takes_context :]]


def as_result(task: Task[..., Any], job: Job, attempts: Sequence[Attempt]) -> TaskResult[..., Any]:
    meta = read_spec(job.spec).meta or {}
    args, kwargs = _as_given(task, plain(job.payload), int(meta.get(POSITIONAL, 0)))
    errors = [TaskError(exception_class_path=_class_of(one), traceback=one.traceback or one.error or "")
              for one in attempts if one.outcome in _FAILURES]  # fmt: skip
    if job.state == "cancelled":
        errors.append(TaskError(exception_class_path="stoker.JobCancelled", traceback=read_past(job.past).error))
    run_after = datetime.fromisoformat(meta[RUN_AFTER]) if RUN_AFTER in meta else None
    result: TaskResult[..., Any] = TaskResult(
        task=_as_enqueued(task, priority=job.priority, queue_name=split_lane(job.lane)[0], run_after=run_after),
        id=job.id,
        status=TaskResultStatus(_STATUSES.get(job.state, "READY")),
        enqueued_at=_local(moment(job.created)),
        started_at=_local(attempts[0].start) if attempts else None,
        last_attempted_at=_local(attempts[-1].start) if attempts else None,
        finished_at=_local(moment(job.ended)) if job.state in FINAL else None,
        args=args,
        kwargs=kwargs,
        backend=task.backend,
        errors=errors,
        worker_ids=[one.worker for one in attempts],
    )
    amend(result, _return_value=plain(job.result))
    return result


def amend(frozen: object, **fields: Any) -> None:
    for name, value in fields.items():
        object.__setattr__(frozen, name, value)


def _as_enqueued(task: Task[..., Any], **fields: Any) -> Task[..., Any]:
    """Unlike `using`, this accepts a queue that QUEUES doesn't list: the job is in it already."""
    made = object.__new__(type(task))
    amend(made, **{name: getattr(task, name) for name in task.__dataclass_fields__} | fields)
    return made


def _as_given(task: Task[..., Any], by_name: Any, positional: int) -> tuple[list[Any], dict[str, Any]]:
    if not isinstance(by_name, dict):
        return [], {}
    args: list[Any] = []
    for parameter in parameters_of(task):
        if parameter.name in by_name and parameter.kind is parameter.VAR_POSITIONAL:
            args += by_name.pop(parameter.name)
        elif parameter.name in by_name and len(args) < positional:
            args.append(by_name.pop(parameter.name))
    return args, by_name


def _class_of(attempt: Attempt) -> str:
    """A traceback gives the class's module, where the one-line error gives only its name."""
    if attempt.outcome == "timeout":
        return "builtins.TimeoutError"
    name = (attempt.error or "").partition(":")[0]
    if attempt.traceback and name.isidentifier():
        if paths := re.findall(rf"^[ |]*([\w.<>]+\.{name})(?::|$)", attempt.traceback, re.MULTILINE):
            return str(paths[-1])
        if hasattr(builtins, name):
            return f"builtins.{name}"
    return "stoker.JobFailed"


def _local(when: datetime) -> datetime:
    return when if settings.USE_TZ else timezone.make_naive(when)
