"""The test harness for a Django project."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

from asgiref.sync import async_to_sync, sync_to_async

from stoker.contrib.django.discovery import discover
from stoker.contrib.django.project import app
from stoker.testing import harness

T = TypeVar("T")


class Harness(harness.Harness):
    """Runs every query on the test's own thread, so that handlers of both kinds see a TestCase's uncommitted rows."""

    def __init__(self, *, start: datetime | None = None) -> None:
        discover()
        super().__init__(app, start=start)

    def _drain(self, session: Any) -> None:
        async_to_sync(self._adrain)(session)

    async def _blocking(self, call: Callable[..., T], *args: Any) -> T:
        return await sync_to_async(call)(*args)
