"""Turns the results of queries into the model's values."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Final

import msgspec

from stoker.model.stored import STATES, Head, Job, Record, State, Survey
from stoker.store.sqlite import sql
from stoker.store.sqlite.session import TICKS, Session, as_json, blobs, numbers, texts, times

CODES: Final = {state: code for code, state in enumerate(STATES)}
# SQLite's longest value is 1 GB, and a joined column holds this many bodies.
MOST_BODIES: Final = 512


def states(column: bytes) -> list[State]:
    return [STATES[code] for code in numbers(column)]


def _jobs(session: Session, query: str, *values: object) -> list[Job]:
    kinds = (texts, texts, numbers, times, blobs, blobs, states, texts, times, blobs, texts, texts, times, times, blobs)
    return list(map(Job, *session.columns(query, kinds, *values)))


def get(session: Session, ids: Sequence[str], bodies: bool) -> list[Job]:
    found = {}
    for start in range(0, len(ids), MOST_BODIES):
        listed = as_json(ids[start : start + MOST_BODIES])
        found.update({job.id: job for job in _jobs(session, sql.GET if bodies else sql.GET_BARE, listed, listed)})
    return [found[job_id] for job_id in ids if job_id in found]


def page(session: Session, groups: Sequence[tuple[str, State]], before: str, limit: int) -> list[str]:
    coded = as_json({(lane, CODES[state]) for lane, state in groups})
    ready = as_json([lane for lane, state in groups if state == "ready"])
    [ids] = session.columns(sql.PAGE, (texts,), before, coded, limit, before, ready)
    return sorted(ids, reverse=True)[:limit]


def counts(session: Session) -> dict[tuple[str, State], int]:
    found: dict[tuple[str, State], int] = {}
    for lane, state, jobs in session.rows(sql.COUNTS, (texts, states, numbers)):
        found[lane, state] = found.get((lane, state), 0) + jobs
    return found


def fences(session: Session, ids: Sequence[str]) -> dict[str, tuple[State, str]]:
    return {
        job_id: (state, token)
        for job_id, state, token in session.rows(sql.FENCES, (texts, states, texts), as_json(ids))
    }


def lines(session: Session, wanted: Mapping[str, int]) -> dict[str, list[Job]]:
    holds = defaultdict(list)
    for hold, limit in wanted.items():
        holds[limit].append(hold)
    jobs = [job for limit, names in holds.items() for job in _jobs(session, sql.LINES, as_json(names), limit)]
    found: dict[str, list[Job]] = {}
    for job in sorted(jobs, key=lambda job: (-job.priority, job.due, job.id)):
        found.setdefault(job.hold, []).append(job)
    return found


def notes(session: Session, ids: Sequence[str], prefixes: Sequence[str]) -> dict[str, dict[str, bytes]]:
    found: dict[str, dict[str, bytes]] = {}
    for job_id, name, data in session.rows(sql.NOTES, (texts, texts, blobs), as_json(ids), as_json(prefixes)):
        found.setdefault(job_id, {})[name] = data
    return found


def records(session: Session, query: str, *values: object) -> list[Record]:
    return list(map(Record, *session.columns(query, (texts, texts, blobs, times, times), *values)))


def survey(session: Session) -> Survey:
    heads, arrivals, paused, next_job, next_record, signals = session.one(sql.SURVEY)
    decode = msgspec.json.decode
    places = sorted(decode(heads)[1:] + decode(arrivals))
    firsts = (next(group) for _, group in groupby(places, itemgetter(0, 1)))
    return Survey(
        [Head(lane, priority, due / TICKS, job_id) for lane, priority, due, job_id in firsts],
        decode(paused),
        next_job or 0.0,
        {kind: due / TICKS for kind, due in decode(next_record).items()},
        bool(signals),
    )
