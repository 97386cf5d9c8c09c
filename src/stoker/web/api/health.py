"""The checks that a load balancer makes. They need no key, so they say no more than yes or no."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor

from stoker.client.app import Stoker
from stoker.model.errors import StokerError
from stoker.web.api import shapes
from stoker.web.api.call import Call
from stoker.web.api.wire import Problem, Reply, log, ok, retry_after

READY_WITHIN = 3.0


class Health:
    def __init__(self, app: Stoker) -> None:
        self._app, self._thread = app, ThreadPoolExecutor(1, "stoker-ready")
        self._probe: Future[bool] | None = None
        self._trouble = ""

    async def alive(self, call: Call) -> Reply:
        return ok(shapes.Health())

    async def ready(self, call: Call) -> Reply:
        """Requests share one probe, so that a flood of them can't load the store or take every thread."""
        if self._probe is None or self._probe.done():
            self._probe = self._thread.submit(self._store_answers)
        probe = asyncio.wrap_future(self._probe)
        await asyncio.wait([probe], timeout=READY_WITHIN)
        if probe.done() and probe.result():
            return ok(shapes.Health())
        raise Problem(503, "the store doesn't answer", retry_after())

    def _store_answers(self) -> bool:
        try:
            self._app.store.read(["ready:probe"])
        except StokerError as error:
            if str(error) != self._trouble:
                log.warning("not ready: %s", error)
            self._trouble = str(error)
            return False
        self._trouble = ""
        return True
