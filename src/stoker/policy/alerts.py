"""When each kind of alert is open, what it says, and when it is sent. Times are on the store's clock."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from stoker.model.alerts import Alert, Kind, Raised, Report
from stoker.model.details import read_past
from stoker.model.info import ScheduleInfo, WorkerInfo
from stoker.model.options import DAY
from stoker.model.stats import Histogram
from stoker.model.stored import Head, Job, State, split_lane
from stoker.model.values import moment, printable
from stoker.policy import leases
from stoker.policy.schedules import LATE_AFTER

UNSERVED_AFTER = 30.0
LOOPING_AT = 10
LEAST_SILENCE = 60.0
FIRST_SILENCE = 300.0
P99_NEEDS = 20  # successes

HOLD = 10.0  # what is mended at once stays open this long, so that it is seen and sent
EVENT_LIFE = 600.0
UNMENDED_LIFE = DAY + 3600  # a daily job gets its next run before the alert closes
CONFIRM_AFTER = 3.0
FRESH_DEATH_AFTER = 3600.0
MAX_REPEATS = 3
CALM_AFTER = 600.0
JOBS_KEPT = 20

Counts = Mapping[tuple[str, State], int]


class Sighting(Struct):
    """One that isn't `sure` may be a trick of the moment, and is sent only if a second look finds it too."""

    alert: Alert
    sure: bool = True
    head: Head | None = None  # where the jobs at fault begin, if they are ready


