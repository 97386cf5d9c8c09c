"""Builds what users see from what the store keeps."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from stoker.model import details
from stoker.model.details import AttemptNote, ProgressNote, read_past, read_spec
from stoker.model.errors import InvalidInput
from stoker.model.info import Attempt, JobInfo, WorkerInfo
from stoker.model.secrets import visible_args
from stoker.model.stored import FINAL, STATES, Job, Record, State, split_lane
from stoker.model.values import brief, moment
from stoker.policy.flows import RESULTS, then_part
from stoker.store.contract import Store

PAGE = 500


class Filter(Struct, frozen=True):
    state: str | None = None
    queue: str | None = None
    task: str | None = None

    def __post_init__(self) -> None:
        if self.state is not None and self.state not in STATES:
            raise InvalidInput(f"there is no state {brief(self.state)}; the states are {', '.join(STATES)}")

    def counts(self, store: Store) -> dict[tuple[str, State], int]:
        return {
            (lane, state): count
            for (lane, state), count in store.counts().items()
            if self.state in (None, state)
            and self.queue in (None, split_lane(lane)[0])
            and self.task in (None, split_lane(lane)[1])
        }


def pages(store: Store, where: Filter, before: str = "", size: int = PAGE, bodies: bool = False) -> Iterator[list[Job]]:
    """The matching jobs, newest first."""
    while (groups := list(where.counts(store))) and (ids := store.page(groups, before, size)):
        yield [job for job in store.get(ids, bodies) if where.state in (None, job.state)]
        if len(ids) < size:
            return
        before = ids[-1]


def member_pages(store: Store, prefix: str, size: int = PAGE, bodies: bool = False) -> Iterator[list[Job]]:
    after = ""
    while members := store.members(prefix, after, size):
        yield store.get([job_id for _, job_id in members], bodies)
        if len(members) < size:
            return
        after = members[-1][0]


def records(store: Store, prefix: str) -> Iterator[Record]:
    after = ""
    while page := store.scan(prefix, after, PAGE):
        yield from page
        if len(page) < PAGE:
            return
        after = page[-1].name


def inputs(store: Store, flow: str, part: str = RESULTS) -> list[Job]:
    """The jobs whose results make up a part of a flow, in order. One that called `then` gives way to what it added."""
    if part.startswith("="):
        return store.get([part[1:]])
    found = []
    stack = [_members(store, flow, part)]
    while stack:
        job = next(stack[-1], None)
        if job is None:
            stack.pop()
        elif job.past and job.state == "succeeded" and read_past(job.past).then:
            stack.append(_members(store, flow, then_part(job.id)))
        else:
            found.append(msgspec.structs.replace(job, payload=b""))
    return found


def _members(store: Store, flow: str, part: str) -> Iterator[Job]:
    return (job for page in member_pages(store, f"{flow}/{part}/", bodies=True) for job in page)


def workers(store: Store) -> list[tuple[Record, WorkerInfo]]:
    found, now = [], store.now()
    for record in records(store, "worker:"):
        worker = msgspec.json.decode(record.data, type=WorkerInfo)
        worker.renewed, worker.lease_left = record.written, min(worker.lease, record.written + worker.lease - now)
        found.append((record, worker))
    return found


def describe(store: Store, jobs: Sequence[Job]) -> list[JobInfo]:
    prefixes = details.ATTEMPT, details.LOG, details.PROGRESS
    notes = store.notes([job.id for job in jobs], prefixes) if jobs else {}
    return [_describe(job, notes.get(job.id, {})) for job in jobs]


def _describe(job: Job, notes: dict[str, bytes]) -> JobInfo:
    spec, past = read_spec(job.spec), read_past(job.past)
    queue, task = split_lane(job.lane)
    live = msgspec.json.decode(notes.get(details.PROGRESS, b'{"token":""}'), type=ProgressNote)
    running = job.state == "running"
    return JobInfo(
        id=job.id,
        state=job.state,
        task=task,
        queue=queue,
        priority=job.priority,
        args=visible_args(task, plain(job.payload)),
        result=plain(job.result),
        error=past.error or None,
        progress=live.progress,
        tallies=((live.tallies if live.token == job.token else None) if running else past.tallies) or {},
        attempts=_attempts(job, notes),
        key=spec.key,
        flow_id=spec.flow or (job.id if past.then else None),
        stage=spec.path,
        created=moment(job.created),
        due=moment(job.due),
        ended=moment(job.ended) if job.state in FINAL else None,
    )


def _attempts(job: Job, notes: dict[str, bytes]) -> list[Attempt]:
    kept = [
        msgspec.json.decode(data, type=AttemptNote) for name, data in notes.items() if name.startswith(details.ATTEMPT)
    ]
    logs = dict(plain(data) for name, data in notes.items() if name.startswith(details.LOG))
    kept.sort(key=lambda note: note.start)
    if job.state in ("running", "succeeded"):  # this attempt is in the job's own row, and replaces its lost lease
        kept = [note for note in kept if note.token != job.token]
        end = job.ended if job.state == "succeeded" else 0.0
        kept.append(AttemptNote(job.worker, job.started, end, job.state, token=job.token))
    return [
        Attempt(
            note.worker,
            moment(note.start),
            moment(note.end) if note.end else None,
            note.outcome,
            note.error or None,
            note.traceback or None,
            logs.get(note.token, ""),
        )
        for note in kept
    ]


def plain(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data) if data else None
    except (ValueError, msgspec.DecodeError, RecursionError):
        return data.decode(errors="replace")
