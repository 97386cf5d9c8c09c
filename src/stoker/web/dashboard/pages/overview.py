"""The first page: alerts, then how work is going, then the queues."""

from collections import Counter, defaultdict

from msgspec import Struct

from stoker.engine import stats
from stoker.model.errors import InvalidInput
from stoker.model.stats import Point
from stoker.model.stored import split_lane
from stoker.model.values import brief, moment
from stoker.web.dashboard.charts import Chart, chart, round_up
from stoker.web.dashboard.formats import compact, duration, number, percent
from stoker.web.dashboard.visit import Page, Slice, Visit

SPANS = {"5m": 300, "15m": 900, "1h": 3600}
DEFAULT_SPAN = "5m"
COLUMNS = 90
REPORTED_AFTER = 3  # seconds; workers report late, so a step that has only just ended would look like a slump
QUEUES = 25
ALERTS, ALL_ALERTS = 5, 200


class Figure(Struct):
    title: str
    value: str
    detail: str
    chart: Chart
    legend: dict[str, str] = {}  # by tone


class Queue(Struct):
    name: str
    counts: Counter[str]
    paused: bool
    oldest: float | None  # how long its oldest ready job has waited


def overview(visit: Visit) -> Page:
    span = visit["span"] or DEFAULT_SPAN
    if span not in SPANS:
        raise InvalidInput(f"span= takes {', '.join(SPANS)}, not {brief(span)}")
    alerts = visit.app.alerts()
    # One of each kind comes first, so that 500 tasks with dead jobs can't hide a lost worker.
    places: Counter[str] = Counter()
    ranked = []
    for alert in alerts:
        places[alert.kind] += 1
        ranked.append((places[alert.kind], alert))
    ranked.sort(key=lambda pair: pair[0])
    return Page(
        "overview",
        alerts=[alert for _, alert in ranked[: ALL_ALERTS if visit["alerts"] else ALERTS]],
        alert_count=len(alerts),
        all_alerts=bool(visit["alerts"]),
        span=span,
        spans=SPANS,
        figures=_figures(visit, SPANS[span]),
        queues=Slice(visit, _queues(visit), QUEUES),
    )


def _queues(visit: Visit) -> list[Queue]:
    survey = visit.store.survey()
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for (lane, state), count in visit.counts.items():
        counts[split_lane(lane)[0]][state] += count
    heads = sorted(survey.heads, key=lambda head: -head.due)
    oldest = {split_lane(head.lane)[0]: visit.now - head.due for head in heads}
    paused = set(survey.paused)
    return [Queue(name, counts[name], name in paused, oldest.get(name)) for name in sorted({*counts, *paused})]


def _figures(visit: Visit, span: int) -> list[Figure]:
    """The headline numbers take in the step that is still filling; the charts don't."""
    steps = stats.series(visit.store, span + 2 * stats.STEP)
    ended = [step for step in steps if step.time + stats.STEP + REPORTED_AFTER <= visit.now]
    each = -(-span // stats.STEP // COLUMNS)
    width = each * stats.STEP
    ended = ended[-(min(len(ended), span // stats.STEP) // each * each) :]
    columns = [_sum(ended[at : at + each]) for at in range(0, len(ended), each)]
    whole = _sum([step for step in steps if step.time >= columns[0].time])

    def plot(series: dict[str, list[float | None]], tips: list[str], in_seconds: bool = False) -> Chart:
        places = [span * at / (len(columns) - 1) for at in range(len(columns))]
        most = max(value or 0 for values in series.values() for value in values)
        return chart(
            {tone: list(zip(places, values, strict=True)) for tone, values in series.items()},
            0,
            span,
            duration if in_seconds else compact,
            round_up(most, (1, 60, 3600, 86400) if in_seconds else (1,)),
            tips=[f"{moment(one.time):%H:%M:%S} UTC: {tip}" for one, tip in zip(columns, tips, strict=True)],
        )

    throughput = plot(
        {"succeeded": [one.succeeded / width for one in columns]},
        [f"{one.succeeded:,} succeeded in {width} s" for one in columns],
    )
    failures = plot(
        {"failed": [one.failed / width for one in columns]},
        [f"{one.failed:,} failed in {width} s" for one in columns],
    )
    waits = plot(
        {"scheduled": [one.wait.p99 for one in columns], "ready": [one.wait.p50 for one in columns]},
        [f"median {_wait(one.wait.p50)}, p99 {_wait(one.wait.p99)}" for one in columns],
        in_seconds=True,
    )
    share = whole.failed / (whole.failed + whole.succeeded or 1)
    return [
        Figure(
            "Throughput",
            f"{number(columns[-1].succeeded / width)}/s",
            f"{whole.succeeded:,} succeeded in {duration(span)}",
            throughput,
            {"succeeded": "per second"},
        ),
        Figure(
            "Failures",
            percent(share),
            f"{whole.failed:,} failed in {duration(span)}",
            failures,
            {"failed": "per second"},
        ),
        Figure(
            "Wait to start",
            _wait(whole.wait.p50),
            f"median, with a p99 of {_wait(whole.wait.p99)}" if whole.wait.count else "no attempts to go by",
            waits,
            {"ready": "median", "scheduled": "p99"},
        ),
    ]


def _sum(steps: list[Point]) -> Point:
    total = Point(steps[0].time)
    for step in steps:
        total.merge(step)
    return total


def _wait(seconds: float | None) -> str:
    return "–" if seconds is None else duration(seconds)
