"""One connection. hiredis packs and parses what is said on it; nothing here retries."""

import mmap
import select
import socket
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any

import hiredis

from stoker.store.redis.url import Address

Command = tuple[Any, ...]
Secure = Callable[[socket.socket, str], socket.socket]

# Large requests and replies get more time than the deadline, at this many bytes a second.
_SLOWEST = 4_000_000


class Refusal(Exception):
    """An error reply."""

    @property
    def code(self) -> str:
        return str(self).partition(" ")[0]


class Misconfigured(OSError):
    """A connection failed in a way that only a change of settings can cure."""


class Link:
    """Raises `OSError` for any trouble with the network, after which it must be closed."""

    _socket: socket.socket | None = None

    def __init__(self, address: Address, secure: Secure | None, deadline: float) -> None:
        self.address = address
        self._timeout = _left(deadline)
        try:
            self._socket = socket.create_connection(address, self._timeout)
        except UnicodeError:
            raise Misconfigured("its host name is not valid") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if secure:
            self._socket = secure(self._socket, address[0])
        self._reader = hiredis.Reader(protocolError=_not_redis, replyError=Refusal)
        self._buffer = mmap.mmap(-1, 1 << 18, mmap.MAP_PRIVATE)  # off the heap, which reconnects would fragment
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)

    def is_spoiled(self) -> bool:
        """An idle connection has something to read only if the server has closed it."""
        return bool(self._poll.poll(0))

    def exchange(self, commands: Sequence[Command], deadline: float) -> list[Any]:
        """Send the commands at once and return their replies, among which an error is a `Refusal`."""
        assert self._socket
        request = b"".join(map(hiredis.pack_command, commands))
        deadline += len(request) / _SLOWEST
        self._limit(deadline)
        self._socket.sendall(request)
        replies: list[Any] = []
        while len(replies) < len(commands):
            self._limit(deadline)
            size = self._socket.recv_into(self._buffer)
            if not size:
                raise ConnectionResetError("the server closed the connection")
            deadline += size / _SLOWEST
            self._reader.feed(self._buffer, 0, size)  # type: ignore[arg-type]  # it takes any buffer
            while (reply := self._reader.gets()) is not False:
                if isinstance(reply, Refusal):
                    _check_welcome(reply)
                replies.append(reply)
        return replies

    def _limit(self, deadline: float) -> None:
        """Setting a timeout costs a system call, so one that is near enough stays."""
        assert self._socket
        left = _left(deadline)
        if not 0.95 < self._timeout / left < 1.05:
            self._timeout = left
            self._socket.settimeout(left)

    def close(self) -> None:
        """Sends nothing, so a forked child may close its parent's link."""
        if self._socket:
            self._socket.close()

    __del__ = close


def _left(deadline: float) -> float:
    left = deadline - monotonic()
    if left <= 0:
        raise TimeoutError("timed out")
    return left


def _check_welcome(refusal: Refusal) -> None:
    """These two answer no command: the server sends them to a new connection, and hangs up."""
    if refusal.code == "DENIED":
        raise Misconfigured("the server is in protected mode; give it a password")
    if str(refusal).startswith("ERR max number of clients"):
        raise ConnectionRefusedError("the server has as many clients as its maxclients allows")


def _not_redis(_: str) -> Exception:
    return OSError("the reply is not in Redis's protocol")
