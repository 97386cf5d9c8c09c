import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from stoker import Stoker


@pytest.fixture
def app(backend):
    app = Stoker(backend.url, dispatch=backend.dispatch, namespace=backend.namespace)
    yield app
    app.close()


@pytest.fixture
def receiver():
    """Takes posts, and answers with the next of `statuses` or else 204."""
    seen = SimpleNamespace(posts=[], statuses=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            seen.posts.append(SimpleNamespace(path=self.path, headers=self.headers, body=body, json=json.loads(body)))
            self.send_response(seen.statuses.pop(0) if seen.statuses else 204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        seen.url = f"http://127.0.0.1:{server.server_port}"
        yield seen
        server.shutdown()
