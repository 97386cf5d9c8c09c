"""Concurrency and rate limits. A gate admits a job just after its claim, or parks it in the gate's line.

Only admission guards the limit. Waking a parked job grants nothing, so waking too many is waste and never a fault.
"""

import hashlib
import math
from collections.abc import Container, Sequence
from functools import lru_cache

import msgspec
from msgspec import Struct

from stoker.model.options import Limit, QueueRules, TaskRules
from stoker.model.signature import split_arguments
from stoker.model.values import parse_rate

BURST = 0.1  # seconds' worth of a rate that may start at once, beyond one job
LEAD = 0.06  # the part of that which hides the time that waking takes; the rest is for the way to the handler
WAKE_PATIENCE = 5.0  # woken jobs that don't come back by then are paused, cancelled or no longer limited
AUDIT = 30.0  # how often a gate checks that its permits' jobs are running
SECOND_AUDIT = 6.0  # longer than a cancelled job takes to stop
MAX_WAKE = 1000

Gates = Sequence[tuple[str, Limit]]

_interval = lru_cache(1024)(parse_rate)


def gates_of(task: TaskRules, queue: QueueRules | None, payload: bytes) -> Gates:
    """The record name and limit of each gate that a job must pass."""
    found = {}
    for scope, limit in (f"task {task.name}", task.limit), (f"queue {queue and queue.name}", queue and queue.limit):
        if limit:
            words = (f"name {limit.name}" if limit.name else scope).encode()
            if limit.per:
                words += b"\0" + _value(limit.per, task, payload)
            found["limit:" + hashlib.blake2b(words, digest_size=12).hexdigest()] = limit
    return list(found.items())


def _value(parameter: str, task: TaskRules, payload: bytes) -> bytes:
    try:
        raw = split_arguments(payload).get(parameter)
        if raw is None:
            return task.defaults.get(parameter, "null").encode()
        return msgspec.json.encode(msgspec.json.decode(raw), order="sorted")
    except (ValueError, msgspec.DecodeError, RecursionError):
        return b"null"  # the child will say what is wrong with the payload


class Gate(Struct, omit_defaults=True):
    limit: Limit
    permits: dict[str, str] = {}  # one attempt: its worker
    audit_at: float = 0.0
    suspects: list[str] = []  # permits with no running job at the last audit
    paid_until: float = 0.0  # each start moves this on by the rate's interval
    queued: bool = False
    woken: int = 0
    woken_at: float = 0.0

    def room(self, now: float) -> int:
        room = MAX_WAKE if self.limit.concurrency is None else self.limit.concurrency - len(self.permits)
        if self.limit.rate:
            ahead = max(0.0, self.paid_until - now)
            room = min(room, math.floor((LEAD - ahead) / _interval(self.limit.rate)) + 1)
        return room

    def admit(self, permit: str, worker: str, now: float) -> None:
        if self.limit.concurrency is not None:
            if not self.permits:
                self.audit_at = now + AUDIT
            self.permits[permit] = worker
        if self.limit.rate:
            self.paid_until = max(self.paid_until, now) + _interval(self.limit.rate)

    def audit(self, running: Container[str], now: float) -> None:
        """An admission that the network held up can land after its job was put back, and nobody frees that permit."""
        missing = [permit for permit in self.permits if permit not in running]
        for permit in set(missing) & set(self.suspects):
            del self.permits[permit]
        self.suspects = [permit for permit in missing if permit in self.permits]
        self.audit_at = now + (SECOND_AUDIT if self.suspects else AUDIT)

    def to_wake(self, now: float) -> int:
        room = self.room(now) if self.queued else 0
        if room > 0 and self._has_given_up(now):
            return min(MAX_WAKE, max(room, 2 * self.woken))  # doubles, so that an abandoned line empties quickly
        return max(0, min(MAX_WAKE, room - self.woken))

    def wake(self, count: int, now: float, expected_back: bool) -> None:
        self.woken = count if self._has_given_up(now) else self.woken + count
        self.woken_at = now if expected_back else 0.0

    def came_back(self) -> None:
        self.woken = max(0, self.woken - 1)

    def _has_given_up(self, now: float) -> bool:
        return self.woken > 0 and now >= self.woken_at + WAKE_PATIENCE

    def due(self, now: float) -> float | None:
        """When the gate next needs a look, or None if it holds nothing worth keeping."""
        if not self.queued:
            return self.audit_at if self.permits else self.paid_until if self.paid_until > now else None
        if self.to_wake(now):
            return now
        if self.limit.concurrency is not None and len(self.permits) >= self.limit.concurrency:
            return self.audit_at
        due = max(self.paid_until - LEAD / 2, self.woken_at + WAKE_PATIENCE if self.woken else 0.0)
        return min(due, self.audit_at) if self.permits else due
