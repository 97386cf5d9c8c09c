"""The app: where it keeps jobs, and everything that a program can ask of them."""

import threading
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any, TypeVar, overload

from msgspec.structs import replace

from stoker.client.alerts import Alerts
from stoker.client.declarations import Declarations
from stoker.client.handle import FlowInfo, Handle
from stoker.client.location import Location, locate, setting
from stoker.client.producer import Item, Producer, Request
from stoker.client.schedules import Schedules
from stoker.client.twins import iterate, on_connection, twin
from stoker.client.webhooks import Webhooks
from stoker.engine import control, reads
from stoker.engine.advance import catch_up
from stoker.engine.catalog import Catalog
from stoker.engine.submit import Receipt
from stoker.model import codec
from stoker.model.errors import InvalidInput, NotFound, TooLarge
from stoker.model.ids import is_id
from stoker.model.info import JobInfo, WorkerInfo
from stoker.model.options import DAY
from stoker.model.specs import FlowSpec, JobSpec, check_work
from stoker.model.stored import STATES, Job, split_lane
from stoker.model.values import Duration, brief, check_count, check_name, optional_seconds, seconds
from stoker.policy.layout import Submission
from stoker.store.contract import Store

R = TypeVar("R")

MAX_SUBMISSION_BYTES = 256 << 20


