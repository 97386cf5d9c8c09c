"""What a store keeps, and the writes that change it.

Times are Unix seconds on the store's clock. Every `bytes` field is UTF-8 JSON, or empty for "none", and a store never
looks inside one. No `str` field holds a control character, apart from the tab in a lane.
"""

from collections.abc import Sequence
from typing import Final, Literal

from msgspec import Struct

State = Literal["scheduled", "waiting", "ready", "running", "succeeded", "dead", "cancelled"]

STATES: Final[tuple[State, ...]] = ("scheduled", "waiting", "ready", "running", "succeeded", "dead", "cancelled")
FINAL: Final = frozenset({"succeeded", "dead", "cancelled"})
PENDING: Final[tuple[State, ...]] = ("scheduled", "waiting", "ready")

Note = tuple[str, bytes]


def lane_of(queue: str, task: str) -> str:
    """Ready jobs lie in lanes, so that a worker claims only what it knows and has room for."""
    return f"{queue}\t{task}"


def split_lane(lane: str) -> tuple[str, str]:
    queue, _, task = lane.partition("\t")
    return queue, task


class NewJob(Struct, array_like=True, gc=False):
    """A job to insert. The store stamps `created`, and gives it an empty token."""

    id: str  # 24 lower-case hex digits that sort by time of making
    lane: str
    priority: int
    payload: bytes
    state: State = "ready"  # or scheduled, or waiting
    due: float = 0.0  # 0 stands for the time of the write
    spec: bytes = b""
    hold: str = ""  # the line that a waiting job stands in
    member: str = ""  # ASCII and unique; where set, `Store.members` finds the job by it


class Job(Struct, array_like=True, gc=False):
    """A stored job. Its first six fields never change."""

    id: str
    lane: str
    priority: int
    created: float
    spec: bytes
    payload: bytes
    state: State
    token: str  # with `state`, the fence of every move
    due: float  # when it became or becomes ready; its place in a lane or line
    past: bytes = b""
    hold: str = ""  # indexed only while the job is waiting, but kept through claims and promotion
    worker: str = ""
    started: float = 0.0
    ended: float = 0.0
    result: bytes = b""


class Move(Struct, gc=False):
    """Replaces all that can change about a job, if it still has the state and token of `job`.

    A move from running to ready that leaves `due` as it was puts the job back in its old place in the lane.
    """

    job: Job
    state: State | None  # never running; None deletes the job and its notes
    token: str
    due: float
    past: bytes = b""
    hold: str = ""
    # The remaining fields of the job matter, and need be kept, only in a final state.
    worker: str = ""
    started: float = 0.0
    ended: float = 0.0
    result: bytes = b""
    purge_at: float = 0.0  # 0 keeps it until it is moved again
    # These two are written only if the move applies.
    notes: Sequence[Note] = ()
    signal: bytes = b""  # whole lines of JSON


class Record(Struct, gc=False):
    """A small versioned value: a worker, key, limit, stage of a flow, schedule, alert or setting."""

    name: str  # "kind:rest", at most 600 characters and 2,400 bytes
    version: str
    data: bytes
    due: float  # when the engine must look at it again; 0 for never
    written: float  # stamped by the store


class Write(Struct, gc=False):
    name: str
    expect: str | None  # the version that it must have: "" for absent, None for any
    data: bytes | None  # None deletes it
    due: float = 0.0


class Change(Struct):
    """One atomic write. No job or record appears in it twice."""

    jobs: list[NewJob] = []
    moves: list[Move] = []
    writes: list[Write] = []
    version: str = ""  # the new version of every record written
    signal: bytes = b""
    handled: list[str] = []  # ids of signals to remove; each must still exist
    caps: dict[str, int] = {}  # queue: the most scheduled, waiting and ready jobs that it may hold afterwards


class Head(Struct, array_like=True, gc=False):
    """A place in the ready jobs of one lane and priority, which are ordered by (due, id)."""

    lane: str
    priority: int
    due: float
    id: str = ""


class Survey(Struct):
    """All that may need a worker, in one cheap read."""

    heads: list[Head]  # the first ready job of every lane and priority that has one, paused or not
    paused: list[str]  # queues that have a record named "pause:<queue>"
    next_job: float  # the earliest due time of a scheduled job; 0 for none
    next_record: dict[str, float]  # kind: the earliest due time among its records, for kinds that have one
    signals: bool


class Finding(Struct):
    """One result of checking a store's settings, for `stoker doctor` and a worker's start."""

    level: Literal["ok", "warning", "trouble"]
    message: str
    advice: str = ""
