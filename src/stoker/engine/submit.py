"""Writes submissions: resolves their keys, and repeats a write whose reply was lost."""

import time
from collections.abc import Sequence

from msgspec import Struct

from stoker.engine import keys as stored_keys
from stoker.engine.catalog import Catalog
from stoker.engine.draft import Draft
from stoker.engine.patience import pauses
from stoker.model.errors import KeyConflict, QueueFull, StokerError, StoreUnavailable
from stoker.model.specs import FlowSpec
from stoker.model.stored import Job, Move, split_lane
from stoker.policy import keys
from stoker.policy.flows import Flow, flow_name
from stoker.policy.layout import PARK_ABOVE, Submission, park_floods
from stoker.store.contract import Conflict, Store

Batch = Sequence[Submission]


class Receipt(Struct, gc=False):
    id: str
    created: bool
    state: str


def submit(
    store: Store,
    catalog: Catalog,
    batches: Sequence[Batch],
    patience: float,
    repeat: bool = False,
    in_doubt: bool = False,
) -> list[list[Receipt] | StokerError]:
    """Stores each batch whole or not at all, sharing one commit. One batch's refusal doesn't fail the others.

    `repeat` says that some of the ids may be stored already, and `in_doubt` that this enqueue may have stored them.
    Raises `StoreUnavailable` once `patience` runs out.
    """
    deadline, waits, look = time.monotonic() + patience, pauses(), repeat or in_doubt
    while True:
        try:
            return _Write(store, catalog).run(batches, look, repeat or in_doubt)
        except Conflict:
            if look and time.monotonic() > deadline:
                raise StoreUnavailable("other writers kept changing the same keys; try again", in_doubt) from None
            repeat, look = repeat or look, True
        except QueueFull as error:
            if len(batches) == 1:
                return [error]
            return _one_by_one(store, catalog, batches, deadline, repeat, in_doubt)
        except StoreUnavailable as error:
            in_doubt = in_doubt or error.in_doubt
            look, pause = look or in_doubt, next(waits)
            # A failure inside the caller's transaction has ended it, so only the caller can start again.
            if store is not catalog.store or time.monotonic() + pause > deadline:
                raise StoreUnavailable(str(error), in_doubt) from error
            time.sleep(pause)


def _one_by_one(
    store: Store, catalog: Catalog, batches: Sequence[Batch], deadline: float, repeat: bool, in_doubt: bool
) -> list[list[Receipt] | StokerError]:
    results: list[list[Receipt] | StokerError] = []
    for batch in batches:
        try:
            results += submit(store, catalog, [batch], deadline - time.monotonic(), repeat, in_doubt)
        except StoreUnavailable as error:
            results.append(error)
    return results


class _Write:
    """One try. The first assumes that every key is free, which costs no read."""

    def __init__(self, store: Store, catalog: Catalog) -> None:
        self._store, self._catalog, self._draft = store, catalog, Draft(store)
        self._stored: dict[str, str] = {}
        self._held: dict[str, tuple[keys.Key, Job | Flow | Submission]] = {}
        self._moves: dict[str, Move] = {}

    def run(self, batches: Sequence[Batch], look: bool, repeat: bool) -> list[list[Receipt] | StokerError]:
        if look:
            self._look([one for batch in batches for one in batch], repeat)
        results: list[list[Receipt] | StokerError] = []
        for batch in batches:
            results.append(self._conflict(batch) or [self._add(one) for one in batch])
        change, catalog = self._draft.change, self._catalog
        change.moves += self._moves.values()
        for lane in {job.lane for job in change.jobs}:
            queue = catalog.queue(*split_lane(lane))
            if queue and queue.max_size:
                change.caps[queue.name] = queue.max_size
        if len(change.jobs) > PARK_ABOVE:
            change.signal = park_floods(change.jobs, catalog.task, catalog.queue)
        self._draft.commit()
        return results

    def _look(self, submissions: list[Submission], repeat: bool) -> None:
        names = [one.key_name for one in submissions if one.key]
        self._held.update(stored_keys.holders(self._draft, names, self._store.now()))
        if repeat:
            flows = [one.id for one in submissions if isinstance(one.work, FlowSpec)]
            self._draft.load(map(flow_name, flows))
            self._stored = {id: flow.state for id in flows if (flow := self._draft.get(flow_name(id), Flow))}
            self._stored |= {job.id: job.state for job in self._store.get([one.id for one in submissions], False)}

    def _conflict(self, batch: Batch) -> KeyConflict | None:
        seen: dict[str, keys.Key] = {}
        for one in batch:
            if one.key and one.id not in self._stored:
                held = self._held.get(one.key_name)
                first = held[0] if held else seen.setdefault(one.key_name, one.key)
                if first.fingerprint != one.key.fingerprint:
                    message = f"the key {one.work.key!r} was already used with other arguments, for {first.holder}"
                    return KeyConflict(message, first.holder)
        return None

    def _add(self, one: Submission) -> Receipt:
        if self._stored and one.id in self._stored:
            return Receipt(one.id, True, self._stored[one.id])
        if one.key:
            if held := self._held.get(one.key_name):
                return self._match(one, held[1], held[0].holder)
            self._held[one.key_name] = one.key, one
            self._draft.assume_absent(one.key_name)
            self._draft.put(one.key_name, one.key, one.key.until or stored_keys.due_of(one.key, self._store.now()))
        change = self._draft.change
        change.jobs += one.jobs
        if one.writes:
            change.writes += one.writes
        return Receipt(one.id, True, _first_state(one))

    def _match(self, one: Submission, holder: Job | Flow | Submission, holder_id: str) -> Receipt:
        if isinstance(holder, Submission):
            return Receipt(holder_id, False, _first_state(holder))
        # In the caller's transaction, the move also keeps the twin from starting before the commit.
        merges = one.key and not one.key.fingerprint and (one.debounce or self._store is not self._catalog.store)
        if merges and isinstance(holder, Job):
            now = self._store.now()
            due = keys.debounced(holder, one.debounce, now) if one.debounce else holder.due
            state = "scheduled" if due > now and holder.state == "ready" else holder.state
            self._moves[holder.id] = Move(holder, state, holder.token, due, holder.past, holder.hold)
        return Receipt(holder_id, False, holder.state)


def _first_state(one: Submission) -> str:
    if isinstance(one.work, FlowSpec):
        return "running" if one.jobs else "succeeded"
    return one.jobs[0].state
