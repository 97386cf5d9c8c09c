"""Dead letters, by task and then by error."""

from collections import defaultdict

from msgspec import Struct

from stoker.model.stored import Job, State, split_lane
from stoker.web.dashboard import sweeps
from stoker.web.dashboard.causes import cause_of
from stoker.web.dashboard.visit import Page, Slice, Visit

TASKS = 10
SAMPLE = 1000  # the most jobs read for a page
CAUSES, CAUSES_OF_ONE_TASK = 5, 50


class Letters(Struct):
    task: str
    total: int
    read: int
    causes: list[tuple[str, list[Job]]]
    other_causes: int


def groups(visit: Visit) -> Page:
    lanes: dict[str, list[tuple[str, State]]] = defaultdict(list)
    for lane, state in visit.counts:
        if state == "dead" and visit["task"] in ("", task := split_lane(lane)[1]):
            lanes[task].append((lane, state))
    totals = {task: sum(visit.counts[group] for group in its) for task, its in lanes.items()}
    tasks = Slice(visit, sorted(totals, key=lambda task: (-totals[task], task)), TASKS)
    shown, left, most = [], SAMPLE, CAUSES_OF_ONE_TASK if visit["task"] else CAUSES
    for place, task in reversed(list(enumerate(tasks.shown, 1))):  # small groups leave their share to large ones
        ids = visit.store.page(lanes[task], "", left // place)
        left -= len(ids)
        causes = defaultdict(list)
        for job in visit.store.get(ids, bodies=False):
            if job.state == "dead":
                causes[cause_of(job)].append(job)
        ranked = sorted(causes.items(), key=lambda cause: -len(cause[1]))
        shown.append(Letters(task, totals[task], len(ids), ranked[:most], len(ranked[most:])))
    return Page(
        "dead",
        tasks=tasks,
        letters=shown[::-1],
        total=sum(totals.values()),
        only=visit["task"],
        sweeps=sweeps.recent(visit),
    )
