"""The routes that store jobs. Each answers only once the store has kept them."""

import re
from collections.abc import Callable
from urllib.parse import quote

from stoker.client.app import Stoker
from stoker.client.producer import Producer, Request
from stoker.engine.catalog import Catalog
from stoker.engine.submit import Receipt
from stoker.model.details import to_json
from stoker.model.errors import KeyConflict
from stoker.model.specs import Work
from stoker.model.stored import FINAL
from stoker.web.api import idempotency, work
from stoker.web.api.call import Call
from stoker.web.api.shapes import Accepted, AcceptedBatch
from stoker.web.api.wire import Problem, Reply

PATIENCE = 1.0  # callers retry by themselves, so a quick 503 serves them better than a long wait

_TRACEPARENT = re.compile(rb"[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_TRACESTATE = re.compile(rb"[ -~]{1,512}")


class Submitting:
    def __init__(self, app: Stoker) -> None:
        self._app = app
        self._open: tuple[Catalog, Producer] | None = None

    async def job(self, call: Call) -> Reply:
        return _one(call, "jobs", *await self._submit(call, "job", work.read_job))

    async def webhook(self, call: Call) -> Reply:
        return _one(call, "jobs", *await self._submit(call, "webhook", work.read_webhook))

    async def flow(self, call: Call) -> Reply:
        return _one(call, "flows", *await self._submit(call, "flow", work.read_flow))

    async def batch(self, call: Call) -> Reply:
        status, receipts = await self._submit(call, "batch", work.read_batch)
        jobs = [Accepted(receipt.id, receipt.state) for receipt in receipts]
        if status == 409:
            raise Problem(409, "this Idempotency-Key was seen before, and its jobs are unfinished", jobs=jobs)
        return Reply(status, to_json(AcceptedBatch(jobs)))

    async def _submit(
        self, call: Call, kind: str, read: Callable[[Stoker, bytes], list[Work]]
    ) -> tuple[int, list[Receipt]]:
        app, header = self._app, call.headers.get(b"idempotency-key")
        key = None if header is None else idempotency.read_key(header)

        def build(body: bytes) -> Request:
            items = read(app, body)
            if key is None:
                return Request(items)
            items, claims = idempotency.claim(key, kind, items)
            return Request(items, None, claims)

        request = await call.parse(build)
        if b"traceparent" in call.headers:
            request.meta = _trace(call.headers)
        if self._open is None or self._open[0] is not app.catalog:  # `app.use` may point it at another store
            self._open = app.catalog, Producer(app.catalog, PATIENCE)
        try:
            if app.around_enqueue is None:
                receipts = await self._open[1].asend(request)
            else:
                with app.around_enqueue(request.items) as meta:
                    request.meta = _join(request.meta, meta)
                    receipts = await self._open[1].asend(request)
        except KeyConflict as error:
            raise Problem(422, "this Idempotency-Key was first used for another request", id=error.job_id) from None
        if key is None or not receipts or receipts[0].created or any(receipt.created for receipt in receipts):
            return 202, receipts
        return 200 if all(receipt.state in FINAL for receipt in receipts) else 409, receipts


def _one(call: Call, collection: str, status: int, receipts: list[Receipt]) -> Reply:
    id, state = receipts[0].id, receipts[0].state
    headers = [(b"location", f"{quote(call.scope.get('root_path', '').rstrip('/'))}/v1/{collection}/{id}".encode())]
    if status == 409:
        detail = f"this Idempotency-Key was seen before, and {id} is unfinished"
        raise Problem(409, detail, headers, id=id, state=state)
    return Reply(status, to_json(Accepted(id, state)), headers)


def _trace(headers: dict[bytes, bytes]) -> dict[str, str] | None:
    """The caller's W3C trace context. As that standard asks, a malformed one is dropped and not refused."""
    if not _TRACEPARENT.fullmatch(headers[b"traceparent"]):
        return None
    trace = {"traceparent": headers[b"traceparent"].decode()}
    if _TRACESTATE.fullmatch(headers.get(b"tracestate", b"")):
        trace["tracestate"] = headers[b"tracestate"].decode()
    return trace


def _join(callers: dict[str, str] | None, ours: dict[str, str]) -> dict[str, str]:
    """Our own span is the job's parent only if it belongs to the caller's trace."""
    if not callers or ours.get("traceparent", "")[3:35] == callers["traceparent"][3:35]:
        return ours
    return {name: value for name, value in ours.items() if name != "tracestate"} | callers
