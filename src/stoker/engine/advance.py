"""One pass of the engine: applies stored signals and due records in one commit. Any process may run it."""

import random
import time
from collections.abc import Collection

from msgspec import Struct

from stoker.engine import keys, limits
from stoker.engine.catalog import Catalog
from stoker.engine.draft import Draft
from stoker.engine.flows import FlowPass
from stoker.model.details import to_json
from stoker.model.signals import Died, Freed, Grew, Moved, Ordered, Parked, read_signals
from stoker.model.specs import JobSpec
from stoker.model.stored import Change, Head
from stoker.policy.layout import Layout
from stoker.store.contract import Conflict

KINDS = ("flow", "chain", "limit", "key")
SIGNALS = 100
RECORDS = 500


class Pass(Struct):
    signals: bool  # more may be stored
    dues: dict[str, float]  # by kind of record, the earliest time that this pass knows of
    heads: list[Head]  # where it made jobs ready


def advance(catalog: Catalog, kinds: Collection[str] = ()) -> Pass:
    """`kinds` says which records may be due. Raises `Conflict` if another pass got there first."""
    store = catalog.store
    draft, stored = Draft(store), store.signals(SIGNALS)
    draft.change.handled = [signal_id for signal_id, _ in stored]
    signals = [signal for _, data in stored for signal in read_signals(data)]
    due = {kind: draft.adopt(store.due(kind, RECORDS)) if kind in kinds else [] for kind in ("flow", "chain", "limit")}
    now = store.now()
    FlowPass(draft, catalog, now).run(
        [signal for signal in signals if isinstance(signal, Moved | Grew | Ordered)], due["flow"], due["chain"]
    )
    limits.wake(draft, [signal for signal in signals if isinstance(signal, Parked | Freed)], due["limit"], now)
    layout = Layout(catalog.task, store.now)
    for signal in signals:
        if isinstance(signal, Died):
            draft.change.jobs += layout.submission(JobSpec(signal.task, to_json({signal.parameter: signal.job}))).jobs
    dues = {kind: now for kind, names in due.items() if len(names) == RECORDS}
    if "key" in kinds and keys.expire(draft, now, RECORDS):
        dues["key"] = now
    draft.commit()
    for write in draft.change.writes:
        if write.due:
            kind = write.name.partition(":")[0]
            dues[kind] = min(dues.get(kind, write.due), write.due)
    more = len(stored) == SIGNALS or any(move.signal for move in draft.change.moves)
    return Pass(more, dues, _heads(draft.change, now))


def _heads(change: Change, now: float) -> list[Head]:
    readied = [(job.lane, job.priority, now) for job in change.jobs if job.state == "ready"]
    readied += [(move.job.lane, move.job.priority, move.due) for move in change.moves if move.state == "ready"]
    first = {(lane, priority): due for lane, priority, due in sorted(readied, key=lambda one: -one[2])}
    return [Head(lane, priority, due) for (lane, priority), due in first.items()]


def catch_up(catalog: Catalog, patience: float) -> None:
    """Brings flows up to date from a client, so that what it reads or asks for needn't wait for a worker."""
    deadline, kinds = time.monotonic() + patience, set[str]()
    while time.monotonic() < deadline:
        try:
            done = advance(catalog, kinds)
        except Conflict:
            time.sleep(random.uniform(0.001, 0.01))
            continue
        now = catalog.store.now()
        kinds = {kind for kind in ("flow", "chain") if 0 < done.dues.get(kind, 0) <= now}
        if not (done.signals or kinds):
            return
