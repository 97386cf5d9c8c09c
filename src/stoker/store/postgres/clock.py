"""Estimates the server's clock from the times in its replies."""

import math
import time

from stoker.model.errors import StoreUnavailable
from stoker.store.postgres.database import Database

_LIFETIME = 10.0
_CLOSE_ENOUGH = 0.001


class Clock:
    """Takes each reply's time as that of sending the request, so the estimate errs late."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._offset = math.inf
        self._expires = -math.inf

    def now(self) -> float:
        if time.monotonic() > self._expires:
            try:
                self._offset = self._measure()
            except StoreUnavailable:
                if self._offset == math.inf:
                    raise
            self._expires = time.monotonic() + _LIFETIME
        return time.monotonic() + self._offset

    def observe(self, sent: float, server_time: float) -> None:
        offset = server_time - sent
        if server_time > time.monotonic() + self._offset:
            self._expires = -math.inf  # one of the clocks has jumped
        elif offset < self._offset < math.inf:
            self._offset = offset

    def _measure(self) -> float:
        """The best of a few tries, as the first may have to connect."""
        began = time.monotonic()
        best = math.inf
        for _ in range(4):
            sent = time.monotonic()
            best = min(best, self._database.call("clock", {})[0][0] - sent)
            ended = time.monotonic()
            if ended - sent < _CLOSE_ENOUGH or ended - began > self._database.timeout / 2:
                break
        return best
