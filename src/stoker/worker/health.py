"""Answers probes from the supervisor, so that no handler can delay them and the store is never asked."""

import json
import socketserver
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from typing import Any

from stoker.model.errors import InvalidInput


class HealthServer(socketserver.ThreadingTCPServer):
    """Listens on every IPv4 address, since probes come from outside. `unready` gives a reason, or nothing."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, port: int, unready: Callable[[], str]) -> None:
        self.unready = unready
        try:
            super().__init__(("", port), _Probe)
        except (OSError, OverflowError) as error:
            why = getattr(error, "strerror", None) or "a port is a number up to 65535"
            raise InvalidInput(f"can't listen on --health-port {port}: {why.lower()}") from None

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A probe that hangs up early is no news."""


class _Probe(BaseHTTPRequestHandler):
    server: HealthServer
    timeout = 5

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path not in ("/", "/healthz", "/readyz"):
            self._answer(404, "there are only /healthz and /readyz")
        elif path == "/readyz" and (reason := self.server.unready()):
            self._answer(503, reason)
        else:
            self._answer(200, "ok")

    do_HEAD = do_GET

    def _answer(self, status: int, text: str) -> None:
        body = json.dumps({"status": text}).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def version_string(self) -> str:
        return "Stoker"

    def log_message(self, format: str, *args: Any) -> None:
        """Probes come every few seconds, and would drown the log."""
