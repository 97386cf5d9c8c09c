"""What people do to stored jobs: cancel, retry, delete and pause."""

import time
from collections.abc import Callable, Iterable

from stoker.engine import reads
from stoker.engine.advance import catch_up
from stoker.engine.catalog import Catalog
from stoker.engine.draft import Draft
from stoker.model.details import read_past, read_spec
from stoker.model.ids import new_token
from stoker.model.signals import Ordered, line
from stoker.model.stored import FINAL, Change, Job, Move, Write
from stoker.policy import outcomes
from stoker.policy.flows import Flow, flow_name
from stoker.store.contract import Store


def _move_each(catalog: Catalog, jobs: list[Job], choose: Callable[[Job, float], Move | None]) -> int:
    """A job that changed between the read and the write is read again."""
    store, moved, signalled = catalog.store, 0, False
    while True:
        now = store.now()
        moves = [move for job in jobs if (move := choose(job, now))]
        refused = store.settle(moves) if moves else []
        moved += len(moves) - len(refused)
        signalled = signalled or any(move.signal for move in moves)
        if not refused:
            break
        jobs = store.get(refused, bodies=False)
    if signalled:
        catch_up(catalog, store.timeout)
    return moved


def cancel(catalog: Catalog, jobs: list[Job]) -> int:
    def choose(job: Job, now: float) -> Move | None:
        return None if job.state in FINAL else outcomes.cancel(job, now, catalog.rules_of(job))

    return _move_each(catalog, jobs, choose)


def retry(catalog: Catalog, jobs: list[Job]) -> int:
    def choose(job: Job, now: float) -> Move | None:
        return outcomes.retry(job, now) if job.state in ("dead", "cancelled", "scheduled") else None

    return _move_each(catalog, jobs, choose)


def delete(catalog: Catalog, jobs: list[Job]) -> int:
    """Leaves the members of flows that are still running, because later stages count on their results."""
    draft = Draft(catalog.store)
    flows = {job.id: read_spec(job.spec).flow or (job.id if read_past(job.past).then else "") for job in jobs}
    if any(flows.values()):
        catch_up(catalog, catalog.store.timeout)
        draft.load(flow_name(flow) for flow in flows.values() if flow)

    def choose(job: Job, now: float) -> Move | None:
        flow = draft.get(flow_name(flows[job.id]), Flow) if flows[job.id] else None
        if flow and (flow.state == "running" or job.state not in FINAL):
            return None
        signal = line(Ordered(flows[job.id], "forget")) if flow and job.state == "dead" else b""
        return Move(job, None, "", 0.0, signal=signal + outcomes.forgo_turn(job))

    return _move_each(catalog, jobs, choose)


def read_flow(store: Store, flow_id: str) -> Flow | None:
    flow = Draft(store).get(flow_name(flow_id), Flow)
    return None if flow is None or flow.purging else flow


def cancel_flow(catalog: Catalog, flow_id: str) -> None:
    """The order comes first, so that whatever a running member adds with `then` is cancelled too."""
    _order(catalog, Ordered(flow_id, "stop"))
    deadline = time.monotonic() + catalog.store.timeout
    while (flow := read_flow(catalog.store, flow_id)) and not flow.stopped and time.monotonic() < deadline:
        catch_up(catalog, catalog.store.timeout)
    for page in reads.member_pages(catalog.store, f"{flow_id}/"):
        cancel(catalog, page)


def retry_flow(catalog: Catalog, flow_id: str) -> None:
    _order(catalog, Ordered(flow_id, "resume"))


def _order(catalog: Catalog, ordered: Ordered) -> None:
    catalog.store.commit(Change(signal=line(ordered)))
    catch_up(catalog, catalog.store.timeout)


def set_paused(store: Store, queues: Iterable[str], paused: bool) -> None:
    writes = [Write(f"pause:{queue}", None, b"true" if paused else None) for queue in queues]
    store.commit(Change(writes=writes, version=new_token()))
    store.ring()
