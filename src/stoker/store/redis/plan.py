"""Turns a change into the arguments of `write.lua`, grouped so that each Redis command covers many jobs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import json

from stoker.model.stored import FINAL, PENDING, Change, Move, NewJob, State, Write, split_lane
from stoker.store.redis.codec import INLINE, encode, pack_content, pack_fixed, pack_states, track_of


def arguments(change: Change, atomic: bool, now: float = float("inf")) -> list[bytes]:
    """The packed plan, then the blobs that it points to. Lua can't unpack binary values, so they travel apart."""
    plan = _Plan()
    if change.jobs:
        plan.add_jobs(change.jobs, now)
    if change.moves:
        plan.add_moves(change.moves)
    if change.writes:
        plan.add_writes(change.writes, change.version)
    signals = [(move.job.id, move.signal) for move in change.moves if move.signal]
    plan.add_blobs("signals", [*signals, ("", change.signal)] if change.signal else signals)
    if change.handled:
        plan.parts["handled"] = change.handled
    if change.caps:
        plan.parts["room"] = _room(change)
    plan.parts["atomic"] = atomic
    plan.blobs[0] = encode(plan.parts)
    return plan.blobs


class _Plan:
    def __init__(self) -> None:
        self.parts: dict[str, Any] = {}
        self.blobs = [b""]

    def add_jobs(self, jobs: Sequence[NewJob], now: float) -> None:
        groups: defaultdict[tuple[str, int, State], list[NewJob]] = defaultdict(list)
        for job in jobs:
            groups[job.lane, job.priority, job.state].append(job)
        self.parts["jobs"] = [
            {
                "track": track_of(lane, priority),
                "state": state,
                "ids": [job.id for job in group],
                "dues": [job.due for job in group],
                "holds": [job.hold for job in group],
                "at": self._place(map(pack_fixed, group)),
            }
            for (lane, priority, state), unsorted in groups.items()
            for group in [sorted(unsorted, key=lambda job: (job.due or now, job.id))]
        ]
        self.add_blobs("payloads", [(job.id, job.payload) for job in jobs if len(job.payload) > INLINE])
        if members := [f"{job.member}\n{job.id}" for job in jobs if job.member]:
            self.parts["members"] = members

    def add_moves(self, moves: Sequence[Move]) -> None:
        groups: defaultdict[tuple[str, int, State, State | None, bool], list[Move]] = defaultdict(list)
        for move in moves:
            job = move.job
            in_place = move.state == "ready" and move.due == job.due and job.state in ("running", "ready")
            groups[job.lane, job.priority, job.state, move.state, in_place].append(move)
        self.parts["moves"] = [self._move_group(group, *key) for key, group in groups.items()]
        self.add_blobs("results", [(m.job.id, m.result) for m in moves if len(m.result) > INLINE and m.state in FINAL])
        if notes := [(move.job.id, note) for move in moves if move.notes and move.state for note in move.notes]:
            self.add_blobs("notes", [(job_id, value) for job_id, (_, value) in notes])
            self.parts["notes"]["names"] = [name for _, (name, _) in notes]

    def _move_group(
        self, moves: list[Move], lane: str, priority: int, source: State, target: State | None, in_place: bool
    ) -> dict[str, Any]:
        if target == "ready":
            moves.sort(key=lambda move: (move.due, move.job.id))
        track = track_of(lane, priority)
        return {
            "track": track,
            "source": source,
            "target": target,
            "in_place": in_place,
            "ids": [move.job.id for move in moves],
            "tokens": [move.job.token for move in moves],
            "purge_times": _scores([move.purge_at for move in moves]) if target in FINAL else [],
            "at": self._place(pack_states(moves, track, target in FINAL) if target else ()),
        }

    def add_writes(self, writes: Sequence[Write], version: str) -> None:
        groups: defaultdict[str, list[Write]] = defaultdict(list)
        for write in writes:
            groups[write.name.partition(":")[0]].append(write)
        self.parts["version"] = version
        self.parts["writes"] = [
            {
                "kind": kind,
                "names": [write.name for write in group],
                "expects": [False if write.expect is None else write.expect for write in group],
                "dues": _scores([write.due for write in group]),
                "at": self._place(map(pack_content, group)),
            }
            for kind, group in groups.items()
        ]

    def add_blobs(self, part: str, by_job: Sequence[tuple[str, bytes]]) -> None:
        if by_job:
            self.parts[part] = {"ids": [job_id for job_id, _ in by_job], "at": self._place(blob for _, blob in by_job)}

    def _place(self, blobs: Iterable[bytes]) -> int:
        before = len(self.blobs)
        self.blobs.extend(blobs)
        return before


def _scores(times: list[float]) -> list[str]:
    """Times as text, with "" for zero. JSON formats them ten times as fast as Lua does, and infinity as null."""
    texts = json.encode(times)[1:-1].decode().replace("null", "inf").split(",")
    return [text if time else "" for text, time in zip(texts, times, strict=True)]


def _room(change: Change) -> dict[str, int]:
    """For each capped queue, the most pending jobs that it may hold before the change."""
    growth: defaultdict[str, int] = defaultdict(int)
    for job in change.jobs:
        growth[job.lane] += 1
    for move in change.moves:
        growth[move.job.lane] += (move.state in PENDING) - (move.job.state in PENDING)
    room = dict(change.caps)
    for lane, count in growth.items():
        if (queue := split_lane(lane)[0]) in room:
            room[queue] -= count
    return room
