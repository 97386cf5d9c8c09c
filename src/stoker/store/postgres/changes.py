"""Turns a change into the arguments of the SQL functions, and finds the hints that it calls for."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from stoker.model.stored import Change, Move, Note
from stoker.store.contract import Conflict
from stoker.store.plain import only_adds

Arguments = dict[str, Any]

# Parameter names, in the order of the fields of NewJob, Move and Write.
_JOB_COLUMNS = tuple(
    f"new_{name}" for name in ("ids", "lanes", "priorities", "payloads", "states", "dues", "specs", "holds", "members")
)
_MOVE_COLUMNS = ("states", "tokens", "dues", "pasts", "holds", "workers", "starts", "ends", "results", "purges")
_WRITE_COLUMNS = ("names", "expects", "datas", "record_dues")
_SHARED = ("lane", "priority", "state", "due", "spec", "hold", "member")
_shared = attrgetter(*_SHARED)


def _columns(rows: Iterable[Struct]) -> list[tuple[Any, ...]]:
    return list(zip(*map(astuple, rows), strict=True))


def single_job(change: Change) -> Arguments | None:
    """The arguments of `add_job`, if it can make this change."""
    if len(change.jobs) != 1 or change.moves or change.signal or change.handled or change.caps:
        return None
    job = change.jobs[0]
    arguments: Arguments = {"id": job.id, "lane": job.lane, "priority": job.priority, "payload": job.payload}
    if job.state != "ready" or job.due or job.spec or job.hold or job.member:
        arguments.update(state=job.state, due=job.due, spec=job.spec, hold=job.hold, member=job.member)
    if change.writes:
        write = change.writes[0]
        if len(change.writes) > 1 or write.expect != "" or write.data is None:
            return None
        arguments.update(name=write.name, version=change.version, data=write.data, record_due=write.due)
    return arguments


def alike_jobs(change: Change) -> Arguments | None:
    """The arguments of `add_alike`, if the change only adds jobs that differ in nothing but id and payload."""
    if not only_adds(change) or len(kinds := set(map(_shared, change.jobs))) != 1:
        return None
    arguments: Arguments = dict(zip(_SHARED, kinds.pop(), strict=True))
    jobs = sorted(change.jobs, key=attrgetter("id"))
    return arguments | {"ids": [job.id for job in jobs], "payloads": [job.payload for job in jobs]}


def any_change(change: Change) -> Arguments:
    """The arguments of `apply`, without the parts that the change lacks."""
    arguments: Arguments = {}
    if change.jobs:
        arguments.update(zip(_JOB_COLUMNS, _columns(sorted(change.jobs, key=attrgetter("id"))), strict=True))
    if change.moves:
        arguments.update(_moves(change.moves))
    if change.writes:
        arguments.update(zip(_WRITE_COLUMNS, _columns(sorted(change.writes, key=attrgetter("name"))), strict=True))
        arguments["version"] = change.version
    signals = [(move.job.id, move.signal) for move in change.moves if move.signal]
    if change.signal:
        signals.append(("", change.signal))
    if signals:
        arguments["signal_ids"], arguments["signals"] = zip(*signals, strict=True)
    if change.handled:
        if not all(each.isdecimal() and len(each) < 19 for each in change.handled):
            raise Conflict
        arguments["handled"] = sorted(set(map(int, change.handled)))
    if change.caps:
        arguments["queues"], arguments["caps"] = zip(*sorted(change.caps.items()), strict=True)
    return arguments


def _moves(moves: Sequence[Move]) -> Arguments:
    jobs, *columns, notes, _ = _columns(sorted(moves, key=attrgetter("job.id")))
    arguments: Arguments = {
        "ids": [job.id for job in jobs],
        "lanes": [job.lane for job in jobs],
        "priorities": [job.priority for job in jobs],
        "old_states": [job.state for job in jobs],
        "old_tokens": [job.token for job in jobs],
    }
    arguments.update(zip(_MOVE_COLUMNS, columns, strict=True))
    if any(notes):
        arguments.update(note_columns((move.job.id, move.notes) for move in moves if move.state))
    return arguments


def note_columns(entries: Iterable[tuple[str, Sequence[Note]]]) -> Arguments:
    latest = {(job_id, name): data for job_id, notes in entries for name, data in notes}
    keys = sorted(latest)
    return {
        "note_ids": [job_id for job_id, _ in keys],
        "note_names": [name for _, name in keys],
        "note_datas": [latest[key] for key in keys],
    }


def hints(change: Change, now: float) -> tuple[dict[tuple[str, int], float], bool]:
    """The earliest due time made ready in each lane and priority, and whether workers should also survey."""
    ready: dict[tuple[str, int], float] = {}
    survey = bool(change.signal)
    for job in change.jobs:
        if job.state == "ready":
            key, due = (job.lane, job.priority), job.due or now
            if ready.setdefault(key, due) > due:
                ready[key] = due
        elif job.state == "scheduled":
            survey = True
    for move in change.moves:
        if move.state == "ready":
            key = (move.job.lane, move.job.priority)
            if ready.setdefault(key, move.due) > move.due:
                ready[key] = move.due
        if move.signal or move.state == "scheduled":
            survey = True
    return ready, survey
