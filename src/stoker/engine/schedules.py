"""Keeps schedules in the store and fires them. A tick's jobs and its record commit together, so no leader is needed."""

import contextlib
from collections.abc import Callable, Mapping
from typing import TypeVar

import msgspec

from stoker.engine import reads
from stoker.engine.catalog import Catalog
from stoker.engine.draft import Draft
from stoker.model.details import Spec, read_past
from stoker.model.errors import InvalidInput, NotFound
from stoker.model.info import ScheduleInfo
from stoker.model.options import DAY
from stoker.model.schedules import Definition, Schedule
from stoker.model.stored import FINAL
from stoker.model.values import moment
from stoker.policy import leases, schedules
from stoker.policy.flows import Flow, flow_name
from stoker.policy.layout import Layout, Submission
from stoker.store.contract import Conflict, Store

T = TypeVar("T")

BATCH = 1000
RETIRED_LIFE = 7 * DAY


def _live_releases(store: Store) -> set[str]:
    return {worker.release for _, worker in reads.workers(store)}


def _save(draft: Draft, name: str, schedule: Schedule) -> float:
    due = schedule.retired + RETIRED_LIFE if schedule.retired else 0.0 if schedule.paused else schedule.next_tick
    draft.put(name, schedule, due)
    return due


def _change(store: Store, edit: Callable[[Draft], T]) -> T:
    while True:
        with contextlib.suppress(Conflict):
            draft = Draft(store)
            result = edit(draft)
            draft.commit()
            return result


def declare(store: Store, declared: Mapping[str, Definition]) -> None:
    """Called now and then by each registered worker, which is also how a rollback takes effect."""
    release = schedules.release_of(declared)

    def edit(draft: Draft) -> None:
        draft.load(f"schedule:{name}" for name in declared)
        now, live = store.now(), set[str]()
        for name, definition in declared.items():
            stored = draft.get(f"schedule:{name}", Schedule)
            before = msgspec.json.encode(stored)
            schedule = stored or Schedule(definition, schedules.next_tick(definition.timing, now))
            schedules.declare(schedule, definition, release)
            if schedule.versions[-1].definition != definition:
                live = live or _live_releases(store)
            schedules.switch(schedule, schedules.in_force(schedule, live | {release}) or definition, now)
            if msgspec.json.encode(schedule) != before:
                _save(draft, f"schedule:{name}", schedule)

    _change(store, edit)


def tick(catalog: Catalog, up_since: float | None = None) -> float | None:
    """Fires what is due, and returns the seconds until the soonest tick that it knows of.

    `up_since` is for a caller that is not a registered worker.
    """
    store = catalog.store

    def edit(draft: Draft) -> float | None:
        names = draft.adopt(store.due("schedule", BATCH))
        if not names:
            return None
        workers, now = [worker for _, worker in reads.workers(store)], store.now()
        awake = [one.started for one in workers if now - one.renewed <= leases.late_after(one.lease)]
        since = min(awake, default=now) if up_since is None else up_since
        due = {name: schedule for name in names if (schedule := draft.get(name, Schedule))}
        busy = _unfinished(draft, [id for one in due.values() if one.current.overlap == "skip" for id in one.started])
        live, soonest = {worker.release for worker in workers}, schedules.NEVER
        for name, schedule in due.items():
            definition = schedules.in_force(schedule, live) if up_since is None else schedule.current
            if definition is None and schedule.retired:
                draft.put(name, None)
                continue
            if definition is None:
                schedule.retired = now
            else:
                schedules.switch(schedule, definition, now)
                if schedule.next_tick <= now and not schedule.paused:
                    _fire(draft, catalog, schedule, since, now, not busy.isdisjoint(schedule.started))
            soonest = min(soonest, _save(draft, name, schedule) or soonest)
        return 0.0 if len(names) == BATCH else max(0.0, soonest - now)

    return _change(store, edit)


def _fire(draft: Draft, catalog: Catalog, schedule: Schedule, up_since: float, now: float, overlaps: bool) -> None:
    ticks, dropped = schedules.due_ticks(schedule, up_since, now)
    schedule.next_tick = schedules.next_tick(schedule.current.timing, now)
    if dropped:
        schedule.missed_at = now
    if len(ticks) > 1 and schedule.current.overlap == "skip" and schedule.current.missed != "all":
        ticks, schedule.skipped_at = ticks[-1:], now  # started together, they would overlap each other
    if ticks and overlaps:
        schedule.skipped_at = now
    elif ticks:
        schedule.started = [_start(draft, catalog, schedule, tick).id for tick in ticks]


