"""The app's webhooks. The modules that they need are loaded only by a program that has a signing secret."""

import os
import threading
from collections.abc import AsyncIterator, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from stoker.client.context import current_job
from stoker.client.declarations import Declarations
from stoker.model import codec
from stoker.model.options import Retry
from stoker.model.secrets import WEBHOOK_TASK
from stoker.model.specs import JobSpec

if TYPE_CHECKING:
    from stoker.webhooks.courier import Courier

QUEUE = "webhooks"
SPARE_TIME = 30.0  # the task's timeout lies this far behind the request's, which gives the better message

_declaring = threading.Lock()


class Webhooks(Declarations):
    """A base of `Stoker`."""

    max_payload: int

    def __init__(self) -> None:
        super().__init__()
        self._webhooks_declared = False
        # A worker that can't sign leaves the task undeclared, and so claims none of its jobs.
        if any(name.startswith("STOKER_WEBHOOK_SECRET") and os.environ[name].strip() for name in os.environ):
            self._declare_webhooks()

    def webhook(
        self, url: str, payload: Any, *, headers: Mapping[str, str] | None = None, secret: str | None = None
    ) -> JobSpec[dict[str, Any]]:
        """A job that POSTs `payload` as signed JSON; pass it to `enqueue`. Its result has status, duration and body.

        `secret` is the NAME in STOKER_WEBHOOK_SECRET_<NAME>, never the value.
        """
        from stoker.webhooks.signing import signing_keys
        from stoker.webhooks.target import check_target

        target = check_target(url, headers)
        signing_keys(secret)
        if not self._webhooks_declared:  # the secret was set after the app was made
            self._declare_webhooks()
        arguments = {"url": target.url, "host": target.host, "payload": payload}
        if target.headers:
            arguments["headers"] = target.headers
        if secret is not None:
            arguments["secret"] = secret
        if task := self.tasks.get(WEBHOOK_TASK):
            return task.job(**arguments)
        return JobSpec(WEBHOOK_TASK, codec.PLAIN.encode(arguments, WEBHOOK_TASK, self.max_payload), queue=QUEUE)

    def _declare_webhooks(self) -> None:
        with _declaring:
            if WEBHOOK_TASK not in self.tasks and find_spec("aiohttp"):
                _declare(self)
            self._webhooks_declared = True


def _declare(app: Declarations) -> None:
    from stoker.webhooks.settings import read_settings

    settings = read_settings()
    courier: Courier | None = None

    @app.task(
        name=WEBHOOK_TASK,
        queue=QUEUE,
        retry=Retry(settings.delays),
        timeout=settings.timeout + SPARE_TIME,
        limit=settings.limit,
    )
    async def deliver(
        url: str, host: str, payload: Any, headers: dict[str, str] | None = None, secret: str | None = None
    ) -> dict[str, Any]:
        """Delivers one signed webhook."""
        nonlocal courier
        if not (courier and courier.is_here()):
            from stoker.webhooks.courier import Courier

            courier = Courier(settings)
        reply = await courier.deliver(current_job().stored, url, host, payload, headers, secret)
        return {"status": reply.status, "duration": reply.duration, "body": reply.body}

    @app.lifespan
    async def close_connections() -> AsyncIterator[None]:
        yield
        if courier and courier.is_here():
            await courier.close()
