"""Admits claimed jobs through their limits, and wakes parked ones as room comes back."""

from collections.abc import Sequence

from msgspec import Struct

from stoker.engine.draft import Draft
from stoker.model.signals import Freed, Parked
from stoker.model.stored import Job, Move, split_lane
from stoker.policy.limits import Gate, Gates
from stoker.policy.outcomes import put_back
from stoker.store.contract import Store

BUDGET = 2000  # about the most jobs that one pass wakes


def permit_of(job: Job) -> str:
    return job.id + job.token


def frees(job: Job, gates: Gates) -> list[Freed]:
    return [Freed(name, permit_of(job)) for name, limit in gates if limit.concurrency is not None]


class Admission(Struct):
    admitted: set[str]
    parked: int
    due: float  # when a gate next needs the engine; 0 for never


def admit(store: Store, worker: str, claims: Sequence[tuple[Job, Gates]], room: int) -> Admission:
    """Lets at most `room` jobs through. The others are parked, or put back. Raises `Conflict` if it lost a race."""
    draft, now = Draft(store), store.now()
    draft.load(name for _, gates in claims for name, _ in gates)
    opened: dict[str, Gate] = {}
    result = Admission(set(), 0, 0.0)
    for job, gates in claims:
        for name, limit in gates:
            if name not in opened:
                opened[name] = draft.get(name, Gate) or Gate(limit)
            opened[name].limit = limit
            opened[name].permits.pop(permit_of(job), None)  # from a commit whose reply was lost
        # A job that any line woke may pass those still queued. Otherwise two lines could trade it for ever.
        woken = any(name == job.hold for name, _ in gates)
        if woken:
            opened[job.hold].came_back()
        shut = next((name for name, _ in gates if not _lets_in(opened[name], woken, now)), None)
        if shut:
            opened[shut].queued = True
            result.parked += 1
            draft.change.moves.append(Move(job, "waiting", job.token, job.due, job.past, shut))
        elif len(result.admitted) < room:
            result.admitted.add(job.id)
            for name, _ in gates:
                opened[name].admit(permit_of(job), worker, now)
        else:
            if woken:
                opened[job.hold].woken += 1
            draft.change.moves.append(put_back(job))
    result.due = _save(draft, opened, now)
    draft.commit()
    return result


def _lets_in(gate: Gate, woken: bool, now: float) -> bool:
    return gate.room(now) > 0 and (woken or not gate.queued)


def wake(draft: Draft, signals: Sequence[Parked | Freed], due: list[str], now: float) -> None:
    draft.load(signal.gate for signal in signals)
    gates = {name: gate for name in due if (gate := draft.get(name, Gate))}
    for signal in signals:
        gate = gates.get(signal.gate) or draft.get(signal.gate, Gate)
        if isinstance(signal, Parked):
            gate = gates[signal.gate] = gate or Gate(signal.limit)
            gate.queued = True
        elif gate:
            gates[signal.gate] = gate
            gate.permits.pop(signal.permit, None)
            if not signal.permit:
                gate.came_back()
    _audit(draft.store, [gate for gate in gates.values() if gate.permits and now >= gate.audit_at], now)
    wanted, budget = {}, BUDGET
    for name, gate in gates.items():
        if budget > 0 and (count := gate.to_wake(now)):
            wanted[name] = count + 1  # one more shows whether the line goes on
            budget -= count
    lines = draft.store.lines(wanted) if wanted else {}
    pauses = {job.lane: f"pause:{split_lane(job.lane)[0]}" for jobs in lines.values() for job in jobs}
    draft.load(pauses.values())
    for name, count in wanted.items():
        gate, jobs = gates[name], lines.get(name, [])
        gate.queued, jobs = len(jobs) == count, jobs[: count - 1]
        gate.wake(len(jobs), now, expected_back=not any(draft.get(pauses[job.lane], bool) for job in jobs))
        draft.change.moves += [Move(job, "ready", job.token, job.due, job.past, name) for job in jobs]
    _save(draft, gates, now)


def _audit(store: Store, gates: list[Gate], now: float) -> None:
    workers = {worker for gate in gates for worker in gate.permits.values()}
    running = {id + token for worker in workers for id, token in store.held(worker).items()}
    for gate in gates:
        gate.audit(running, now)


def _save(draft: Draft, gates: dict[str, Gate], now: float) -> float:
    dues = []
    for name, gate in gates.items():
        due = gate.due(now)
        draft.put(name, None if due is None else gate, due or 0.0)
        if due:
            dues.append(due)
    return min(dues, default=0.0)


def permits_of(store: Store, worker: str) -> list[Freed]:
    """What a lost worker still holds."""
    found, after, mark = [], "", worker.encode()
    while records := store.scan("limit:", after):
        draft = Draft(store)
        for name in draft.adopt(record for record in records if mark in record.data):
            gate = draft.get(name, Gate)
            found += (
                [Freed(name, permit) for permit, holder in gate.permits.items() if holder == worker] if gate else []
            )
        after = records[-1].name
    return found
