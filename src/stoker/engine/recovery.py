"""Takes back the jobs of lost workers, and deals with attempts that report after their lease was lost."""

import contextlib
import logging
from collections.abc import Callable, Sequence

import msgspec

from stoker.engine import limits, reads
from stoker.engine.catalog import Catalog
from stoker.model.details import ATTEMPT, AttemptNote, Ending, to_json
from stoker.model.ids import new_token
from stoker.model.info import WorkerInfo
from stoker.model.signals import lines
from stoker.model.stored import Change, Job, Write, split_lane
from stoker.policy import leases, outcomes
from stoker.store.contract import Conflict, Store

log = logging.getLogger("stoker")

LOST_REMEMBERED = 600.0  # how long a record named "lost:<worker>" tells of the loss


def reap(catalog: Catalog, seen_dead: Callable[[WorkerInfo], bool]) -> None:
    store = catalog.store
    workers = reads.workers(store)
    now = max((worker.renewed for _, worker in workers), default=0.0)  # a time at which the store took a write
    since = leases.writable_since([worker for _, worker in workers], now)
    for record, worker in workers:
        if leases.is_lost(worker, since, now, seen_dead(worker)):
            jobs = _held_by(store, worker.id)
            worker.running, worker.jobs = len(jobs), [(job.id, split_lane(job.lane)[1]) for job in jobs[:20]]
            # The guard on its record lets a worker that renews at the last moment keep everything.
            writes = [
                Write(record.name, record.version, None),
                Write(f"lost:{worker.id}", None, to_json(worker), now + LOST_REMEMBERED),
            ]
            _take_back(catalog, worker.id, jobs, writes)


def reap_orphans(catalog: Catalog) -> None:
    """A claim that the network held up can land after its worker has left or been reaped."""
    store = catalog.store
    holders = store.holders()
    known = store.read([f"worker:{worker}" for worker in holders]) if holders else {}
    for worker in holders:
        if f"worker:{worker}" not in known:
            _take_back(catalog, worker, _held_by(store, worker), [Write(f"worker:{worker}", "", None)])
    if old := store.due("lost", 100):
        store.commit(Change(writes=[Write(record.name, None, None) for record in old], version=new_token()))


def _held_by(store: Store, worker: str) -> list[Job]:
    held = store.held(worker)
    jobs = store.get(sorted(held), bodies=False)
    return [job for job in jobs if job.state == "running" and job.token == held[job.id]]


def hand_back_all(store: Store, worker: str) -> None:
    """For a worker that is leaving. It still holds jobs only if a claim's reply was lost."""
    if jobs := _held_by(store, worker):
        store.settle([outcomes.put_back(job) for job in jobs])


def _take_back(catalog: Catalog, worker: str, jobs: list[Job], writes: list[Write]) -> None:
    store = catalog.store
    now, error = store.now(), f"its worker {worker} stopped renewing its lease"
    moves = [
        outcomes.after_attempt(job, Ending("lost", job.started, now, error=error), catalog.rules_of(job))
        for job in jobs
    ]
    with contextlib.suppress(Conflict):
        signal = lines(limits.permits_of(store, worker))
        store.commit(Change(moves=moves, writes=writes, version=new_token(), signal=signal))
        log.warning("worker %s was lost; took back its %d jobs", worker, len(moves))


def settle_late(catalog: Catalog, refused: Sequence[tuple[Job, Ending]]) -> None:
    """For endings whose fence failed. That also happens when a write is repeated, and then nothing is left to do."""
    store = catalog.store
    while refused:
        current = {job.id: job for job in store.get([job.id for job, _ in refused], bodies=False)}
        moves, stale = [], []
        for claimed, ending in refused:
            job = current.get(claimed.id)
            if job is None or ending.outcome == "unstarted" or (job.state, job.token) == ("succeeded", claimed.token):
                continue
            if ending.outcome == "succeeded" and outcomes.may_still_succeed(job, claimed.token):
                moves.append(outcomes.succeed(job, claimed, ending, catalog.rules_of(job)))
            else:
                stale.append((claimed, ending))
        _record_stale(catalog, stale)
        again = set(store.settle(moves)) if moves else set()
        refused = [(job, ending) for job, ending in refused if job.id in again]


def _record_stale(catalog: Catalog, stale: list[tuple[Job, Ending]]) -> None:
    notes = catalog.store.notes([job.id for job, _ in stale], [ATTEMPT]) if stale else {}
    entries = []
    for job, ending in stale:
        data = notes.get(job.id, {}).get(ATTEMPT + job.token)
        if data and msgspec.json.decode(data, type=AttemptNote).outcome == "lost":
            how = "was stopped" if ending.outcome == "stale" else f"ended as {ending.outcome}, which was discarded"
            note = Ending("stale", job.started, ending.end, error=f"lost its lease, and {how}")
            entries.append((job.id, None, [outcomes.attempt_note(job, note)]))
    if entries:
        catalog.store.annotate(entries)
