"""Estimates the server's clock from the times in its replies."""

import math
import time

from stoker.model.errors import StoreUnavailable
from stoker.store.postgres.database import Database

_LIFETIME = 10.0
_DRIFT = 0.001  # the most that two clocks part in that time
_QUICK = 0.002


class Clock:
    """Takes each reply's time as that of sending the request, so the estimate errs late."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._offset = math.inf
        self._expires = -math.inf

    def now(self) -> float:
        if time.monotonic() > self._expires:
            self._offset += _DRIFT
            try:
                self._measure()
            except StoreUnavailable:
                if self._offset == math.inf:
                    raise
            self._expires = time.monotonic() + _LIFETIME
        return time.monotonic() + self._offset

    def observe(self, sent: float, server_time: float) -> None:
        jumped = server_time > time.monotonic() + self._offset
        if jumped or server_time - sent < self._offset:
            self._offset = server_time - sent

    def _measure(self) -> None:
        """The best of a few tries, as the first may have to connect."""
        began = time.monotonic()
        for _ in range(3):
            sent = time.monotonic()
            self.observe(sent, self._database.call("clock", {})[0][0])
            ended = time.monotonic()
            if ended - sent < _QUICK or ended - began > self._database.timeout / 4:
                break
