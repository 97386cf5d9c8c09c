"""Facts that a write leaves for the engine.

Settling a job never touches a shared record, so workers don't contend for one. It leaves a signal in the same atomic
write, and whichever process runs the engine next applies everyone's signals together.
"""

from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec import Struct

from stoker.model.details import Path, Tallies, to_json
from stoker.model.options import Limit
from stoker.model.stored import NewJob, Write

Standing = Literal["open", "succeeded", "dead", "cancelled"]


class _Signal(Struct, array_like=True, omit_defaults=True, tag=str.lower, gc=False):
    pass


class Moved(_Signal):
    """A member of a flow ended, or was reopened. `tallies` is the change in its sums."""

    flow: str
    path: Path
    was: Standing
    now: Standing
    tallies: Tallies | None = None


class Grew(_Signal):
    """A job's `then` adds to its flow, or begins one that takes the job's id."""

    flow: str
    path: Path
    jobs: list[NewJob]
    writes: list[Write]
    keep: float | None
    keep_until: float


class Ordered(_Signal):
    """Someone asked for a flow to stop or resume, or deleted one of its dead jobs."""

    flow: str
    order: Literal["stop", "resume", "forget"]


class Died(_Signal):
    """A job whose task has `on_dead` died."""

    job: str
    task: str
    parameter: str


class Parked(_Signal):
    """Jobs were enqueued straight into a limit's line."""

    gate: str
    limit: Limit


class Freed(_Signal):
    """A run that held a permit is over. With no permit: a job that the gate woke will never come to it."""

    gate: str
    permit: str


Signal = Moved | Grew | Ordered | Died | Parked | Freed

read_signals = msgspec.json.Decoder(Signal).decode_lines


def line(signal: Signal) -> bytes:
    return to_json(signal) + b"\n"


def lines(signals: Iterable[Signal]) -> bytes:
    return b"".join(map(line, signals))
