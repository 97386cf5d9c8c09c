"""Runs the gateway on uvicorn."""

import gc
import logging
import signal
import socket
import sys
from collections.abc import Callable

import uvicorn

from stoker.model.errors import InvalidInput
from stoker.web.api.connection import KEEP_ALIVE, Connection
from stoker.web.app import Gateway

BACKLOG = 2048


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
    server = _Server(config, gateway.stop_waiting)
    for number in signal.SIGTERM, signal.SIGINT:  # uvicorn raises the signal again as it ends, and that must not kill
        signal.signal(number, server.handle_exit)
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)
    sys.setswitchinterval(0.001)  # store threads retake the GIL often; much less than this makes commits smaller
    on_ready()
    server.run([listener])
