"""Finds out whether keys still hold, and clears away those that don't."""

from collections.abc import Sequence

from stoker.engine.draft import Draft
from stoker.model.stored import FINAL, Job
from stoker.policy import keys
from stoker.policy.flows import Flow, flow_name

Holder = Job | Flow


def holders(draft: Draft, names: Sequence[str], now: float) -> dict[str, tuple[keys.Key, Holder]]:
    """Those of the keys that still hold, with what holds them."""
    draft.load(names)
    taken = {name: key for name in names if (key := draft.get(name, keys.Key))}
    draft.load(flow_name(key.holder) for key in taken.values() if key.flow)
    ids = list({key.holder for key in taken.values() if not key.flow})
    jobs = {job.id: job for job in draft.store.get(ids, bodies=False)} if ids else {}
    held: dict[str, tuple[keys.Key, Holder]] = {}
    for name, key in taken.items():
        if key.flow:
            flow = draft.get(flow_name(key.holder), Flow)
            if flow and (now < key.until or flow.state == "running"):
                held[name] = key, flow
        elif (job := jobs.get(key.holder)) and (
            now < key.until or job.state not in FINAL if key.fingerprint else keys.can_merge(job)
        ):
            held[name] = key, job
    return held


def due_of(key: keys.Key, now: float) -> float:
    return max(key.until, now + keys.RECHECK)


def expire(draft: Draft, now: float, limit: int) -> bool:
    """Returns whether more may be due."""
    names = draft.adopt(draft.store.due("key", limit))
    held = holders(draft, names, now)
    for name in names:
        if name in held:
            key, holder = held[name]
            # Looks grow rarer as the holder ages, so that a large backlog isn't read over and over.
            draft.put(name, key, max(due_of(key, now), now + min(now - holder.created, 3600.0)))
        else:
            draft.put(name, None)
    return len(names) == limit
