"""One connection. redis-py opens the socket and hiredis speaks on it; nothing here retries."""

import select
import socket
from collections.abc import Sequence
from time import monotonic
from typing import Any

import hiredis
from redis import Connection, RedisError, SSLConnection

from stoker.store.redis.url import Address

Command = tuple[Any, ...]

# Large requests and replies get more time than the deadline, at this many bytes a second.
_SLOWEST = 4_000_000


class Refusal(Exception):
    """An error reply."""

    @property
    def code(self) -> str:
        return str(self).partition(" ")[0]


class Link:
    """Raises `OSError` for any trouble with the network, after which it must be closed."""

    _socket: socket.socket | None = None

    def __init__(self, address: Address, tls: dict[str, Any] | None, deadline: float) -> None:
        self.address = address
        self._timeout = _left(deadline)
        opener: Any = Connection if tls is None else SSLConnection
        times = {"socket_timeout": self._timeout, "socket_connect_timeout": self._timeout}
        try:
            # Its public connect() would add round trips of its own to the greeting.
            self._socket = opener(host=address[0], port=address[1], **times, **(tls or {}))._connect()
        except (RedisError, UnicodeError) as error:
            raise OSError(str(error)) from None
        assert self._socket
        self._reader = hiredis.Reader(protocolError=_not_redis, replyError=Refusal)
        self._buffer = bytearray(1 << 18)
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


def _not_redis(_: str) -> Exception:
    return OSError("the reply is not in Redis's protocol")
