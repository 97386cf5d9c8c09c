"""Jobs: the listing, the search by id or key, and one job's page."""

import re
from collections import Counter
from typing import Any

import msgspec
from starlette.responses import Response

from stoker.engine import control, reads
from stoker.model.details import STEP
from stoker.model.ids import is_id
from stoker.model.stored import State, split_lane
from stoker.policy.keys import Key, key_name
from stoker.web.api import idempotency
from stoker.web.dashboard import sweeps
from stoker.web.dashboard.causes import cause_of
from stoker.web.dashboard.rows import PAGE, rows
from stoker.web.dashboard.visit import Page, Visit

SEARCHED = 1000  # the most jobs read for one page of those with a given error
ATTEMPTS = 20
STEPS = 200
STEP_TEXT = 200


def listing(visit: Visit) -> Page:
    where = reads.Filter(visit["state"] or None, visit["queue"] or None, visit["task"] or None)
    queues, tasks = {where.queue} - {None}, {where.task} - {None}
    by_state: Counter[str] = Counter()
    groups: list[tuple[str, State]] = []
    for (lane, state), count in visit.counts.items():
        queue, task = split_lane(lane)
        queues.add(queue)
        tasks.add(task)
        if where.queue in (None, queue) and where.task in (None, task):
            by_state[state] += count
            if where.state in (None, state):
                groups.append((lane, state))
    cause, before = visit["cause"], visit.cursor("before")
    limit = SEARCHED if cause else PAGE + 1
    ids = visit.store.page(groups, before, limit) if groups else []
    jobs = [
        job
        for job in visit.store.get(ids, bodies=False)
        if where.state in (None, job.state) and (not cause or cause_of(job) == cause)
    ]
    return Page(
        "jobs",
        where=where,
        cause=cause,
        searched=SEARCHED,
        queues=sorted(queues, key=str),
        tasks=sorted(tasks, key=str),
        by_state=by_state,
        rows=rows(visit.store, jobs[:PAGE], visit.now),
        before=before,
        older=jobs[PAGE - 1].id if len(jobs) > PAGE else ids[-1] if len(ids) == limit else "",
        sweeps=sweeps.recent(visit),
    )


def find(visit: Visit) -> Page | str:
    text, store = visit["q"], visit.store
    if not text.strip():
        return "jobs"
    tasks = {split_lane(lane)[1] for lane, _ in visit.counts}
    scopes = "", *tasks, *map(idempotency.scope, range(PAGE))
    names = [key_name(scope, key) for scope in scopes for key in {text, text.strip()}]
    ids = {msgspec.json.decode(record.data, type=Key).holder for record in store.read(names).values()}
    if is_id(as_id := text.strip().lower()):
        ids.add(as_id)
    newest = sorted(ids, reverse=True)[:PAGE]
    jobs = store.get(newest, bodies=False)
    flows = [id for id in newest if id not in {job.id for job in jobs} and control.read_flow(store, id)]
    if len(jobs) + len(flows) == 1:
        return f"jobs/{jobs[0].id}" if jobs else f"flows/{flows[0]}"
    return Page("found", text=text, rows=rows(store, jobs, visit.now), flows=flows, is_task=text.strip() in tasks)


def detail(visit: Visit) -> Page | str:
    if is_id(visit["id"]) and not visit.store.get([visit["id"]], False) and control.read_flow(visit.store, visit["id"]):
        return f"flows/{visit['id']}"
    job, steps = visit.app.get(visit["id"]), _steps(visit)
    attempts = list(enumerate(job.attempts, 1))[-ATTEMPTS:]
    lengths = {
        number: (attempt.end.timestamp() if attempt.end else visit.now) - attempt.start.timestamp()
        for number, attempt in attempts
    }
    names = sorted(steps, key=_naturally)[-STEPS:]
    shown = [(name, bytes(memoryview(steps[name])[: STEP_TEXT * 4]).decode(errors="ignore")) for name in names]
    return Page("job", job=job, attempts=attempts, lengths=lengths, steps=shown, step_count=len(steps), cut=STEP_TEXT)


def whole(visit: Visit) -> Response:
    """All that the job's page may cut short."""
    job: dict[str, Any] = msgspec.structs.asdict(visit.app.get(visit["id"]))
    return Response(msgspec.json.encode(job | {"steps": _steps(visit)}), media_type="application/json")


class _Step(msgspec.Struct):
    value: msgspec.Raw


def _steps(visit: Visit) -> dict[str, msgspec.Raw]:
    notes = visit.store.notes([visit["id"]], [STEP]).get(visit["id"], {})
    return {name.removeprefix(STEP): msgspec.json.decode(data, type=_Step).value for name, data in notes.items()}


def _naturally(name: str) -> list[int | str]:
    """Puts page-9 before page-10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]