def _start(draft: Draft, catalog: Catalog, schedule: Schedule, tick: float) -> Submission:
    layout = Layout(catalog.task, catalog.store.now, Spec(scheduled_for=tick))
    made = layout.submission(schedule.current.template.work())
    draft.change.jobs += made.jobs
    draft.change.writes += made.writes
    schedule.last_run = tick
    return made


def _unfinished(draft: Draft, ids: list[str]) -> set[str]:
    jobs = {job.id: job for job in draft.store.get(ids, bodies=False)} if ids else {}
    grew = {id for id, job in jobs.items() if job.past and read_past(job.past).then}
    flows = [id for id in ids if id in grew or id not in jobs]
    draft.load(map(flow_name, flows))
    busy = {id for id, job in jobs.items() if job.state not in FINAL}
    for id in flows:
        flow = draft.get(flow_name(id), Flow)
        # What a job added with `then` has no record until the engine has seen it.
        if flow.state == "running" if flow else id in grew:
            busy.add(id)
    return busy


def _existing(draft: Draft, name: str) -> Schedule:
    if schedule := draft.get(f"schedule:{name}", Schedule):
        return schedule
    raise NotFound(f"there is no schedule {name!r}; one that is declared in code appears when a worker starts")


def _refuse_if_declared(store: Store, name: str, schedule: Schedule | None) -> None:
    if schedule and schedule.versions and schedules.in_force(schedule, _live_releases(store)):
        raise InvalidInput(f"the schedule {name!r} is declared in a live worker's code; pause it, or change the code")


def add(store: Store, name: str, definition: Definition) -> None:
    def edit(draft: Draft) -> None:
        now, stored = store.now(), draft.get(f"schedule:{name}", Schedule)
        _refuse_if_declared(store, name, stored)
        schedule = stored or Schedule(definition, schedules.next_tick(definition.timing, now))
        schedule.versions = []
        schedules.switch(schedule, definition, now)
        _save(draft, f"schedule:{name}", schedule)

    _change(store, edit)


def remove(store: Store, name: str) -> None:
    def edit(draft: Draft) -> None:
        _refuse_if_declared(store, name, _existing(draft, name))
        draft.put(f"schedule:{name}", None)

    _change(store, edit)


def set_paused(store: Store, name: str, paused: bool) -> None:
    def edit(draft: Draft) -> None:
        schedule = _existing(draft, name)
        if schedule.paused and not paused:  # ticks that passed meanwhile weren't missed
            schedule.next_tick = schedules.next_tick(schedule.current.timing, store.now())
        schedule.paused = paused
        _save(draft, f"schedule:{name}", schedule)

    _change(store, edit)


def run_now(catalog: Catalog, name: str) -> Submission:
    def edit(draft: Draft) -> Submission:
        schedule = _existing(draft, name)
        made = _start(draft, catalog, schedule, catalog.store.now())
        schedule.started = [*schedule.started[-10:], made.id]
        _save(draft, f"schedule:{name}", schedule)
        return made

    return _change(catalog.store, edit)


def describe(store: Store) -> list[ScheduleInfo]:
    records = list(reads.records(store, "schedule:"))
    live = _live_releases(store) if records else set()
    return [_info(record.name, msgspec.json.decode(record.data, type=Schedule), live) for record in records]


def _info(record_name: str, schedule: Schedule, live: set[str]) -> ScheduleInfo:
    current, retired = schedule.current, schedules.in_force(schedule, live) is None
    return ScheduleInfo(
        name=record_name.removeprefix("schedule:"),
        runs=current.template.summary(),
        cron=current.timing.cron,
        tz=current.timing.tz,
        every=current.timing.every,
        missed=current.missed,
        overlap=current.overlap,
        source="code" if schedule.versions else "stored",
        paused=schedule.paused,
        retired=retired,
        next_run=None
        if retired or schedule.paused or schedule.next_tick >= schedules.NEVER
        else moment(schedule.next_tick),
        last_run=moment(schedule.last_run) if schedule.last_run else None,
        last_id=schedule.started[-1] if schedule.started else None,
        last_is_flow=current.template.members is not None,
        missed_at=moment(schedule.missed_at) if schedule.missed_at else None,
        skipped_at=moment(schedule.skipped_at) if schedule.skipped_at else None,
    )
