"""The project's one Stoker app."""

import functools
import inspect
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import connections, reset_queries

from stoker.client.app import Stoker
from stoker.client.context import JobContext, running
from stoker.client.handle import Handle
from stoker.client.location import Location, setting
from stoker.client.producer import Item, Producer
from stoker.contrib.django import settings, transactions
from stoker.engine.catalog import Catalog
from stoker.engine.submit import Receipt
from stoker.policy.layout import Layout, Submission

_has_own_thread: ContextVar[bool] = ContextVar("stoker_own_thread", default=False)


def under_test() -> bool:
    """Between `setup_test_environment` and its teardown, which `manage.py test` and pytest-django both call."""
    utils = sys.modules.get("django.test.utils")
    return hasattr(getattr(utils, "_TestState", None), "saved_data")


class DjangoStoker(Stoker):
    """Takes its store from the settings, and its enqueues follow `atomic()`."""

    def __init__(self) -> None:
        self._configured: object = None  # what `_opened` is while the settings choose the store
        super().__init__(**{key: value for key, value in settings.read().items() if key in settings.APP_KEYS})
        self.middleware(_fresh_connections)

    def use(self, url: str | None, *, dispatch: str | None = None, namespace: str | None = None) -> None:
        if url is not None:
            return super().use(url, dispatch=dispatch, namespace=namespace)
        dispatch = dispatch or self._asked[0] or setting("STOKER_DISPATCH_URL")
        super().use(
            settings.named_url() or settings.url_of(settings.database()), dispatch=dispatch, namespace=namespace
        )
        self._configured = self._opened
        return None

    def _open(self) -> tuple[Location, Catalog, Producer]:
        if under_test():
            if self._opened is self._configured:
                self._leave_the_real_store()
            transactions.release_in_test()
        return super()._open()

    def _leave_the_real_store(self) -> None:
        """Tests must not feed real workers, just as they send no real mail."""
        with self._lock:
            if self._opened is self._configured:
                self._folder = tempfile.TemporaryDirectory(prefix="stoker-test-")
                self._opened, self._asked = None, (None, None)
                self.use(f"sqlite:///{self._folder.name}/jobs.db")

    def _send(self, items: list[Item], connection: object) -> list[Handle[Any]]:
        location, catalog, _ = self._open()
        send, waited = super()._send, transactions.open_ones()
        if connection is not None or not waited:
            return send(items, connection)
        if len(waited) == 1 and not under_test() and settings.is_store(waited[0], location.url):
            handles = send(items, waited[0])
            transactions.after_commits(waited, items, catalog.store.ring)
            return handles
        layout = Layout(catalog.task, catalog.store.now)
        made: list[Item] = [item if isinstance(item, Submission) else layout.submission(item) for item in items]
        handles = self._handles(made, [Receipt(item.id, True, "") for item in made if isinstance(item, Submission)])

        def send_now() -> None:
            for early, final in zip(handles, send(made, None), strict=True):
                early.id, early.created = final.id, final.created  # they differ where a key matched an earlier job

        transactions.after_commits(waited, made, send_now)
        return handles

    async def _asend(self, items: list[Item], connection: object) -> list[Handle[Any]]:
        if connection is not None:
            return await super()._asend(items, connection)
        return await sync_to_async(self._send)(items, None)  # on the thread that has the caller's connections

    def task(self, function: Any = None, /, **options: Any) -> Any:
        return super().task(
            _with_own_thread(function) if inspect.iscoroutinefunction(function) else function, **options
        )


def _fresh_connections(job: JobContext) -> Iterator[None]:
    """What Django does around a request."""
    is_sync = not app.tasks[job.task].is_async
    if is_sync:
        reset_queries()
        _close_stale()
    try:
        yield
    finally:
        if is_sync:
            _close_stale()


def _close_stale() -> None:
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:
            connection.close_if_unusable_or_obsolete()
        elif not under_test():  # a job that was stopped on its way out of atomic()
            connection.close()
            del connections[connection.alias]


def _with_own_thread(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like a request under ASGI, a job gets a thread for its queries, so that it closes no other job's connection."""

    @functools.wraps(function)
    async def run(*args: Any, **kwargs: Any) -> Any:
        if running.get() is None or _has_own_thread.get() or under_test():
            return await function(*args, **kwargs)
        _has_own_thread.set(True)
        async with ThreadSensitiveContext():
            try:
                return await function(*args, **kwargs)
            finally:
                await sync_to_async(connections.close_all)()

    return run


app: Stoker = DjangoStoker()
