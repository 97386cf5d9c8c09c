"""Waits out a store that is away."""

import math
import random
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from stoker.model.errors import StoreUnavailable

T = TypeVar("T")


def pauses(first: float = 0.005, most: float = 0.5) -> Iterator[float]:
    while True:
        yield first * random.uniform(0.5, 1)
        first = min(first * 2, most)


def patiently(call: Callable[[], T], patience: float = math.inf) -> T:
    """For calls that are safe to repeat."""
    deadline, waits = time.monotonic() + patience, None
    while True:
        try:
            return call()
        except StoreUnavailable:
            waits = waits or pauses()
            pause = next(waits)
            if time.monotonic() + pause > deadline:
                raise
            time.sleep(pause)
