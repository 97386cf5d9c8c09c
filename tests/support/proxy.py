"""A loopback TCP proxy that breaks the network in chosen ways."""

import contextlib
import queue
import socket
import threading
import time


class FaultProxy:
    """Listens from the moment it is made, and passes traffic to `port` on this machine."""

    def __init__(self, port):
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(0.1)
        self.port = self._listener.getsockname()[1]
        self.dropped = 0  # replies dropped so far
        self._lock = threading.Lock()
        self._links = set()
        self._closed = False
        self.heal()
        self._acceptor = _spawn(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def route(self, url):
        """The same URL, by way of the proxy."""
        assert f":{self._target}" in url, f"the URL does not name port {self._target}"
        return url.replace(f":{self._target}", f":{self.port}")

    def drop_replies(self, count=1, containing=b""):
        """Let the next requests that hold these bytes through, then cut their connections instead of replying."""
        with self._lock:
            self._drops, self._marker = count, containing

    def delay(self, seconds):
        """Add this much to every round trip."""
        self._latency = seconds

    def black_hole(self):
        """Swallow traffic in silence. A connection that loses anything this way stays dead after `heal`."""
        self._swallowing = True

    def cut(self):
        """Close every open connection."""
        with self._lock:
            links = list(self._links)
        for link in links:
            link.cut()

    def heal(self):
        self.drop_replies(0)
        self._latency = 0.0
        self._swallowing = False

    def close(self):
        self._closed = True
        self._acceptor.join()
        self.cut()

    def _accept(self):
        with self._listener:
            while not self._closed:
                with contextlib.suppress(TimeoutError):
                    _spawn(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        with client, socket.socket() as server:
            if server.connect_ex(("127.0.0.1", self._target)):
                return
            link = _Link(client, server)
            with self._lock:
                self._links.add(link)
            replies = queue.SimpleQueue()
            threads = [_spawn(self._read_replies, link, replies), _spawn(self._write_replies, link, replies)]
            self._pass_requests(link)
            for thread in threads:
                thread.join()
            with self._lock:
                self._links.discard(link)

    def _swallows(self, link):
        link.dead = link.dead or self._swallowing
        return link.dead

    def _pass_requests(self, link):
        while data := _receive(link.client):
            if self._swallows(link):
                continue
            with self._lock:
                if self._drops and not link.doomed and self._marker in data:
                    self._drops -= 1
                    link.doomed = True
            with contextlib.suppress(OSError):
                link.server.sendall(data)
        # Behind a black hole, the server never learns that its client has gone.
        if not self._swallows(link):
            link.cut()

    def _read_replies(self, link, replies):
        while data := _receive(link.server):
            if link.doomed:
                with self._lock:
                    self.dropped += 1
                break
            replies.put((time.monotonic() + self._latency, data))
        replies.put((0.0, b""))

    def _write_replies(self, link, replies):
        while True:
            moment, data = replies.get()
            if (wait := moment - time.monotonic()) > 0:
                link.ended.wait(wait)
            if not data:
                break
            if not self._swallows(link):
                with contextlib.suppress(OSError):
                    link.client.sendall(data)
        if not self._swallows(link):
            link.cut()


class _Link:
    def __init__(self, client, server):
        self.client, self.server = client, server
        self.dead = self.doomed = False
        self.ended = threading.Event()
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def cut(self):
        for end in (self.client, self.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.ended.set()


def _receive(end):
    try:
        return end.recv(1 << 16)
    except OSError:
        return b""


def _spawn(function, *args):
    thread = threading.Thread(target=function, args=args, daemon=True)
    thread.start()
    return thread
