"""Keeps one host from filling a worker's slots, at no cost in writes while that host is quick.

A `Limit` does this across all workers, and is used instead where one is set. It parks and wakes nearly every job,
which makes it too slow to be the default.
"""

import asyncio
import random
import time
from collections import deque

from stoker.model.options import Snooze
from stoker.webhooks.backoff import MAX_HOSTS, MAX_SNOOZE

AT_ONCE = 20
STANDBY = 5  # jobs that may hold a slot while they wait for a slow host
QUICK = 0.05  # any number may wait for a host that answers within this, on average
STALL = 0.25  # unless none of its deliveries has ended for this long
FIRST_HORIZON = 30.0


class _Host:
    def __init__(self) -> None:
        self.active = 0
        self.line: deque[asyncio.Future[bool]] = deque()
        self.mean = 0.0
        self.moved = 0.0  # when a delivery last began
        self.booked = 0.0  # when the last job that was put off comes back
        self.watched = False

    def watch(self) -> None:
        self.watched = False
        self.thin()

    def thin(self) -> None:
        if self.mean > QUICK or time.monotonic() - self.moved > STALL:
            while len(self.line) > STANDBY:
                if not (turn := self.line.pop()).done():
                    turn.set_result(False)
        elif len(self.line) > STANDBY and not self.watched:
            self.watched = True
            asyncio.get_running_loop().call_later(STALL / 2, self.watch)

    def book(self, returns: int) -> float:
        """The wait until a free turn. The horizon keeps one bad estimate from putting a job off for hours."""
        now = time.monotonic()
        turn = max(self.booked, now + STALL) + max(self.mean, now - self.moved) / AT_ONCE
        horizon = min(MAX_SNOOZE, FIRST_HORIZON * 2.0 ** min(returns, 10))
        if turn - now > horizon:
            return horizon * random.uniform(0.5, 1)
        self.booked = turn
        return turn - now


class Crowd:
    """Call `leave` once for each `enter` that returns."""

    def __init__(self, at_once: int = AT_ONCE) -> None:
        self._at_once = at_once
        self._hosts: dict[str, _Host] = {}

    async def enter(self, name: str, returns: int) -> None:
        """Waits for a turn, or raises `Snooze` until about the time that one will be free."""
        host = self._hosts.get(name) or self._add(name)
        if host.active < self._at_once:
            host.active += 1
        else:
            turn: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
            host.line.append(turn)
            host.thin()
            try:
                admitted = await turn
            except BaseException:
                if not turn.cancel() and not turn.cancelled() and turn.result():  # stopped just as its turn came
                    self.leave(name)
                raise
            if not admitted:
                raise Snooze(host.book(returns), f"{name} is slow, and has {host.active} deliveries under way")
        host.moved = time.monotonic()

    def leave(self, name: str, took: float | None = None) -> None:
        host = self._hosts[name]
        if took is not None:
            host.mean = 0.9 * host.mean + 0.1 * took
        while host.line:
            if not (turn := host.line.popleft()).done():
                return turn.set_result(True)
        host.active -= 1
        return None

    def _add(self, name: str) -> _Host:
        if len(self._hosts) >= MAX_HOSTS:
            self._hosts = {other: host for other, host in self._hosts.items() if host.active}
        self._hosts[name] = _Host()
        return self._hosts[name]
