"""Runs one attempt of a webhook job: checks it, spares it if its host is slow or failing, and sends it."""

import asyncio
import importlib
import time
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Any

from stoker.model.details import read_past
from stoker.model.errors import Fail, InvalidInput
from stoker.model.options import Snooze
from stoker.model.stored import Job
from stoker.webhooks.backoff import Backoff, snooze_for
from stoker.webhooks.crowd import Crowd
from stoker.webhooks.replies import DeliveryFailed, Gone, Reply
from stoker.webhooks.settings import Settings
from stoker.webhooks.signing import NoSecret, signing_keys
from stoker.webhooks.target import check_target

if TYPE_CHECKING:
    from stoker.webhooks.sender import Sender

PROBE_WAIT = 1.0


class Courier:
    """Serves the event loop that made it."""

    def __init__(self, settings: Settings) -> None:
        self._backoff = Backoff()
        self._crowd = Crowd(settings.concurrency) if settings.concurrency else Crowd()
        self._probes: dict[str, asyncio.Future[None]] = {}
        self._loop = asyncio.get_running_loop()
        self._life = _open_sender(settings)
        self._sender = asyncio.ensure_future(anext(self._life))

    def is_here(self) -> bool:
        return self._loop is asyncio.get_running_loop()

    async def close(self) -> None:
        await asyncio.wait([self._sender])
        await self._life.aclose()

    async def deliver(
        self, job: Job, url: str, host: str, payload: Any, headers: dict[str, str] | None, secret: str | None
    ) -> Reply:
        returns = read_past(job.past).returns
        try:  # a job enqueued by name has had no checks
            target, keys = check_target(url, headers), signing_keys(secret)
        except NoSecret as error:
            _spare(returns, f"waiting for a worker that has its secret: {error}")
            raise
        except InvalidInput as error:
            raise Fail(str(error)) from None
        if host != target.host:
            raise Fail(f"host must be {target.host!r} for this url; app.webhook() fills it in")
        sender = self._sender.result() if self._sender.done() else await asyncio.shield(self._sender)
        if probe := self._probes.get(host):  # if the host is back, this saves a long snooze
            await asyncio.wait([probe], timeout=PROBE_WAIT)
        await self._crowd.enter(host, returns)
        start, probing = None, False
        try:
            probing = self._may_probe(host, returns)
            start = time.monotonic()
            reply = await sender.post(target, payload, f"msg_{job.id}", keys)
        except (DeliveryFailed, Gone) as error:
            if isinstance(error, DeliveryFailed) and error.blames_host:
                self._backoff.failed(host, time.monotonic())
            else:
                self._backoff.answered(host)
            raise error.with_traceback(None) from None  # the frames say nothing, and every attempt would store them
        finally:
            self._crowd.leave(host, start and time.monotonic() - start)
            if probing:
                self._probes.pop(host).set_result(None)
        self._backoff.answered(host)
        return reply

    def _may_probe(self, host: str, returns: int) -> bool:
        """Whether this job is the one that tries a failing host. The others are spared."""
        if not self._backoff.is_failing(host):
            return False
        if host not in self._probes and self._backoff.take_probe(host, time.monotonic()):
            self._probes[host] = self._loop.create_future()
            return True
        _spare(returns, f"{host} keeps failing, so it is being left alone")
        return False


def _spare(returns: int, reason: str) -> None:
    """Snoozes the job, unless it has been spared often enough."""
    if delay := snooze_for(returns):
        raise Snooze(delay, reason)


async def _open_sender(settings: Settings) -> "AsyncGenerator[Sender]":
    """A generator, so that `asyncio.run` closes the connections even where no lifespan does."""
    module = await asyncio.to_thread(importlib.import_module, "stoker.webhooks.sender")  # slow enough to block a loop
    async with module.Sender(settings) as sender:
        yield sender
