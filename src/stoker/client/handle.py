"""What an enqueue gives back, and the view of a flow."""

import math
import time
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, cast

from msgspec import Struct

from stoker.client.twins import in_thread, twin
from stoker.engine import control, reads
from stoker.model.details import read_past
from stoker.model.errors import JobCancelled, JobFailed, NotFound, StoreUnavailable
from stoker.model.info import JobInfo
from stoker.model.specs import FlowSpec, JobSpec, R_co, Work
from stoker.model.stored import FINAL, Job, split_lane
from stoker.model.values import Duration, moment, optional_seconds
from stoker.policy.flows import RESULTS, Flow

if TYPE_CHECKING:
    from stoker.client.app import Stoker

_PENDING: Any = object()


class Handle(Struct, Generic[R_co], eq=False, gc=False):
    """An enqueued job or flow. `created` is False where an earlier one matched its key."""

    _app: "Stoker"
    _work: Work
    id: str
    created: bool

    def result(self, timeout: Duration | None = None) -> R_co:
        """Waits for the result. A flow's is its last job's, or a list where it ends with a group or a `then`."""
        pauses = self._pauses(timeout)
        while (value := self._look()) is _PENDING:
            time.sleep(next(pauses))
        return cast(R_co, value)

    async def aresult(self, timeout: Duration | None = None) -> R_co:
        import asyncio

        pauses = self._pauses(timeout)
        while (value := await in_thread(self._look)) is _PENDING:
            await asyncio.sleep(next(pauses))
        return cast(R_co, value)

    def cancel(self) -> bool:
        return self._app.cancel(self.id)

    acancel = twin(cancel)

    def _pauses(self, timeout: Duration | None) -> Iterator[float]:
        limit, start = optional_seconds(timeout, "timeout"), time.monotonic()

        def pauses() -> Iterator[float]:
            while (waited := time.monotonic() - start) < (math.inf if limit is None else limit):
                yield min(0.0005 + waited / 10, 0.2, math.inf if limit is None else limit - waited)
            raise TimeoutError(f"{self.id} has not finished after {limit:g} s; is a worker running?")

        return pauses()

    def _look(self) -> Any:
        try:
            return self._flow_result() if isinstance(self._work, FlowSpec) else self._job_result()
        except StoreUnavailable:
            return _PENDING

    def _job_result(self) -> Any:
        store = self._app.store
        found = store.get([self.id], bodies=False)
        if found and found[0].state == "succeeded":
            found = store.get([self.id])
        if not found:
            raise NotFound(f"job {self.id} doesn't exist: it was deleted or rolled back, or its time to keep ran out")
        job = found[0]
        if job.state == "succeeded":
            return result_of(self._app, job)
        if job.state in FINAL:
            raise _failure(job)
        return _PENDING

    def _flow_result(self) -> Any:
        flow = control.read_flow(self._app.store, self.id)
        if flow is None:
            raise NotFound(f"flow {self.id} doesn't exist: it was rolled back, or its time to keep ran out")
        if flow.state == "running":
            return _PENDING
        if flow.state != "succeeded":
            members = (job for page in reads.member_pages(self._app.store, f"{self.id}/") for job in page)
            cause = next((job for job in members if job.state == flow.state == "dead"), None)
            if cause:
                raise _failure(cause)
            raise (JobFailed if flow.state == "dead" else JobCancelled)(f"flow {self.id} is {flow.state}")
        jobs = reads.inputs(self._app.store, self.id)
        results = [result_of(self._app, job) for job in jobs]
        last = self._work
        while isinstance(last, FlowSpec) and last.ordered and last.members:
            last = last.members[-1]
        # What `then` added stands in for a job, and is a list however many jobs that is.
        alone = (
            isinstance(last, JobSpec)
            and len(jobs) == 1
            and self._app.store.members(f"{self.id}/{RESULTS}/{jobs[0].id}", "", 1)
        )
        return results[0] if alone else results

    def __repr__(self) -> str:
        return f"<Handle {self.id}>"


def _failure(job: Job) -> Exception:
    what = f"job {job.id} ({split_lane(job.lane)[1]})"
    if job.state == "dead":
        return JobFailed(f"{what} is dead: {read_past(job.past).error}")
    return JobCancelled(f"{what} will not run: {read_past(job.past).error}")


def result_of(app: "Stoker", job: Job) -> Any:
    """Rebuilt by the task's return hint, where this program has the task. None unless the job succeeded."""
    if job.state != "succeeded" or not job.result:
        return None
    task = app.tasks.get(split_lane(job.lane)[1])
    return task.signature.result.decode(job.result) if task else reads.plain(job.result)


class FlowInfo:
    def __init__(self, app: "Stoker", id: str, flow: Flow) -> None:
        self._app, self.id, self.state, self.tallies, self.key = app, id, flow.state, flow.tallies, flow.key
        self.counts = {
            "unfinished": flow.open,
            "succeeded": flow.succeeded,
            "dead": flow.dead,
            "cancelled": flow.cancelled,
        }
        self.created = moment(flow.created)
        self.ended = moment(flow.ended) if flow.ended else None

    @cached_property
    def jobs(self) -> list[JobInfo]:
        """Every member, in the order in which they were made. Fetched when first read."""
        store = self._app.store
        pages = [store.get([self.id]), *reads.member_pages(store, f"{self.id}/", bodies=True)]
        return sorted((info for page in pages for info in reads.describe(store, page)), key=lambda info: info.id)

    async def ajobs(self) -> list[JobInfo]:
        return await in_thread(lambda: self.jobs)

    def __repr__(self) -> str:
        return f"<FlowInfo {self.id} {self.state} {self.counts}>"
