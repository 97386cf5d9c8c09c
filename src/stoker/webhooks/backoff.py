"""Decides when a failing host is left alone, and how long its jobs are put off."""

import random

from msgspec import Struct

STREAK = 10  # failures in a row that start a pause
FIRST_PAUSE = 1.0
MAX_PAUSE = 60.0
MAX_HOSTS = 10_000
FREE_RETURNS = 9  # bounds the writes that an outage costs for each job, and stays under the `looping` alert's ten
MAX_SNOOZE = 3600.0


def snooze_for(returns: int) -> float | None:
    """How long to put off a job that has come back so many times, or None once it must spend its attempts."""
    return min(MAX_SNOOZE, 2.0 * 3.0**returns) * random.uniform(0.5, 1) if returns < FREE_RETURNS else None


class _Trouble(Struct, gc=False):
    failures: int = 0
    pause: float = 0.0
    until: float = 0.0


class Backoff:
    """One process's view of the hosts whose latest delivery failed."""

    def __init__(self) -> None:
        self._hosts: dict[str, _Trouble] = {}

    def is_failing(self, host: str) -> bool:
        return host in self._hosts and self._hosts[host].failures >= STREAK

    def take_probe(self, host: str, now: float) -> bool:
        """Whether a failing host may be tried now. Each try doubles the pause before the next."""
        trouble = self._hosts[host]
        if now < trouble.until:
            return False
        trouble.pause = min(MAX_PAUSE, 2 * trouble.pause)
        trouble.until = now + trouble.pause
        return True

    def failed(self, host: str, now: float) -> None:
        trouble = self._hosts[host] = self._hosts.pop(host, _Trouble())  # last in the dict, so forgotten last
        trouble.failures += 1
        if trouble.failures >= STREAK:
            trouble.pause = trouble.pause or FIRST_PAUSE
            trouble.until = now + trouble.pause
        if len(self._hosts) > MAX_HOSTS:
            del self._hosts[next(iter(self._hosts))]

    def answered(self, host: str) -> None:
        self._hosts.pop(host, None)
