"""The JSON that Python keeps in a job's opaque fields and notes, and the report of how an attempt ended."""

from typing import Literal

import msgspec
from msgspec import Struct

# For each chain around a job, outermost first: the chain's name in its flow, and the job's stage in that chain.
Path = tuple[tuple[str, int], ...]
Tallies = dict[str, int | float]

ATTEMPT = "attempt:"
LOG = "log:"  # each holds [token, text]
STEP = "step:"
ONCE = "once:"
PROGRESS = "progress"


class Spec(Struct, frozen=True, omit_defaults=True, gc=False):
    """What was asked for at enqueue, beyond the lane and priority."""

    key: str | None = None
    expires: float = 0.0
    flow: str = ""
    path: Path = ()
    reads: str = ""  # the part of the flow whose results are this job's inputs
    delay: float = 0.0  # counted from when a flow lets the job go
    scheduled_for: float = 0.0
    meta: dict[str, str] | None = None


class Past(Struct, omit_defaults=True, gc=False):
    """What the next decision needs to know about earlier attempts. The attempts themselves are notes."""

    charged: int = 0  # attempts spent, over all manual retries
    errors: int = 0  # since the last manual retry, as is `crashes`
    crashes: int = 0
    returns: int = 0  # times it came back at no cost
    began: bool = False
    alone: bool = False
    lost: str = ""  # the token of a lost attempt that may still report success
    error: str = ""
    skipped: bool = False  # cancelled by its flow, not by a person
    retried: bool = False
    then: bool = False
    tallies: Tallies | None = None


Outcome = Literal[
    "running",
    "succeeded",
    "failed",
    "timeout",
    "crashed",
    "lost",  # its worker's lease lapsed
    "stale",  # it was lost, and turned up after a later attempt had begun
    "cancelled",
    "snoozed",
    "handed_back",  # by a worker that was shutting down
    "interrupted",  # its child was killed, or crashed, on account of another job
    # The rest never show in the history.
    "stopped",  # by the supervisor, which knows why
    "unstarted",
    "unknown",  # this worker's version of the task lacks one of its arguments
    "expired",
]


class AttemptNote(Struct, omit_defaults=True):
    worker: str
    start: float
    end: float
    outcome: Outcome
    error: str = ""
    traceback: str = ""
    token: str = ""


class Progress(Struct, frozen=True):
    done: int | float
    total: int | float | None = None
    message: str = ""


class ProgressNote(Struct, omit_defaults=True):
    token: str
    progress: Progress | None = None
    tallies: Tallies | None = None


class Ending(Struct, array_like=True, omit_defaults=True, gc=False):
    outcome: Outcome
    start: float
    end: float
    result: bytes = b""
    tallies: Tallies | None = None
    then: bytes = b""  # a signal that extends the flow
    error: str = ""
    traceback: str = ""
    delay: float = 0.0  # the least wait before it runs again
    final: bool = False  # a failure that retrying can't mend
    alone: bool = False  # it must have a child to itself next time


_NO_SPEC = Spec()
_decode_spec = msgspec.json.Decoder(Spec).decode
_decode_past = msgspec.json.Decoder(Past).decode
to_json = msgspec.json.Encoder().encode


def read_spec(data: bytes) -> Spec:
    return _decode_spec(data) if data else _NO_SPEC


def read_past(data: bytes) -> Past:
    return _decode_past(data) if data else Past()


def pack(value: Spec | Past) -> bytes:
    data = to_json(value)
    return b"" if data == b"{}" else data
