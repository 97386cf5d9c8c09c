"""Enqueues with group commit: one write is in flight, and whatever arrives meanwhile shares the next."""

import contextlib
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from stoker.client.twins import in_thread
from stoker.engine.catalog import Catalog
from stoker.engine.patience import patiently
from stoker.engine.submit import Receipt, submit
from stoker.model.details import Spec
from stoker.model.errors import EnqueueUnknown, StoreUnavailable
from stoker.model.specs import JobSpec, Work
from stoker.policy.layout import Layout, Submission
from stoker.store.contract import Store

if TYPE_CHECKING:
    import asyncio

Item = Work | Submission

# Anything larger goes by itself, so that it holds nobody up.
SMALL_ITEMS = 20
SMALL_BYTES = 1 << 16
MAX_SHARING = 1000


class Request:
    __slots__ = ("answer", "claims", "items", "meta", "waiter")

    def __init__(
        self, items: Sequence[Item], meta: dict[str, str] | None = None, claims: Sequence[tuple[str, str]] | None = None
    ) -> None:
        self.items, self.meta, self.claims = items, meta, claims
        self.answer: list[Receipt] | Exception = []
        self.waiter: Any = None  # a lock to release, or a future to resolve

    def is_small(self) -> bool:
        return len(self.items) <= SMALL_ITEMS and all(
            isinstance(item, JobSpec) and len(item.payload) <= SMALL_BYTES for item in self.items
        )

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
                request.waiter = threading.Lock()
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
        request.waiter = asyncio.get_running_loop().create_future()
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
            futures: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
            for request in requests:
                if hasattr(request.waiter, "get_loop"):
                    futures.setdefault(request.waiter.get_loop(), []).append(request.waiter)
                else:
                    request.waiter.release()
            for loop, waiting in futures.items():
                with contextlib.suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(_resolve, waiting)

    def _write(self, requests: list[Request], joined: Store | None = None) -> None:
        batches: list[list[Submission]] = []
        answers: Sequence[list[Receipt] | Exception]
        try:
            batches = patiently(lambda: [self._lay_out(request) for request in requests], self._patience)
            repeat = any(type(item) is Submission for request in requests for item in request.items)
            answers = submit(joined or self._catalog.store, self._catalog, batches, self._patience, repeat)
        except Exception as error:
            answers = [error] * len(requests)
        for index, (request, answer) in enumerate(zip(requests, answers, strict=True)):
            request.answer = answer
            if isinstance(answer, StoreUnavailable) and answer.in_doubt and batches:
                message = f"the store may or may not have kept the jobs; enqueue this error's .jobs again: {answer}"
                request.answer = EnqueueUnknown(message, batches[index])

    def _lay_out(self, request: Request) -> list[Submission]:
        layout = self._layout
        if request.meta:
            layout = Layout(self._catalog.task, self._catalog.store.now, Spec(meta=request.meta))
            for item in request.items:
                if isinstance(item, Submission):
                    item.add_meta(request.meta)
        claims = request.claims
        return [
            item if isinstance(item, Submission) else layout.submission(item, claims[index] if claims else None)
            for index, item in enumerate(request.items)
        ]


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
