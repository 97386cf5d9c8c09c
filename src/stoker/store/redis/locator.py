"""Finds the server that takes a namespace's writes, and logs in to it."""

from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, TypeVar

from stoker.store.redis.link import Command, Link, Refusal, Secure
from stoker.store.redis.url import Address, Target

_T = TypeVar("_T")


class Locator:
    """Raises `OSError` or `Refusal`. Threads share it without a lock, since its list is replaced and never changed."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._addresses = target.addresses  # servers, Sentinels or Cluster nodes, the likeliest first
        self._secure: Secure | None = None

    def connect(self, greeting: Sequence[Command], deadline: float) -> tuple[Link, list[Any]]:
        """A new link, and its replies to the greeting."""
        if self._target.service:
            return self._greet(self.primary(deadline), greeting, deadline)
        return self._first(lambda address, until: self._greet(address, greeting, until), deadline)

    def primary(self, deadline: float) -> Address:
        """The server that the Sentinels name."""
        return self._first(self._ask_sentinel, deadline)

    def follow(self, moved: Refusal, source: Address) -> None:
        """Try next the node that a MOVED reply names."""
        host, _, port = str(moved).rpartition(" ")[2].rpartition(":")
        self._addresses = list(dict.fromkeys([(host or source[0], int(port)), *self._addresses]))

    def _first(self, attempt: Callable[[Address, float], _T], deadline: float) -> _T:
        for _ in self._addresses[1:]:
            address = self._addresses[0]
            try:
                # A silent server must leave time for the others.
                return attempt(address, (monotonic() + deadline) / 2)
            except OSError:
                self._addresses = [*(other for other in self._addresses if other != address), address]
        return attempt(self._addresses[0], deadline)

    def _ask_sentinel(self, address: Address, deadline: float) -> Address:
        question = ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._target.service)
        link, (found,) = self._open(address, self._target.sentinel_login, [question], deadline)
        link.close()
        if not found:
            raise OSError(f"no Sentinel knows a service named {self._target.service!r}")
        return found[0].decode(), int(found[1])

    def _greet(self, address: Address, greeting: Sequence[Command], deadline: float) -> tuple[Link, list[Any]]:
        target = self._target
        setup: list[Command] = [("SELECT", target.database)] if target.database else []
        if target.cluster:
            setup = [("CLUSTER", "SLOTS")]
        link, replies = self._open(address, target.login, setup, deadline, greeting)
        if target.cluster:
            # After a failover, the nodes in the URL may be the ones that are gone.
            nodes = [((node[0] or b"").decode() or address[0], node[1]) for slots in replies[0] for node in slots[2:]]
            self._addresses = list(dict.fromkeys([address, *nodes, *target.addresses]))
        return link, replies[len(setup) :]

    def _open(
        self,
        address: Address,
        login: tuple[str, ...],
        commands: Sequence[Command],
        deadline: float,
        greeting: Sequence[Command] = (),
    ) -> tuple[Link, list[Any]]:
        if self._target.tls and not self._secure:
            from stoker.store.redis.tls import Tls  # `ssl` is slow to import

            self._secure = Tls(self._target.tls).secure
        auth = [("AUTH", *login)] if login else []
        link = None
        try:
            link = Link(address, self._secure, deadline)
            replies = link.exchange([*auth, *commands], deadline) if auth or commands else []
            if auth and isinstance(replies[0], Refusal) and replies[0].code == "ERR":
                # The server's own words may quote the password.
                raise Refusal("WRONGPASS")
            for reply in replies:
                if isinstance(reply, Refusal):
                    raise reply
            # Only now, so that a failed SELECT lets nothing be written to database 0.
            replies += link.exchange(greeting, deadline) if greeting else []
        except BaseException:
            self._secure = None  # the next try reads the certificates again, as they may have been renewed
            if link:
                link.close()
            raise
        return link, replies[len(auth) :]
