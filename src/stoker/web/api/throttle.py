"""Limits each key's rate of requests, in this process."""

import time
from collections.abc import Callable

from stoker.model.values import parse_rate
from stoker.web.api.wire import Problem, retry_after
from stoker.web.keys import Key


class Throttle:
    """A rate of 100/m lets a rested key make 100 requests at once, and then one every 0.6 s."""

    def __init__(self, rate: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._rate, self._clock, self._interval = rate, clock, parse_rate(rate)
        self._burst = max(0.0, float(rate.partition("/")[0]) - 1) * self._interval
        self._rested: dict[Key, float] = {}  # when each key will have its whole allowance again

    def admit(self, key: Key) -> None:
        now = self._clock()
        rested = max(now, self._rested.get(key, now))
        if (wait := rested - now - self._burst) > 1e-6:
            raise Problem(429, f"this key is past its rate limit of {self._rate} (--rate-limit)", retry_after(wait))
        self._rested[key] = rested + self._interval
