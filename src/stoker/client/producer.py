"""Enqueues with group commit: one write is in flight, and whatever arrives meanwhile shares the next."""

import contextlib
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, cast

from stoker.client.twins import in_thread
from stoker.engine.catalog import Catalog
from stoker.engine.patience import patiently
from stoker.engine.submit import Receipt, submit
from stoker.model.details import Spec
from stoker.model.errors import EnqueueUnknown, StoreUnavailable
from stoker.model.specs import JobSpec, Work
from stoker.model.stored import Change, NewJob
from stoker.policy.layout import NO_SPEC, Layout, Submission
from stoker.store.contract import Store

if TYPE_CHECKING:
    import asyncio

Item = Work | Submission

# Anything larger goes by itself, so that it holds nobody up.
SMALL_ITEMS = 20
SMALL_BYTES = 1 << 16
MAX_SHARING = 1000


class Request:
    __slots__ = ("answer", "claims", "items", "meta", "queued", "waiter")

    def __init__(
        self, items: Sequence[Item], meta: dict[str, str] | None = None, claims: Sequence[tuple[str, str]] | None = None
    ) -> None:
        self.items, self.meta, self.claims = items, meta, claims
        self.answer: list[Receipt] | Exception = []
        self.queued = 0.0
        self.waiter: Any = None  # a lock to release, or a future to resolve

    def is_small(self) -> bool:
        for item in self.items[: SMALL_ITEMS + 1]:
            if type(item) is not JobSpec or len(item.payload) > SMALL_BYTES:
                return False
        return len(self.items) <= SMALL_ITEMS

    def receipts(self) -> list[Receipt]:
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer


