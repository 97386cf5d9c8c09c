"""The backend for Django's tasks framework."""

from __future__ import annotations  # Django's classes are generic only in their stubs

from dataclasses import field, make_dataclass
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from stoker.contrib.django import discovery, handlers, results, transactions
from stoker.contrib.django.framework import BaseTaskBackend, Task, TaskResult, TaskResultDoesNotExist, signals
from stoker.contrib.django.project import app
from stoker.engine import reads
from stoker.model.details import Spec
from stoker.model.ids import is_id
from stoker.model.stored import Job, NewJob, split_lane
from stoker.model.values import brief
from stoker.policy.layout import Layout

# Django passes the decorator's other keywords to this class. `...` stands for "not given", since None has a meaning.
StokerTask: Any = make_dataclass(
    "StokerTask",
    [(option, Any, field(default=..., compare=False, repr=False)) for option in handlers.OPTIONS],
    bases=(Task,),
    frozen=True,
    kw_only=True,
)
StokerTask.__module__ = __name__


class StokerBackend(BaseTaskBackend):
    """OPTIONS holds defaults for its tasks, such as `retry` and `timeout`. The STOKER setting chooses the store."""

    task_class = StokerTask
    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        if unknown := self.options.keys() - handlers.OPTIONS:
            raise ImproperlyConfigured(
                f"TASKS[{alias!r}]['OPTIONS'] has no key {brief(unknown.pop())}; "
                f"it takes {', '.join(handlers.OPTIONS)}, and the store's settings go in STOKER"
            )

    def validate_task(self, task: Task[..., Any]) -> None:
        super().validate_task(task)
        handlers.declare(task, self.options)

    def enqueue(self, task: Task[..., Any], args: Any, kwargs: Any) -> Any:
        self.validate_task(task)
        meta = {results.POSITIONAL: str(len(args))} if args else {}
        if task.run_after:
            meta[results.RUN_AFTER] = task.run_after.isoformat()
        layout = Layout(app.catalog.task, app.store.now, Spec(meta=meta or None))
        submission = layout.submission(handlers.job(task, *args, **kwargs))
        app.enqueue(submission)
        result = results.as_result(task, _as_stored(submission.jobs[0]), [])
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult[..., Any]:
        pending = transactions.uncommitted(result_id)
        jobs = [_as_stored(pending)] if pending else app.store.get([result_id]) if is_id(result_id) else []
        name = split_lane(jobs[0].lane)[1] if jobs else ""
        if jobs and name not in app.tasks:
            discovery.discover()
        task = handlers.declared.get(app.tasks[name].name) if name in app.tasks else None
        if task is None:
            raise TaskResultDoesNotExist(result_id)
        return results.as_result(task, jobs[0], [] if pending else reads.describe(app.store, jobs)[0].attempts)


def _as_stored(job: NewJob) -> Job:
    return Job(job.id, job.lane, job.priority, app.store.now(), job.spec, job.payload, job.state, "", job.due)
