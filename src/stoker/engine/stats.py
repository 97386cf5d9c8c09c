"""The fleet's statistics: one record for each task and queue, and a ring of records for the last hour.

Workers add to shared totals, so nothing is lost or left behind when one goes.
"""

from collections.abc import Mapping
from typing import Literal

import msgspec

from stoker.engine import reads
from stoker.engine.draft import Draft
from stoker.model.options import DAY
from stoker.model.stats import RECENT, Point, Stats
from stoker.model.stored import split_lane
from stoker.store.contract import Store

STEP = 10
HOUR = 3600
SLOT = 120  # the seconds that one record of the ring covers
SLOTS = HOUR // SLOT + 1
UNUSED_LIFE = 35 * DAY  # outlasts a monthly task's rest

_read_stats = msgspec.json.Decoder(Stats).decode
_read_points = msgspec.json.Decoder(list[Point]).decode


def by_task(store: Store) -> dict[str, Stats]:
    return _all(store, "task")


def by_queue(store: Store) -> dict[str, Stats]:
    return _all(store, "queue")


def of_task(store: Store, task: str) -> Stats:
    return Draft(store).get(f"stats:task:{task}", Stats) or Stats()


def _all(store: Store, what: Literal["task", "queue"]) -> dict[str, Stats]:
    prefix = f"stats:{what}:"
    return {record.name.removeprefix(prefix): _read_stats(record.data) for record in reads.records(store, prefix)}


def series(store: Store, seconds: int = HOUR) -> list[Point]:
    """A point for every STEP seconds, oldest first. The last is still filling, and workers report a little late."""
    last = step_of(store.now())
    times = range(last - STEP * (min(seconds, HOUR) // STEP - 1), last + 1, STEP)
    records = store.read(list({_slot_name(time) for time in times}))
    points = {point.time: point for record in records.values() for point in _read_points(record.data)}
    return [points.get(time) or Point(time) for time in times]


def step_of(time: float) -> int:
    return int(time // STEP) * STEP


def _slot_name(time: int) -> str:
    return f"series:{time // SLOT % SLOTS}"


def add(draft: Draft, lanes: Mapping[str, Stats], points: Mapping[int, Point], now: float) -> None:
    parts = []
    for lane, stats in lanes.items():
        queue, task = split_lane(lane)
        parts += [(f"stats:task:{task}", stats), (f"stats:queue:{queue}", stats)]
    fresh = [point for point in points.values() if point.time > now - HOUR]
    draft.load([name for name, _ in parts] + [_slot_name(point.time) for point in fresh])
    for name, stats in parts:
        total = draft.get(name, Stats) or Stats()
        total.merge(stats)
        total.recent.fade(RECENT)
        draft.put(name, total, now + UNUSED_LIFE)
    for point in fresh:
        name = _slot_name(point.time)
        slot = {old.time: old for old in draft.get(name, list[Point]) or () if old.time > now - HOUR}
        slot.setdefault(point.time, Point(point.time)).merge(point)
        draft.put(name, list(slot.values()))
