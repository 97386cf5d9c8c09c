"""Waiting on a condition instead of a sleep."""

import time


def wait_until(condition, timeout=30.0, what="the condition"):
    """Poll until `condition()` is truthy, and return that value."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up after {timeout:g} s of waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value