def _alert(kind: Kind, subject: str, message: str, since: float, count: int = 1, job_id: str | None = None) -> Alert:
    return Alert(kind=kind, subject=subject, message=message, since=moment(since), count=count, job_id=job_id)


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _span(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s" if seconds >= 1 else f"{seconds:.1g} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def _names(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def default_silence(runs: Histogram) -> float:
    return max(LEAST_SILENCE, 3 * (runs.p99 or 0)) if runs.count >= P99_NEEDS else FIRST_SILENCE


class Fleet(Struct):
    live: list[WorkerInfo]
    lapsed: list[WorkerInfo]  # past their lease, and not yet reaped
    sure: bool  # with nobody renewing, the end of an outage looks just like the death of every worker

    @classmethod
    def of(cls, workers: Sequence[WorkerInfo], now: float) -> "Fleet":
        since = leases.writable_since(workers, now)
        renewing = since < now
        fleet = cls([], [], renewing or not workers)
        for worker in workers:
            lapsed = leases.is_lost(worker, since if renewing else 0.0, now, False)
            (fleet.lapsed if lapsed else fleet.live).append(worker)
        return fleet


def lost_workers(fleet: Fleet, reaped: Iterable[WorkerInfo], holders: Collection[str], now: float) -> list[Sighting]:
    """By host. `holders` are the workers that still have running jobs."""
    known = {worker.id for worker in fleet.live + fleet.lapsed}
    gone = [worker for worker in reaped if worker.id not in known]
    sure = {worker.host for worker in gone}
    gone += [one for one in fleet.lapsed if now - one.renewed < one.lease + EVENT_LIFE or one.id in holders]
    hosts: dict[str, list[WorkerInfo]] = {}
    for worker in sorted(gone, key=lambda worker: worker.renewed):
        hosts.setdefault(worker.host, []).append(worker)
    found = []
    for host, workers in hosts.items():
        last = workers[-1]
        message = f"worker {last.id} vanished while it held {_many(last.running, 'job')}"
        if len(workers) > 1:
            message = f"{len(workers):,} workers on {host} were lost; most recently, {message}"
        job_id = last.jobs[0][0] if last.jobs else None
        alert = _alert("worker_lost", host, message, workers[0].renewed, len(workers), job_id)
        found.append(Sighting(alert, fleet.sure or host in sure))
    return found


def _by_queue(heads: Iterable[Head]) -> dict[str, list[Head]]:
    queues: dict[str, list[Head]] = {}
    for head in sorted(heads, key=lambda head: head.due):
        queues.setdefault(split_lane(head.lane)[0], []).append(head)
    return queues


def _ready(heads: Iterable[Head], counts: Counts) -> int:
    return sum(counts.get((lane, "ready"), 1) for lane in {head.lane for head in heads})


def backlogs(
    heads: Iterable[Head], counts: Counts, allowed: Callable[[str], float | None], now: float
) -> Iterator[Sighting]:
    for queue, lined in _by_queue(heads).items():
        oldest, most = lined[0], allowed(queue)
        if most is not None and now - oldest.due >= most:
            count = _ready(lined, counts)
            message = (
                f"the queue {queue} has {_many(count, 'ready job')}, "
                f"and the oldest has waited {_span(now - oldest.due)}"
            )
            yield Sighting(_alert("backlog", queue, message, oldest.due + most, count), head=oldest)


def unserved(heads: Iterable[Head], counts: Counts, fleet: Fleet, now: float) -> Iterator[Sighting]:
    alike = {(str(one.queues), str(one.other_queues), hash(tuple(one.tasks))): one for one in fleet.live}.values()
    stranded = [
        head
        for head in heads
        if now - head.due >= UNSERVED_AFTER and not any(worker.serves(*split_lane(head.lane)) for worker in alike)
    ]
    for queue, lined in _by_queue(stranded).items():
        oldest, count, tasks = lined[0], _ready(lined, counts), {split_lane(head.lane)[1] for head in lined}
        why = "no live worker can run them" if fleet.live else "no worker is running"
        message = (
            f"the queue {queue} has {_many(count, 'ready job')} of {_names(tasks)}, "
            f"the oldest for {_span(now - oldest.due)}, and {why}"
        )
        yield Sighting(_alert("unserved", queue, message, oldest.due + UNSERVED_AFTER, count), fleet.sure, oldest)


def came_back(job: Job) -> bool:
    """Such a job keeps its first place in the lane, so its due time overstates how long it has been ready."""
    past = read_past(job.past)
    return bool(job.hold or past.returns or past.crashes)


def dead(task: str, count: int, example: Job | None, now: float) -> Sighting:
    message = f"{task} has {_many(count, 'dead job')}"
    if example is None:
        return Sighting(_alert("dead", task, message, now, count))
    error = printable(read_past(example.past).error, 300).replace("\n", " ")
    return Sighting(_alert("dead", task, f"{message}: {error}", example.ended, count, example.id))


def schedule(info: ScheduleInfo, now: float) -> Sighting | None:
    if info.paused:
        return None
    if info.next_run and (late := now - info.next_run.timestamp()) > LATE_AFTER:
        message = f"the schedule {info.name} has missed a tick by {_span(late)}, and no worker has fired it"
        return Sighting(_alert("schedule", info.name, message, now - late + LATE_AFTER), sure=False)
    events = (
        (info.missed_at, "missed a tick while no worker was there to fire it"),
        (info.skipped_at, "skipped a tick, as the run before it had not finished"),
    )
    at, what = max((when.timestamp() if when else 0.0, what) for when, what in events)
    mended = info.retired or (info.last_run and info.last_run.timestamp() > at)
    if now - at >= (HOLD if mended else UNMENDED_LIFE):
        return None
    return Sighting(_alert("schedule", info.name, f"the schedule {info.name} {what}", at))


def join(old: Report | None, new: Report) -> Report:
    if old is None:
        return new
    jobs = list(dict.fromkeys(old.jobs + new.jobs))
    count = len(jobs) if new.kind == "looping" else old.count + new.count
    latest = new if new.last >= old.last else old
    return replace(latest, first=min(old.first, new.first), count=count, jobs=jobs[-JOBS_KEPT:])


def reported(report: Report, unfinished: Collection[str], now: float) -> Sighting | None:
    """None once the report has had its time."""
    task, count, jobs, life = report.task, report.count, report.jobs, HOLD
    if report.kind == "silent":
        message = f"{task} has {_many(count, 'running job')} with no log, progress or step for {report.detail}"
    elif report.kind == "blocked":
        message, life = report.detail, EVENT_LIFE
    elif report.kind == "empty":
        message = f"{task} succeeded with all its tallies at zero ({report.detail}) in {_many(count, 'job')}"
        life = HOLD if report.mended else UNMENDED_LIFE
    else:
        jobs = [id for id in jobs if id in unfinished] or jobs
        count = len(jobs)
        some = f"{'at least ' * (count >= JOBS_KEPT)}{_many(count, 'job')}"
        message = f"{task} has {some} that came back {LOOPING_AT} times or more, most recently {report.detail}"
    lasting = report.kind == "silent" or (report.kind == "looping" and jobs[-1] in unfinished)
    if not lasting and now - report.last >= life:
        return None
    alert = _alert(report.kind, task, message, report.first, count, jobs[-1] if jobs else None)
    return Sighting(replace(alert, stack=report.stack or None))


def silence(task: str, allowed: float, since: float, count: int, job_id: str, stack: str) -> Report:
    return Report("silent", task, since, since, count, [job_id], f"over {_span(allowed)}", stack)


def follow(old: Raised | None, sighting: Sighting | None, now: float) -> tuple[Raised | None, bool]:
    """The alert's next record, and whether to send it now."""
    if sighting is None:
        if old is None or not old.repeats or (old.closed and now - old.closed >= CALM_AFTER):
            return None, False
        return replace(old, closed=old.closed or now, sent=False), False
    alert = sighting.alert
    if old is None or old.closed:
        repeats = old.repeats if old and now - old.closed < CALM_AFTER else 0
        new = Raised(now, alert.count, now, repeats=repeats)
    elif alert.kind == "dead" and alert.count > old.count and now - old.grew >= FRESH_DEATH_AFTER:
        new = Raised(now, alert.count, now)  # or one dead job that nobody cleared would hide all later ones
    elif alert.kind == "dead":
        new = replace(old, count=alert.count, grew=now if alert.count > old.count else old.grew)
    elif old.sent:
        return old, False
    else:
        new = replace(old, seen=old.seen if alert.job_id == old.job_id else now)
    new.job_id = alert.job_id
    if new.sent or not (sighting.sure or now - new.seen >= CONFIRM_AFTER):
        return new, False
    new.sent, new.repeats = True, min(new.repeats, MAX_REPEATS) + 1
    return new, new.repeats <= MAX_REPEATS
