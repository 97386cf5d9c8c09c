"""Bulk retries, cancels and deletes. A million jobs take minutes, so a sweep runs in a thread of the server.

Its progress is a record, so that any server can show it, and deleting the record stops it.
"""

import logging
import threading

import msgspec
from msgspec import Struct

from stoker.engine import control, reads
from stoker.engine.catalog import Catalog
from stoker.engine.draft import Draft
from stoker.engine.patience import patiently
from stoker.model.details import to_json
from stoker.model.errors import InvalidInput, StokerError
from stoker.model.ids import new_id, new_token
from stoker.model.stored import Change, Write
from stoker.store.contract import Conflict
from stoker.web.dashboard.causes import cause_of
from stoker.web.dashboard.visit import Visit

VERBS = {"retry": control.retry, "cancel": control.cancel, "delete": control.delete}
QUICK = 0.1  # a sweep that ends this soon is over by the time its page is back
SILENT_AFTER = 60.0  # its server must have stopped
SHOWN_FOR = 60.0  # once it has ended well
SHOWN = 10

log = logging.getLogger("stoker.dashboard")


class Sweep(Struct):
    id: str
    verb: str
    where: reads.Filter
    cause: str
    total: int
    before: str = ""
    seen: int = 0
    matched: int = 0
    changed: int = 0
    ended: bool = False
    problem: str = ""


def start(visit: Visit) -> None:
    if visit["verb"] not in VERBS or not visit["state"]:
        raise InvalidInput(f"a bulk action needs a state, and one of {', '.join(VERBS)}")
    where = reads.Filter(visit["state"], visit["queue"] or None, visit["task"] or None)
    sweep = Sweep(new_id(), visit["verb"], where, visit["cause"], sum(where.counts(visit.store).values()))
    writes = [Write(f"sweep:{sweep.id}", None, to_json(sweep))]
    writes += [Write(f"sweep:{old.id}", None, None) for old, age in _stored(visit, 100) if _is_stale(old, age)]
    visit.store.commit(Change(writes=writes, version=new_token()))
    thread = threading.Thread(target=_run, args=(visit.app.catalog, sweep), name="stoker-sweep", daemon=True)
    thread.start()
    thread.join(QUICK)


def end(visit: Visit) -> None:
    """Stops a sweep, or clears away one that has ended."""
    visit.store.commit(Change(writes=[Write(f"sweep:{visit.cursor('id')}", None, None)], version=new_token()))


def recent(visit: Visit) -> list[Sweep]:
    sweeps = []
    for sweep, age in _stored(visit, SHOWN):
        if not sweep.ended and age > SILENT_AFTER:
            sweep.ended, sweep.problem = True, "its server has stopped"
        if not _is_stale(sweep, age):
            sweeps.append(sweep)
    return sweeps


def _is_stale(sweep: Sweep, age: float) -> bool:
    return sweep.ended and not sweep.problem and age > SHOWN_FOR


def _stored(visit: Visit, limit: int) -> list[tuple[Sweep, float]]:
    records = visit.store.scan("sweep:", limit=limit, reverse=True)
    return [(msgspec.json.decode(record.data, type=Sweep), visit.now - record.written) for record in records]


def _run(catalog: Catalog, sweep: Sweep) -> None:
    try:
        patiently(lambda: _work(catalog, sweep))
    except StokerError as error:
        log.error("a bulk %s stopped: %s", sweep.verb, error)
        sweep.problem = str(error)
    sweep.ended = True
    patiently(lambda: _report(catalog, sweep))


def _work(catalog: Catalog, sweep: Sweep) -> None:
    """Goes from newest to oldest, so a job that is retried and dies again isn't met twice."""
    for page in reads.pages(catalog.store, sweep.where, sweep.before):
        jobs = [job for job in page if not sweep.cause or cause_of(job) == sweep.cause]
        sweep.changed += VERBS[sweep.verb](catalog, jobs)
        sweep.seen, sweep.matched = sweep.seen + len(page), sweep.matched + len(jobs)
        sweep.before = page[-1].id if page else sweep.before
        if not _report(catalog, sweep):
            return


def _report(catalog: Catalog, sweep: Sweep) -> bool:
    """False if someone has stopped it."""
    draft, name = Draft(catalog.store), f"sweep:{sweep.id}"
    if not draft.get(name, Sweep):
        return False
    draft.put(name, sweep)
    try:
        draft.commit()
    except Conflict:
        return False
    return True
