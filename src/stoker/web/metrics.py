"""The fleet's metrics in Prometheus's text format. All come from the store, so every server gives the same."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import accumulate

from stoker.client.app import Stoker
from stoker.engine import stats
from stoker.model.alerts import KINDS
from stoker.model.info import WorkerInfo
from stoker.model.stats import BOUNDS, FAILURES, Histogram, Stats
from stoker.model.stored import STATES, split_lane

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_SHOWN = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 100, 250, 1000, 4000)
_BUCKETS = [(f"{bound:g}", BOUNDS.index(bound)) for bound in _SHOWN] + [("+Inf", len(BOUNDS))]
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})

Samples = Iterable[tuple[str, float]]


def render(app: Stoker) -> bytes:
    page = _Page()
    tasks, queues = stats.by_task(app.store), stats.by_queue(app.store)
    _add_queues(page, app, queues)
    _add_attempts(page, "task", dict.fromkeys((rules.name for rules in app.task_rules.values()), Stats()) | tasks)
    _add_attempts(page, "queue", queues)
    page.histogram("task_run_seconds", "How long attempts ran.", "task", {k: v.run for k, v in tasks.items()})
    waits = {queue: one.wait for queue, one in queues.items()}
    page.histogram("queue_wait_seconds", "How long jobs were ready before they started.", "queue", waits)
    _add_workers(page, app.workers())
    kinds = Counter(alert.kind for alert in app.alerts())
    page.gauge("alerts", "Open alerts.", ((_labels(kind=kind), kinds[kind]) for kind in KINDS))
    return "".join(page.lines).encode()


def _labels(**values: str) -> str:
    return ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in values.items())


class _Page:
    """Written directly, since prometheus_client spends most of a scrape's time on hundreds of histograms."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def family(self, name: str, kind: str, about: str, samples: Samples = ()) -> None:
        self.lines.append(f"# HELP stoker_{name} {about}\n# TYPE stoker_{name} {kind}\n")
        self.lines += [f"stoker_{name}{labels and f'{{{labels}}}'} {value}\n" for labels, value in samples]

    def gauge(self, name: str, about: str, samples: Samples) -> None:
        self.family(name, "gauge", about, samples)

    def histogram(self, name: str, about: str, label: str, histograms: Mapping[str, Histogram]) -> None:
        self.family(name, "histogram", about)
        for subject, histogram in histograms.items():
            labels, counts = _labels(**{label: subject}), [0] * (len(BOUNDS) + 1)
            for index, count in histogram.buckets.items():
                counts[index] = round(count)
            below = list(accumulate(counts))
            self.lines += [f'stoker_{name}_bucket{{{labels},le="{le}"}} {below[index]}\n' for le, index in _BUCKETS]
            self.lines.append(f"stoker_{name}_sum{{{labels}}} {histogram.sum}\n")
            self.lines.append(f"stoker_{name}_count{{{labels}}} {below[-1]}\n")


def _add_queues(page: _Page, app: Stoker, used: Iterable[str]) -> None:
    counts, survey, now = app.counts(), app.store.survey(), app.store.now()
    declared = {*app.queue_rules, *(rules.queue for rules in app.task_rules.values())}
    queues = sorted({*counts, *used, *declared, *survey.paused})
    ages: dict[str, float] = {}
    for head in survey.heads:
        queue = split_lane(head.lane)[0]
        ages[queue] = max(ages.get(queue, 0.0), round(now - head.due, 3))
    depths = [
        (_labels(queue=queue, state=state), counts.get(queue, {}).get(state, 0)) for queue in queues for state in STATES
    ]
    page.gauge("jobs", "Stored jobs.", depths)
    oldest = [(_labels(queue=queue), ages.get(queue, 0)) for queue in queues]
    page.gauge("queue_oldest_ready_age_seconds", "How long the oldest ready job has waited; 0 for none.", oldest)
    paused = [(_labels(queue=queue), int(queue in survey.paused)) for queue in queues]
    page.gauge("queue_paused", "1 while the queue is paused.", paused)


def _add_attempts(page: _Page, label: str, totals: Mapping[str, Stats]) -> None:
    zeros = dict.fromkeys(("succeeded", *FAILURES), 0)
    named = [(_labels(**{label: name}), one) for name, one in totals.items()]
    attempts = [
        (f'{labels},outcome="{outcome}"', count)
        for labels, one in named
        for outcome, count in (zeros | one.outcomes).items()
    ]
    page.family(f"{label}_attempts_total", "counter", "Attempts that workers saw end.", attempts)
    page.family(f"{label}_deaths_total", "counter", "Jobs that died.", ((labels, one.dead) for labels, one in named))


def _add_workers(page: _Page, workers: list[WorkerInfo]) -> None:
    live = [worker for worker in workers if worker.lease_left > 0]
    page.gauge("workers", "Workers whose lease holds.", [("", len(live))])
    leases = [(_labels(worker=worker.id), round(max(0.0, worker.lease_left), 3)) for worker in workers]
    page.gauge("worker_lease_left_seconds", "Time until the worker's lease lapses.", leases)
    roles: dict[str, list[tuple[int, float, int, int]]] = {role: [] for worker in live for role in worker.roles}
    for worker in live:
        roles.setdefault("supervisor", []).append((1, worker.cpu, worker.memory, 0))
        for child in worker.children:
            roles.setdefault(child.role, []).append((1, child.cpu, child.memory, child.running))
    families = {
        "role_processes": "Processes of live workers.",
        "role_cpu_cores": "CPU that those processes use.",
        "role_memory_bytes": "Their resident memory.",
        "role_running_jobs": "The jobs that they are running.",
    }
    for index, (name, about) in enumerate(families.items()):
        sums = [(_labels(role=role), round(sum(row[index] for row in rows), 3)) for role, rows in roles.items()]
        page.gauge(name, about, sums)
