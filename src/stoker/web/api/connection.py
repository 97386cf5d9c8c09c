"""One client's connection under `stoker serve`: uvicorn's, with limits that it lacks and a short cut for new jobs."""

import asyncio
from typing import Any, cast

from httptools import HttpParserError
from starlette.types import Message
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from stoker.web.app import Gateway

MAX_HEAD = 1 << 16
MAX_PIPELINED = 256
KEEP_ALIVE = 75  # longer than the usual 60 s of a load balancer, which must be the one to close


class Bounded(HttpToolsProtocol):
    """Bounds what no ASGI app can: the size of the headers, the wait for them, and pipelining."""

    _outside_body = 0  # bytes received since the last one of a body

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._gateway = cast(Gateway, self.config.app)
        self._watch(self, 0.0)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._outside_body += len(data)
        super().data_received(data)
        if self._outside_body > MAX_HEAD and not self.transport.is_closing():
            self.send_400_response(f"The headers are past the limit of {MAX_HEAD} bytes.")
        elif len(self.pipeline) > MAX_PIPELINED:
            self.transport.close()

    def on_body(self, body: bytes) -> None:
        self._outside_body = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._outside_body = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if self.pipeline or self.flow.read_paused:
            super().on_response_complete()  # otherwise all that it does is start a timer, which `_watch` replaces

    def _watch(self, request: object, waited: float) -> None:
        """One slow timer for the connection costs less than one for each request."""
        cycle, patience = self.cycle, self._gateway.intake.read_timeout
        answered = cycle is not None and cycle.response_complete
        clients_turn = cycle is None or answered or cycle.more_body
        waited = waited + patience if clients_turn and request is self.scope else 0.0
        if waited >= (KEEP_ALIVE if answered and not self._outside_body else patience):
            self.transport.close()
        else:
            self._timer = self.loop.call_later(patience, self._watch, self.scope if clients_turn else self, waited)


class _WholeRequest:
    """Stands in for uvicorn's request cycle, which its shutdown and pipelining read and set."""

    more_body = response_started = response_complete = disconnected = False
    keep_alive = True
    message_event = asyncio.Event()  # nothing waits on it

    def __init__(self, body: bytes) -> None:
        self._body = body

    async def receive(self) -> Message:
        return {"type": "http.request", "body": self._body}


class Connection(Bounded):
    """A POST /v1/jobs that arrives in one read needs none of ASGI's streaming, and is answered in one write.

    The gateway handles it like any other. If the read ends before the body does, uvicorn takes the request over.
    """

    _held: list[bytes] | None = None  # the body so far of a request that uvicorn has not been told of

    def on_headers_complete(self) -> None:
        parser = self.parser
        if (
            self.url == b"/v1/jobs"
            and parser.get_method() == b"POST"
            and parser.get_http_version() == "1.1"
            and parser.should_keep_alive()
            and not (parser.should_upgrade() or self.flow.write_paused)
            and (self.cycle is None or self.cycle.response_complete)
        ):
            self._held = []
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._held is None:
            super().on_body(body)
        else:
            self._outside_body = 0
            self._held.append(body)

    def on_message_complete(self) -> None:
        if self._held is None:
            super().on_message_complete()
            return
        request, self._held, self._outside_body = _WholeRequest(b"".join(self._held)), None, 0
        self.cycle, self.scope["method"] = cast(Any, request), "POST"
        self._answering = self.loop.create_task(self._answer(self.scope, request))

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        if self._held is not None and not self.transport.is_closing():
            body, self._held = b"".join(self._held), None
            try:
                super().on_headers_complete()
            except HttpParserError:
                self.send_400_response("Invalid HTTP request received.")
                return
            if body:
                super().on_body(body)

    async def _answer(self, scope: Any, request: _WholeRequest) -> None:
        reply = await self._gateway.answer(scope, request.receive, "/v1/jobs")
        request.response_complete = True
        if self.transport.is_closing():
            return
        parts = [STATUS_LINE[reply.status]]
        for name, value in (*self.server_state.default_headers, *reply.headers):
            parts += name, b": ", value, b"\r\n"
        if not request.keep_alive:
            parts.append(b"connection: close\r\n")
        parts.append(b"content-type: %s\r\ncontent-length: %d\r\n\r\n" % (reply.media_type, len(reply.body)))
        self.transport.write(b"".join(parts) + reply.body)
        if not request.keep_alive:
            self.transport.close()
        self.on_response_complete()
