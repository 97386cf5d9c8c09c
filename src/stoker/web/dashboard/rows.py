"""Jobs as lines of a listing. These read no arguments, results or logs, so a listing's cost is bounded."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from stoker.model.details import PROGRESS, Progress, ProgressNote, read_past, read_spec
from stoker.model.stored import FINAL, Job, State, split_lane
from stoker.store.contract import Store

PAGE = 50


class Row(Struct):
    id: str
    state: State
    queue: str
    task: str
    key: str | None
    error: str
    progress: Progress | None
    event: str  # what happened, or will happen, at `at`
    at: float
    took: float | None


def rows(store: Store, jobs: Sequence[Job], now: float) -> list[Row]:
    running = [job.id for job in jobs if job.state == "running"]
    notes = store.notes(running, [PROGRESS]) if running else {}
    return [_row(job, notes.get(job.id, {}).get(PROGRESS), now) for job in jobs]


def _row(job: Job, note: bytes | None, now: float) -> Row:
    live = msgspec.json.decode(note, type=ProgressNote) if note else None
    progress = live.progress if live and live.token == job.token else None
    took = None
    if job.state == "running":
        event, at, took = "started", job.started, now - job.started
    elif job.state in FINAL:
        event, at, took = "ended", job.ended, job.ended - job.started if job.started else None
    elif job.state == "waiting":
        event, at = "enqueued", job.created
    else:
        event, at = "due", job.due
    error = "" if job.state == "succeeded" else read_past(job.past).error
    return Row(job.id, job.state, *split_lane(job.lane), read_spec(job.spec).key, error, progress, event, at, took)