class Stoker(Alerts, Webhooks, Schedules, Declarations):
    """Connects to nothing until it is used. Safe to share between threads, and to use after a fork.

    `timeout` is how long a call waits for a store that is away. `max_payload` is in bytes, and `max_batch` in jobs.
    """

    # So that the first request doesn't wait for an import. Off in a worker's children, which rarely use the store.
    loads_drivers = True

    def __init__(
        self,
        url: str | None = None,
        *,
        dispatch: str | None = None,
        namespace: str | None = None,
        keep: Duration | None = DAY,
        timeout: Duration = 10,
        max_payload: int = codec.MAX_BYTES,
        max_batch: int = 100_000,
    ) -> None:
        self.keep = optional_seconds(keep, "keep")
        self.timeout = seconds(timeout, "timeout", positive=True)
        self.max_payload = check_count(max_payload, "max_payload")
        self.max_batch = check_count(max_batch, "max_batch")
        # Wraps each enqueue, and gives text to keep with its jobs. Tracing uses it.
        self.around_enqueue: Callable[[Sequence[Item]], AbstractContextManager[dict[str, str]]] | None = None
        self._lock = threading.Lock()
        self._asked = dispatch, namespace
        self._opened: tuple[Location, Catalog, Producer] | None = None
        super().__init__()
        if url is not None or setting("STOKER_URL"):  # so that a bad URL fails here
            self.use(url)
            if self.loads_drivers and self._opened:
                self._opened[1].store.load_driver()

    def use(self, url: str | None, *, dispatch: str | None = None, namespace: str | None = None) -> None:
        """Points the app at another store, as `--url` and tests do."""
        if self._opened is None:
            dispatch = dispatch or self._asked[0]
        location = locate(url, dispatch, namespace or self._asked[1], self.timeout)
        catalog = Catalog(location.open(), self.task_rules, self.queue_rules, self.keep)
        if catalog.store.label.startswith("sqlite:"):  # the full path, since the supervisor may be in another folder
            location = replace(location, url=catalog.store.label)
        self.close()
        self._opened = location, catalog, Producer(catalog, self.timeout)

    def _open(self) -> tuple[Location, Catalog, Producer]:
        while self._opened is None:
            with self._lock:
                if self._opened is None:
                    self.use(None)
        return self._opened

    @property
    def location(self) -> Location:
        return self._open()[0]

    @property
    def catalog(self) -> Catalog:
        return self._open()[1]

    @property
    def store(self) -> Store:
        return self._open()[1].store

    def close(self) -> None:
        """Drops this process's connections. The next call opens new ones."""
        if self._opened:
            self.store.close()

    def __repr__(self) -> str:
        return f"<Stoker {self.store.label if self._opened else 'stoker.db'}>"

    # Enqueueing

    def job(self, task: str, /, **arguments: Any) -> JobSpec[Any]:
        """A job by its task's name, for a program that may lack the task's code."""
        if check_name(task, "a task's name") in self.tasks:
            return self.tasks[task].job(**arguments)
        what = f"the arguments of {task}"
        return JobSpec(task, codec.PLAIN.encode(arguments, what, self.max_payload))

    @overload
    def enqueue(self, work: JobSpec[R], *, connection: object = None) -> Handle[R]: ...
    @overload
    def enqueue(self, work: FlowSpec | Submission, *, connection: object = None) -> Handle[Any]: ...

    def enqueue(self, work: Item, *, connection: object = None) -> Handle[Any]:
        """Stores a job or a flow. With `connection`, it does so in the caller's own SQL transaction."""
        return self._send([work] if type(work) is JobSpec else self._gather([work]), connection)[0]

    @overload
    async def aenqueue(self, work: JobSpec[R], *, connection: object = None) -> Handle[R]: ...
    @overload
    async def aenqueue(self, work: FlowSpec | Submission, *, connection: object = None) -> Handle[Any]: ...

    async def aenqueue(self, work: Item, *, connection: object = None) -> Handle[Any]:
        return (await self._asend([work] if type(work) is JobSpec else self._gather([work]), connection))[0]

    def enqueue_many(
        self, jobs: Iterable[JobSpec[R] | FlowSpec | Submission], *, connection: object = None
    ) -> list[Handle[R]]:
        """Stores all of them or none."""
        return self._send(self._gather(jobs), connection)

    async def aenqueue_many(
        self, jobs: Iterable[JobSpec[R] | FlowSpec | Submission], *, connection: object = None
    ) -> list[Handle[R]]:
        return await self._asend(self._gather(jobs), connection)

    def _gather(self, jobs: Iterable[Item]) -> list[Item]:
        if not isinstance(jobs, Iterable):
            raise InvalidInput(f"enqueue_many takes a list of jobs, not {brief(jobs)}")
        items = list(islice(jobs, self.max_batch + 1))
        self.check_size(items)
        return items

    def check_size(self, items: Sequence[Item]) -> None:
        payloads = [len(item.payload) for item in items if type(item) is JobSpec]
        count, size, stack = len(payloads), sum(payloads), [item for item in items if type(item) is not JobSpec]
        while stack and count <= self.max_batch:
            item = stack.pop()
            if isinstance(item, JobSpec):
                count, size = count + 1, size + len(item.payload)
            elif isinstance(item, FlowSpec):
                count += not item.members
                stack += item.members
            else:
                stack.append(item.work if isinstance(item, Submission) else check_work(item))
        if count > self.max_batch or len(items) > self.max_batch:
            raise TooLarge(f"one enqueue or flow holds at most {self.max_batch:,} jobs (the max_batch limit); split it")
        if size > max(MAX_SUBMISSION_BYTES, self.max_payload):
            raise TooLarge(f"one enqueue or flow holds at most {MAX_SUBMISSION_BYTES >> 20} MiB of arguments; split it")

    def _send(self, items: list[Item], connection: object) -> list[Handle[Any]]:
        _, catalog, producer = self._opened or self._open()
        joined = None if connection is None else catalog.store.joined(connection)
        if self.around_enqueue is None:
            return self._handles(items, producer.send(Request(items), joined))
        with self.around_enqueue(items) as meta:
            return self._handles(items, producer.send(Request(items, meta), joined))

    async def _asend(self, items: list[Item], connection: object) -> list[Handle[Any]]:
        if self.around_enqueue is None:
            return await self._arequest(Request(items), connection)
        with self.around_enqueue(items) as meta:
            return await self._arequest(Request(items, meta), connection)

    async def _arequest(self, request: Request, connection: object) -> list[Handle[Any]]:
        _, catalog, producer = self._open()
        if connection is None:
            return self._handles(request.items, await producer.asend(request))
        joined = catalog.store.joined(connection)
        return self._handles(request.items, await on_connection(connection, lambda: producer.send(request, joined)))

    def _handles(self, items: Sequence[Item], receipts: list[Receipt]) -> list[Handle[Any]]:
        return [
            Handle(self, item.work if isinstance(item, Submission) else item, receipt.id, receipt.created)
            for item, receipt in zip(items, receipts, strict=True)
        ]

    # Reading

    def get(self, id: str) -> JobInfo:
        """Raises `NotFound` if there is no such job."""
        if jobs := self._stored(id, bodies=True):
            return reads.describe(self.store, jobs)[0]
        raise self._missing(id, "job")

    def get_flow(self, id: str) -> FlowInfo:
        if is_id(id):
            catch_up(self.catalog, 0.1)
            if flow := control.read_flow(self.store, id):
                return FlowInfo(self, id, flow)
        raise self._missing(id, "flow")

    def jobs(
        self,
        *,
        state: str | None = None,
        queue: str | None = None,
        task: str | None = None,
        before: str | None = None,
        limit: int | None = None,
    ) -> Iterator[JobInfo]:
        """Newest first, fetched as they are read. `before` is a job's id, for paging."""
        where = reads.Filter(state, queue, task)
        if before is not None and not is_id(before):
            raise InvalidInput(f"before= takes a job's id, not {brief(before)}")
        size = 200 if limit is None else min(200, check_count(limit, "limit"))
        pages = reads.pages(self.store, where, before or "", size, bodies=True)
        return islice((info for page in pages for info in reads.describe(self.store, page)), limit)

    def ajobs(
        self,
        *,
        state: str | None = None,
        queue: str | None = None,
        task: str | None = None,
        before: str | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[JobInfo]:
        return iterate(self.jobs(state=state, queue=queue, task=task, before=before, limit=limit))

    def counts(self) -> dict[str, dict[str, int]]:
        """By queue and state. Each queue that has jobs lists every state."""
        counts: dict[str, dict[str, int]] = {}
        for (lane, state), count in sorted(self.store.counts().items()):
            counts.setdefault(split_lane(lane)[0], dict.fromkeys(STATES, 0))[state] += count
        return counts

    def workers(self) -> list[WorkerInfo]:
        return [worker for _, worker in reads.workers(self.store)]

    aget = twin(get)
    aget_flow = twin(get_flow)
    acounts = twin(counts)
    aworkers = twin(workers)

    # Acting

    def cancel(self, id: str) -> bool:
        """Cancels a job, stopping it if it is running, or a whole flow. False if it had already ended."""
        jobs = self._stored(id)
        if jobs and control.cancel(self.catalog, jobs):
            return True
        flow = self._flow_behind(id, jobs)
        if flow is None or flow.state != "running":
            return False
        control.cancel_flow(self.catalog, id)
        return True

    def retry(self, id: str) -> bool:
        """Gives a dead or cancelled job a fresh set of attempts, or resumes a flow. A scheduled job runs now.

        False if there was nothing to retry.
        """
        jobs = self._stored(id)
        if jobs and control.retry(self.catalog, jobs):
            return True
        flow = self._flow_behind(id, jobs)
        if flow is None or not (flow.counts["dead"] or flow.counts["cancelled"]):
            return False
        control.retry_flow(self.catalog, id)
        return True

    def delete(self, id: str) -> None:
        """Removes a job for good, and frees its key. A running job is stopped."""
        if not (jobs := self._stored(id)):
            raise self._missing(id, "job")
        if not control.delete(self.catalog, jobs) and self._stored(id):
            raise InvalidInput(f"job {id} belongs to a flow that is still running; cancel the flow first")

    def cancel_many(self, *, state: str | None = None, queue: str | None = None, task: str | None = None) -> int:
        """Acts on all the jobs that match, and returns how many changed. So do the next two."""
        return sum(self.each_page(control.cancel, reads.Filter(state, queue, task)))

    def retry_many(self, *, state: str = "dead", queue: str | None = None, task: str | None = None) -> int:
        return sum(self.each_page(control.retry, reads.Filter(state, queue, task)))

    def delete_many(self, *, state: str, queue: str | None = None, task: str | None = None) -> int:
        return sum(self.each_page(control.delete, reads.Filter(state, queue, task)))

    def each_page(self, action: Callable[[Catalog, list[Job]], int], where: reads.Filter) -> Iterator[int]:
        return (action(self.catalog, page) for page in reads.pages(self.store, where))

    def pause(self, queue: str) -> None:
        """Workers claim no more from the queue. It still takes new jobs, and those running finish."""
        control.set_paused(self.store, [check_name(queue, "a queue's name")], True)

    def resume(self, queue: str) -> None:
        control.set_paused(self.store, [check_name(queue, "a queue's name")], False)

    acancel = twin(cancel)
    aretry = twin(retry)
    adelete = twin(delete)
    acancel_many = twin(cancel_many)
    aretry_many = twin(retry_many)
    adelete_many = twin(delete_many)
    apause = twin(pause)
    aresume = twin(resume)

    def _stored(self, id: str, bodies: bool = False) -> list[Job]:
        return self.store.get([id], bodies) if is_id(id) else []

    def _flow_behind(self, id: str, jobs: list[Job]) -> FlowInfo | None:
        """A job that called `then` shares its id with the flow that it began."""
        try:
            return self.get_flow(id)
        except NotFound:
            if jobs:
                return None
            raise self._missing(id, "job or flow") from None

    def _missing(self, id: object, what: str) -> NotFound:
        if not is_id(id):
            return NotFound(f"there is no {what} {brief(id)}; an id is a string of 24 hex digits")
        return NotFound(f"there is no {what} {id} in {self.store.label}; it may be past its time to keep")