class Producer:
    """Gives up on a store that stays away for `patience` seconds."""

    def __init__(self, catalog: Catalog, patience: float) -> None:
        self._catalog, self._patience = catalog, patience
        self._layout = Layout(catalog.task, catalog.store.now)
        self._reset()
        _producers.add(self)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._waiting: deque[Request] = deque()
        self._busy = False
        self._nudges: SimpleQueue[Callable[[], None] | None] | None = None

    def send(self, request: Request, joined: Store | None = None) -> list[Receipt]:
        if joined or not request.is_small():
            self._write([request], joined)
            return request.receipts()
        with self._lock:
            leads, self._busy = not self._busy, True
            if not leads:
                request.queued, request.waiter = time.monotonic(), threading.Lock()
                request.waiter.acquire()
                self._waiting.append(request)
        if not leads:
            request.waiter.acquire()
            return request.receipts()
        try:
            self._write([request])
        finally:
            with self._lock:
                self._busy = bool(self._waiting)
                if self._busy:
                    self._nudge()
        return request.receipts()

    async def asend(self, request: Request) -> list[Receipt]:
        import asyncio

        if not request.is_small():
            return await in_thread(self.send, request)
        request.queued, request.waiter = time.monotonic(), asyncio.get_running_loop().create_future()
        with self._lock:
            self._waiting.append(request)
            if not self._busy:
                self._busy = True
                self._nudge()
        await request.waiter
        return request.receipts()

    def _nudge(self) -> None:
        if self._nudges is None:
            self._nudges = SimpleQueue()
            threading.Thread(target=_serve, args=(self._nudges,), name="stoker-enqueue", daemon=True).start()
            weakref.finalize(self, self._nudges.put, None)
        self._nudges.put(self._drain)

    def _drain(self) -> None:
        while True:
            with self._lock:
                requests = [self._waiting.popleft() for _ in range(min(MAX_SHARING, len(self._waiting)))]
                self._busy = bool(requests)
            if not requests:
                return
            self._write(requests)
            if isinstance(trouble := requests[0].answer, StoreUnavailable):
                requests += self._out_of_patience(StoreUnavailable(str(trouble.__cause__ or trouble)))
            futures: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
            for request in requests:
                if hasattr(request.waiter, "get_loop"):
                    futures.setdefault(request.waiter.get_loop(), []).append(request.waiter)
                else:
                    request.waiter.release()
            for loop, waiting in futures.items():
                with contextlib.suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(_resolve, waiting)

    def _out_of_patience(self, error: StoreUnavailable) -> list[Request]:
        """Those that have waited all this time behind a failed write needn't wait as long again for their own."""
        late, oldest = [], time.monotonic() - self._patience
        with self._lock:
            while self._waiting and self._waiting[0].queued < oldest:
                late.append(self._waiting.popleft())
                late[-1].answer = error
        return late

    def _write(self, requests: list[Request], joined: Store | None = None) -> None:
        request, catalog = requests[0], self._catalog
        if joined or len(requests) > 1 or request.meta or not (jobs := self._plain_jobs(request.items)):
            return self._write_any(requests, joined, self._patience)
        start = time.monotonic()
        try:
            catalog.store.commit(Change(jobs))
            request.answer = [Receipt(job.id, True, "ready") for job in jobs]
        except StoreUnavailable as error:
            works = cast("Sequence[Work]", request.items)
            request.items = [Submission(job.id, work, (job,)) for job, work in zip(jobs, works, strict=True)]
            if (patience := self._patience - (time.monotonic() - start)) > 0:
                self._write_any(requests, None, patience, error.in_doubt)
            else:
                request.answer = _for_caller(error, request.items)
        except Exception as error:
            request.answer = error
        return None

    def _plain_jobs(self, items: Sequence[Item]) -> list[NewJob] | None:
        """Most jobs have no key, time, limit or cap, so nothing needs deciding and one commit stores them."""
        queues, jobs = self._catalog.queues, []
        for item in items:
            if type(item) is not JobSpec or not (rules := item.rules) or rules.unique or rules.limit:
                return None
            if item.key or item.delay or item.at or item.expires_in or item.expires_at:
                return None
            if queues and (queue := queues.get(item.queue or rules.queue)) and (queue.limit or queue.max_size):
                return None
            jobs.append(self._layout.job(item, rules, NO_SPEC))
        return jobs

    def _write_any(
        self, requests: list[Request], joined: Store | None, patience: float, in_doubt: bool = False
    ) -> None:
        catalog = self._catalog.reading(joined) if joined else self._catalog
        batches: Sequence[Sequence[Item]] = [request.items for request in requests]
        answers: Sequence[list[Receipt] | Exception]
        try:
            batches = made = patiently(lambda: [_lay_out(catalog, one) for one in requests], 0 if joined else patience)
            repeat = any(type(item) is Submission for request in requests for item in request.items)
            answers = submit(joined or catalog.store, catalog, made, patience, repeat, in_doubt)
        except Exception as error:
            answers = [error] * len(requests)
        for request, batch, answer in zip(requests, batches, answers, strict=True):
            request.answer = _for_caller(answer, batch) if isinstance(answer, StoreUnavailable) else answer


def _for_caller(error: StoreUnavailable, jobs: Sequence[Item]) -> StoreUnavailable:
    if not error.in_doubt:
        return error
    unknown = EnqueueUnknown(f"the store may or may not have kept the jobs; enqueue error.jobs again: {error}", jobs)
    unknown.__cause__ = error
    return unknown


def _lay_out(catalog: Catalog, request: Request) -> list[Submission]:
    layout = Layout(catalog.task, catalog.store.now, Spec(meta=request.meta) if request.meta else NO_SPEC)
    made = []
    for index, item in enumerate(request.items):
        if not isinstance(item, Submission):
            item = layout.submission(item, request.claims[index] if request.claims else None)
        elif request.meta:
            item.add_meta(request.meta)
        made.append(item)
    return made


def _serve(nudges: "SimpleQueue[Callable[[], None] | None]") -> None:
    """Holds no reference to the producer while it waits, so that a dropped app takes this thread with it."""
    while drain := nudges.get():
        drain()
        del drain


def _resolve(futures: "list[asyncio.Future[None]]") -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)


def _forget_threads() -> None:
    for producer in _producers:
        producer._reset()


_producers: "weakref.WeakSet[Producer]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_forget_threads)
