"""A loopback HTTP server that keeps what it is sent, and answers as the test says."""

import base64
import contextlib
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

SECRET = "whsec_" + base64.b64encode(b"a" * 32).decode()
OTHER_SECRET = "whsec_" + base64.b64encode(b"b" * 32).decode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = SimpleNamespace(path=self.path, headers=self.headers, body=body, time=time.time(), out=self.wfile)
        with server.lock:
            server.requests.append(request)
            server.active += 1
            server.peak = max(server.peak, server.active)
        try:
            answer = server.answer(request)
        finally:
            with server.lock:
                server.active -= 1
        if answer is None:
            self.close_connection = True
            return
        status, text, headers = (*answer, {})[:3]
        self.send_response(status)
        for name, value in {"Content-Length": len(text), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text)

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """`answer(request)` gives (status, body[, headers]), or None to hang up."""

    request_queue_size = 256
    block_on_close = False

    def __init__(self, address=("127.0.0.1", 0), tls=None):
        super().__init__(address, Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answer = lambda request: (200, b"ok")
        self.requests, self.lock, self.released = [], threading.Lock(), threading.Event()
        self.connections = self.active = self.peak = 0
        self.port = self.server_address[1]
        self.host = f"{address[0]}:{self.port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}/hook"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def verify_request(self, *_):
        self.connections += 1
        return True

    def held(self, request):
        """An answer that waits for `released`."""
        self.released.wait()
        return 200, b"at last"

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()
