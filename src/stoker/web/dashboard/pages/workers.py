"""Workers by role, and what is left of each one's lease."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

from msgspec import Struct

from stoker.model.info import ChildInfo, WorkerInfo
from stoker.web.dashboard.charts import Chart, Point, chart
from stoker.web.dashboard.formats import duration
from stoker.web.dashboard.rows import Row, rows
from stoker.web.dashboard.visit import Page, Slice, Visit

WORKERS = 10
JOBS = 8
TONES = {"healthy": "good", "draining": "running", "late": "warn", "lost": "bad"}


class Usage(Struct):
    workers: int
    children: int
    running: int
    cpu: float
    memory: int


class Card(Struct):
    info: WorkerInfo
    health: str
    roles: dict[str, Usage]
    jobs: list[Row]
    lease: Chart

    @property
    def tone(self) -> str:
        return TONES[self.health]


def listing(visit: Visit) -> Page:
    workers = visit.app.workers()
    chosen = [worker for worker in workers if not visit["role"] or visit["role"] in worker.roles]
    part = Slice(visit, sorted(chosen, key=lambda worker: (worker.lease_left > 0, worker.id)), WORKERS)
    held = visit.store.get([id for worker in part.shown for id, _ in worker.jobs[:JOBS]], bodies=False)
    running = {row.id: row for row in rows(visit.store, held, visit.now) if row.state == "running"}
    cards = [
        Card(
            worker,
            _health(worker),
            _by_role([worker]),
            [running[id] for id, _ in worker.jobs if id in running],
            _lease_chart(worker, visit.now),
        )
        for worker in part.shown
    ]
    live = [worker for worker in workers if worker.lease_left > 0]
    return Page("workers", alive=len(live), roles=_by_role(live), part=part, cards=cards, only=visit["role"])


def _health(worker: WorkerInfo) -> str:
    if worker.lease_left <= 0:
        return "lost"
    return "late" if worker.lease_left < worker.lease / 2 else "draining" if worker.draining else "healthy"


def _by_role(workers: Iterable[WorkerInfo]) -> dict[str, Usage]:
    roles: dict[str, list[list[ChildInfo]]] = defaultdict(list)
    for worker in workers:
        for role in {*worker.roles, *(child.role for child in worker.children)}:
            roles[role].append([child for child in worker.children if child.role == role])
    usage = {}
    for role, crews in sorted(roles.items()):
        children = [child for crew in crews for child in crew]
        usage[role] = Usage(
            len(crews),
            len(children),
            sum(child.running for child in children),
            sum(child.cpu for child in children),
            sum(child.memory for child in children),
        )
    return usage


def _lease_chart(worker: WorkerInfo, now: float) -> Chart:
    start = min(now - worker.lease, *worker.renewals[:1], worker.renewed)
    return chart({TONES[_health(worker)]: sawtooth(worker, start, now)}, start, now, duration, top=worker.lease)


def sawtooth(worker: WorkerInfo, start: float, end: float) -> list[Point]:
    """Time left is a whole lease at each renewal, and then runs down until the next one, or to nothing."""
    points: list[Point] = []
    for renewal, following in pairwise([*(min(end, at) for at in (*worker.renewals, worker.renewed)), end]):
        if following >= start:
            first, lapse = max(start, renewal), renewal + worker.lease
            times = [first, lapse, following] if first < lapse < following else [first, following]
            points += [(time, max(0.0, lapse - time)) for time in times]
    return points
