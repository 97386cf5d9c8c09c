"""Runs one attempt of a webhook job: checks it, spares it if its host is failing, and sends it."""

import asyncio
import importlib
import time
from collections.abc import AsyncGenerator, Sequence
from typing import TYPE_CHECKING, Any

from stoker.model.details import read_past
from stoker.model.errors import Fail, InvalidInput
from stoker.model.options import Snooze
from stoker.model.stored import Job
from stoker.webhooks.backoff import Backoff, snooze_for
from stoker.webhooks.replies import DeliveryFailed, Gone, Reply
from stoker.webhooks.settings import Settings
from stoker.webhooks.signing import NoSecret, signing_keys
from stoker.webhooks.target import Target, check_target

if TYPE_CHECKING:
    from stoker.webhooks.sender import Sender

PROBE_WAIT = 1.0


class Courier:
    """Serves the event loop that made it."""

    def __init__(self, settings: Settings) -> None:
        self._backoff = Backoff()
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
        try:  # a job enqueued by name has had no checks
            target, keys = check_target(url, headers), signing_keys(secret)
        except NoSecret as error:
            _spare(job, f"waiting for a worker that has its secret: {error}")
            raise
        except InvalidInput as error:
            raise Fail(str(error)) from None
        if host != target.host:
            raise Fail(f"host must be {target.host!r} for this url; app.webhook() fills it in")
        if probe := self._probes.get(host):  # if the host is back, this saves a long snooze
            await asyncio.wait([probe], timeout=PROBE_WAIT)
        if self._backoff.is_failing(host):
            if host not in self._probes and self._backoff.take_probe(host, time.monotonic()):
                self._probes[host] = self._loop.create_future()
                try:
                    return await self._send(job, target, payload, keys)
                finally:
                    self._probes.pop(host).set_result(None)
            _spare(job, f"{host} keeps failing, so it is being left alone")
        return await self._send(job, target, payload, keys)

    async def _send(self, job: Job, target: Target, payload: Any, keys: Sequence[bytes]) -> Reply:
        sender = await asyncio.shield(self._sender)
        try:
            reply = await sender.post(target, payload, f"msg_{job.id}", keys)
        except (DeliveryFailed, Gone) as error:
            if isinstance(error, DeliveryFailed) and error.blames_host:
                self._backoff.failed(target.host, time.monotonic())
            else:
                self._backoff.answered(target.host)
            raise error.with_traceback(None) from None  # the frames say nothing, and every attempt would store them
        self._backoff.answered(target.host)
        return reply


def _spare(job: Job, reason: str) -> None:
    """Snoozes the job, unless it has been spared often enough."""
    if delay := snooze_for(read_past(job.past).returns):
        raise Snooze(delay, reason)


async def _open_sender(settings: Settings) -> "AsyncGenerator[Sender]":
    """A generator, so that `asyncio.run` closes the connections even where no lifespan does."""
    module = await asyncio.to_thread(importlib.import_module, "stoker.webhooks.sender")  # slow enough to block a loop
    async with module.Sender(settings) as sender:
        yield sender
