"""Runs commands and scripts on pooled connections, follows the primary, and turns failures into Stoker's errors."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic, sleep
from typing import Any

from stoker.model.errors import StoreError, StoreUnavailable
from stoker.store.redis.link import Command, Link, Misconfigured, Refusal
from stoker.store.redis.locator import Locator
from stoker.store.redis.scripts import Script
from stoker.store.redis.url import Target

_PASSING = {
    "ASK",
    "BUSY",
    "CLUSTERDOWN",
    "LOADING",
    "MASTERDOWN",
    "MISCONF",
    "MOVED",
    "NOREPLICAS",
    "READONLY",
    "TRYAGAIN",
}
_MOST_IDLE = 32
# A primary that Sentinel has replaced takes writes, which are then lost, until it is told. So keep asking.
_SENTINEL_PERIOD = 1.0


class Pool:
    """Each new connection sends `greeting`, and `vet` may refuse the server by its replies."""

    def __init__(
        self,
        target: Target,
        namespace: str,
        timeout: float,
        greeting: Callable[[str], Sequence[Command]] = lambda _: (),
        vet: Callable[[list[Any]], object] = lambda _: None,
    ) -> None:
        self.prefix = f"stoker:{{{namespace}}}:"
        self._target = target
        self._timeout = timeout
        self._greeting = greeting
        self._vet = vet
        self._locator = Locator(target)
        self._idle: list[Link] = []  # pop and append are atomic, so a fork can't inherit a held lock
        self._pid = os.getpid()
        self._loaded: set[Script] = set()
        self._ask_sentinel_at = 0.0

    def run(self, script: Script, *args: Any) -> Any:
        deadline = monotonic() + self._timeout
        if script in self._loaded:
            with suppress(_NoScript):
                return self._call(("EVALSHA", script.sha, b"1", self.prefix, *args), script.writes, deadline)
        reply = self._call(("EVAL", script.load(), b"1", self.prefix, *args), script.writes, deadline)
        self._loaded.add(script)
        return reply

    def read(self, *command: Any) -> Any:
        return self._call(command, False, monotonic() + self._timeout)

    def close(self) -> None:
        """Links in use return to the old list, and close when that is freed."""
        idle, self._idle = self._idle, []
        with suppress(IndexError):
            while True:
                idle.pop().close()

    def _call(self, command: Command, writes: bool, deadline: float) -> Any:
        """Sends a command again only if the server said that it did not run it."""
        redirects = 0
        while True:
            link = None
            try:
                link, idle = self._take(deadline)
                (reply,) = link.exchange((command,), deadline)
            except OSError as error:
                if link:
                    link.close()
                self.close()  # the others most likely share its fate
                raise self._network_error(error, writes and link is not None) from None
            except Refusal as refusal:
                reply = refusal
            if link and len(idle) < _MOST_IDLE:
                idle.append(link)
            if not isinstance(reply, Refusal):
                return reply
            if reply.code == "NOSCRIPT":
                raise _NoScript
            if reply.code in ("MOVED", "READONLY"):
                self.close()
                if link and reply.code == "MOVED" and self._target.cluster:
                    self._locator.follow(reply, link.address)
            pause = min(0.02 * redirects, 0.2)
            if not self._leads_on(reply, redirects) or monotonic() + pause + 0.1 > deadline:
                raise self._server_error(reply)
            sleep(pause)
            redirects += 1

    def _leads_on(self, refusal: Refusal, redirects: int) -> bool:
        """ASK means that the slot's keys lie on two nodes, where no script is safe: wait for the MOVED that follows."""
        if refusal.code == "READONLY":
            return bool(self._target.service) or not redirects
        return self._target.cluster and refusal.code in ("MOVED", "ASK")

    def _take(self, deadline: float) -> tuple[Link, list[Link]]:
        """A link, and the list that it returns to. `close` abandons that list."""
        if self._pid != os.getpid():
            self.close()
            self._pid = os.getpid()
        if self._target.service and monotonic() > self._ask_sentinel_at:
            self._check_primary()
        idle = self._idle
        try:
            while (link := idle.pop()).is_spoiled():
                link.close()
            return link, idle
        except IndexError:
            pass
        link, replies = self._locator.connect(self._greeting(self.prefix), deadline)
        for reply in replies:
            if isinstance(reply, Refusal) and reply.code in _PASSING:
                if reply.code == "MOVED" and self._target.cluster:
                    self._locator.follow(reply, link.address)
                raise reply
        self._vet(replies)
        return link, idle

    def _check_primary(self) -> None:
        self._ask_sentinel_at = monotonic() + _SENTINEL_PERIOD
        if links := list(self._idle):
            with suppress(OSError, Refusal):  # the primary can serve while every Sentinel is away
                primary = self._locator.primary(monotonic() + min(0.25, self._timeout / 4))
                if any(link.address != primary for link in links):
                    self.close()

    def _network_error(self, error: OSError, in_doubt: bool) -> StoreError:
        label = self._target.label
        if isinstance(error, Misconfigured):
            return StoreError(f"can't use {label}: {error}")
        if isinstance(error, TimeoutError):
            return StoreUnavailable(f"{label} did not answer within {self._timeout:g} s", in_doubt)
        return StoreUnavailable(f"can't reach {label}: {error.strerror or error}", in_doubt)

    def _server_error(self, refusal: Refusal) -> StoreError:
        label = self._target.label
        if refusal.code == "OOM":
            return StoreUnavailable(f"{label} is full (at maxmemory), so it takes no new jobs until it has room")
        if refusal.code in ("NOAUTH", "WRONGPASS"):
            advice = "; Sentinels take theirs from sentinel_password=" if self._target.service else ""
            return StoreError(f"{label} refused the login: check the user and password{advice}")
        if refusal.code == "MOVED" and not self._target.cluster:
            return StoreError(f"{label} is a node of a Cluster; use redis+cluster://")
        if refusal.code in _PASSING:
            return StoreUnavailable(f"{label} is not available: {refusal}")
        return StoreError(f"{label} refused a command: {refusal}")


class _NoScript(Exception):
    """The server has forgotten its scripts."""
