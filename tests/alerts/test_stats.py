"""Statistics and metrics."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from stoker import Stoker, StoreUnavailable
from stoker.engine import stats
from stoker.model.details import Ending
from stoker.model.options import TaskRules
from stoker.model.stats import RECENT, Histogram
from stoker.model.stored import Job
from stoker.policy import alerts, outcomes
from stoker.store.contract import Conflict
from stoker.worker.meter import Meter
from stoker.worker.runs import Run
from tests.alerts.helpers import add_dead, add_old, later, look, scrape
from tests.support.proxy import FaultProxy

sqlite = pytest.mark.stores("sqlite")


def count(meter, jobs=1, task="work", queue="default", outcome="succeeded", ran=0.3, waited=2.2, end=None):
    end = end or time.time()
    job = Job("0" * 24, f"{queue}\t{task}", 0, 0.0, b"", b"{}", "running", "t", end - ran - waited)
    run, ending = Run(job, TaskRules(task)), Ending(outcome, end - ran, end)
    meter.count([(run, ending)] * jobs, [outcomes.after_attempt(job, ending, run.rules)] * jobs)


def histogram_of(values):
    histogram = Histogram()
    for value in values:
        histogram.add(value)
    return histogram


@pytest.mark.parametrize("seed", range(5))
def test_quantiles_are_within_a_bucket_of_the_truth(seed):
    dice = random.Random(seed)
    values = sorted(dice.lognormvariate(seed - 3, 1.5) for _ in range(2000))
    histogram = histogram_of(values)
    assert histogram.p50 == pytest.approx(values[999], rel=0.28)
    assert histogram.p99 == pytest.approx(values[1979], rel=0.28)


def test_quantiles_at_the_edges():
    assert Histogram().p99 is None
    assert histogram_of([-1.0]).p99 == 0
    assert 8e5 < histogram_of([1e7]).p99 <= 1e7


def test_the_default_silence_follows_the_p99():
    assert alerts.default_silence(histogram_of([100] * 3)) == 300
    assert alerts.default_silence(histogram_of([0.1] * 50)) == 60
    assert alerts.default_silence(histogram_of([200] * 50)) == pytest.approx(600, rel=0.01)


def test_workers_that_race_and_leave_add_up_exactly(app):
    def work(number):
        meter = Meter(app.store, f"w{number}")
        for turn in range(5):
            count(meter, 997)
            count(meter, 3, outcome="failed")
            while meter:
                with suppress(Conflict):
                    meter.flush(last=turn == 4)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    for total in stats.by_task(app.store)["work"], stats.by_queue(app.store)["default"]:
        assert (total.succeeded, total.failed, total.run.count, total.wait.count) == (19_940, 60, 20_000, 20_000)
        assert total.recent.count == RECENT and 0.25 <= total.run.p50 <= 0.32
    points = stats.series(app.store)
    assert len(points) == 360 and sum(point.succeeded + point.failed for point in points) == 20_000
    assert all(2 <= point.wait.p99 <= 2.5 for point in points if point.succeeded)
    assert app.store.scan("added:") == []


@pytest.mark.stores("redis")
def test_a_lost_reply_counts_once(backend, redis_server):
    with FaultProxy(redis_server.port) as proxy:
        app = Stoker(proxy.route(backend.url), namespace=backend.namespace)
        meter = Meter(app.store, "w")
        count(meter, 5)
        proxy.drop_replies(containing=b"outcomes")
        with pytest.raises(StoreUnavailable):
            meter.flush()
        count(meter, 2)
        meter.flush()
        assert stats.of_task(app.store, "work").succeeded == 7
        app.close()


@sqlite
def test_the_records_stay_bounded(app, monkeypatch):
    meter, start = Meter(app.store, "w"), time.time()
    for offset in range(0, 3 * stats.HOUR, 50):
        monkeypatch.setattr(app.store, "now", lambda offset=offset: start + offset)
        count(meter, end=start + offset)
        meter.flush()
    ring = app.store.scan("series:")
    assert len(ring) == stats.SLOTS and max(record.data.count(b'"time"') for record in ring) <= 3
    assert sum(point.succeeded for point in stats.series(app.store)) == stats.HOUR // 50


@sqlite
def test_what_is_long_unused_is_forgotten(app, monkeypatch):
    meter = Meter(app.store, "crashed")
    with monkeypatch.context() as patch:
        later(app, patch, -stats.UNUSED_LIFE - 1)
        count(meter)
        meter.flush()
    assert stats.by_task(app.store) and app.store.scan("added:")
    look(app)
    assert app.store.scan("stats:") == app.store.scan("added:") == []


def test_metrics_as_prometheus_reads_them(app):
    odd = 'a "task\\" {名}'
    app.task(lambda: None, name="idle", queue="quiet")
    meter = Meter(app.store, "w")
    count(meter, 40, task=odd)
    count(meter, 2, task=odd, outcome="timeout", ran=9000)
    meter.flush()
    add_old(app, 20, 3)
    add_dead(app)
    app.pause("held")
    found = scrape(app)
    assert [found["stoker_jobs", "default", state] for state in ("ready", "dead", "running")] == [3, 1, 0]
    assert found["stoker_queue_oldest_ready_age_seconds", "default"] >= 19
    assert (found["stoker_queue_paused", "held"], found["stoker_queue_paused", "quiet"]) == (1, 0)
    assert found["stoker_task_attempts_total", odd, "timeout"] == 2
    assert found["stoker_task_attempts_total", "idle", "failed"] == 0
    assert [found["stoker_task_run_seconds_bucket", odd, le] for le in ("0.25", "0.5", "4000", "+Inf")] == [
        0,
        40,
        40,
        42,
    ]
    assert found["stoker_task_run_seconds_sum", odd] == pytest.approx(18_012)
    assert found["stoker_queue_wait_seconds_count", "default"] == 42
    assert (found["stoker_alerts", "dead"], found["stoker_alerts", "silent"]) == (1, 0)
