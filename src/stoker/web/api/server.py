"""Runs the gateway on uvicorn."""

import asyncio
import gc
import logging
import signal
import socket
import sys
from collections.abc import Callable

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from stoker.model.errors import InvalidInput
from stoker.web.api.call import READ_TIMEOUT
from stoker.web.app import Gateway

MAX_HEAD = 1 << 16
MAX_PIPELINED = 256
BACKLOG = 2048
KEEP_ALIVE = 75  # longer than the usual 60 s of a load balancer, which must be the one to close


class Connection(HttpToolsProtocol):
    """Bounds what uvicorn doesn't, and no ASGI app can: the headers' size, the wait for them, and pipelining."""

    patience = READ_TIMEOUT
    _outside_body = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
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
        cycle = self.cycle
        answered = cycle is not None and cycle.response_complete
        clients_turn = cycle is None or answered or cycle.more_body
        waited = waited + self.patience if clients_turn and request is self.scope else 0.0
        if waited >= (KEEP_ALIVE if answered and not self._outside_body else self.patience):
            self.transport.close()
        else:
            self._timer = self.loop.call_later(self.patience, self._watch, self.scope if clients_turn else self, waited)


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, on_stop: Callable[[], None]) -> None:
        super().__init__(config)
        self._on_stop = on_stop

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._on_stop()
        await super().shutdown(sockets)


def listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family, backlog=BACKLOG)
    except (OSError, UnicodeError) as error:
        raise InvalidInput(f"can't listen on {host} port {port}; see --host and --port: {error}") from None


def run(gateway: Gateway, listener: socket.socket, grace: float, on_ready: Callable[[], None]) -> None:
    """Returns after SIGTERM or SIGINT, once the requests in flight have been answered. It tunes the whole process."""
    config = uvicorn.Config(
        gateway,
        interface="asgi3",
        loop="uvloop",
        http=Connection,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=BACKLOG,
        timeout_keep_alive=KEEP_ALIVE,
        timeout_graceful_shutdown=round(grace),
    )
    logging.getLogger("uvicorn.error").setLevel(logging.WARNING)
    Connection.patience = gateway.intake.read_timeout
    server = _Server(config, gateway.stop_waiting)
    for number in signal.SIGTERM, signal.SIGINT:  # uvicorn raises the signal again as it ends, and that must not kill
        signal.signal(number, server.handle_exit)
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)
    sys.setswitchinterval(0.0002)  # store threads retake the GIL often, and would wait 5 ms each time
    on_ready()
    server.run([listener])
