"""Turns request bodies into jobs and flows. Arguments stay the bytes that were sent, checked by the task's hints."""

from typing import Any

import msgspec

from stoker.client.app import Stoker
from stoker.client.task import Task
from stoker.model import codec
from stoker.model.alerts import ALERT_QUEUE
from stoker.model.errors import InvalidArguments, InvalidInput, TooLarge
from stoker.model.specs import MAX_NESTING, JobSpec, Work, chain, group
from stoker.model.values import brief
from stoker.web.api import shapes
from stoker.web.api.call import decode

BUILT_IN = "stoker."


def is_open(task: Task[..., Any, Any]) -> bool:
    """Built-in tasks have routes of their own, which check more than their hints do."""
    return not task.name.startswith(BUILT_IN)


def read_job(app: Stoker, body: bytes) -> list[Work]:
    return [_job(app, decode(body, shapes.Job))]


def read_batch(app: Stoker, body: bytes) -> list[Work]:
    builder = Builder(app)
    return [builder.job(job, f"$.jobs[{index}]") for index, job in enumerate(decode(body, shapes.Batch).jobs)]


def read_flow(app: Stoker, body: bytes) -> list[Work]:
    work = Builder(app).work(decode(body, shapes.Work), "$")
    return [group(work) if isinstance(work, JobSpec) else work]


def read_webhook(app: Stoker, body: bytes) -> list[Work]:
    hook = decode(body, shapes.Webhook)
    raw = bytes(hook.payload)
    try:
        codec.check_size(raw, "the payload", app.max_payload)
        payload = msgspec.json.decode(raw)
    except msgspec.DecodeError as error:
        raise InvalidArguments(f"the payload: {error}") from None
    return [app.webhook(hook.url, payload, headers=hook.headers, secret=hook.secret)]


class Builder:
    """Builds one request's jobs, and names the path to the part that is wrong."""

    def __init__(self, app: Stoker) -> None:
        self._app, self._jobs, self._flows = app, 0, 0

    def job(self, job: shapes.Job, path: str) -> JobSpec[Any]:
        self._jobs += 1
        if self._jobs > self._app.max_batch:
            raise TooLarge(f"one request holds at most {self._app.max_batch:,} jobs (the max_batch limit); split it")
        try:
            return _job(self._app, job)
        except InvalidInput as error:
            raise type(error)(f"{error} - at `{path}`") from None

    def work(self, work: shapes.Work, path: str, depth: int = 1) -> Work:
        if work.task:
            return self.job(work, path)
        if depth > MAX_NESTING:
            raise TooLarge(f"flows nest at most {MAX_NESTING} deep - at `{path}`")
        field, given = ("group", work.group or []) if work.chain is None else ("chain", work.chain)
        self._flows += 1
        if self._flows > self._app.max_batch:
            raise TooLarge(f"one flow holds at most {self._app.max_batch:,} chains and groups (the max_batch limit)")
        members = [self.work(member, f"{path}.{field}[{index}]", depth + 1) for index, member in enumerate(given)]
        return group(members) if work.chain is None else chain(members, on_failure=work.on_failure or "stop")


def _job(app: Stoker, job: shapes.Job) -> JobSpec[Any]:
    task = app.tasks.get(job.task)
    if task is None or not is_open(task):
        raise InvalidInput(f"there is no task {brief(job.task)}; /openapi.json lists the tasks")
    payload = bytes(job.args)
    try:
        codec.check_size(payload, task.name, app.max_payload)
    except msgspec.DecodeError as error:  # a number that no float can hold
        raise InvalidArguments(f"{task.name}: {error}") from None
    task.signature.decode(payload)
    spec: JobSpec[Any] = JobSpec(task.name, payload, task.rules, task.signature)
    if job.options() == shapes.NO_OPTIONS:
        return spec
    if job.queue == ALERT_QUEUE:  # one child serves it, and a job there would hold up @app.on_alert
        raise InvalidInput(f"the queue {ALERT_QUEUE} is only for alerts")
    return spec.options(delay=job.delay, at=job.at, priority=job.priority, queue=job.queue, expires=job.expires)
