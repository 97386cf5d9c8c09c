"""Ids and tokens. Clients make them, so that any write can be repeated safely."""

import os
import re
import threading
import time

_ID = re.compile(r"[0-9a-f]{24}")
_lock = threading.Lock()
_node = ""
_last = 0


def _reseed() -> None:
    global _lock, _node
    _lock = threading.Lock()
    _node = os.urandom(6).hex()[:11]


_reseed()
os.register_at_fork(after_in_child=_reseed)


def new_id() -> str:
    """Microseconds, then 44 random bits that stand for this process. One process's ids always rise."""
    global _last
    with _lock:
        _last = moment = max(_last + 1, time.time_ns() // 1000)
    return f"{moment:013x}{_node}"


def is_id(text: object) -> bool:
    return isinstance(text, str) and _ID.fullmatch(text) is not None


def new_token() -> str:
    """Random rather than counted, because a Redis failover can take a counter backwards."""
    return os.urandom(6).hex()
