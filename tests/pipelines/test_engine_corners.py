"""Corners of limits, flows and schedules, stepped through by hand under a clock that stands still."""

import pytest

from stoker import Limit, Stoker, chain, current_job, group
from stoker.engine import limits, schedules
from stoker.engine.advance import KINDS, advance, catch_up
from stoker.model.details import Ending
from stoker.model.signals import lines
from stoker.policy.limits import AUDIT, SECOND_AUDIT, WAKE_PATIENCE, gates_of
from stoker.policy.outcomes import after_attempt
from stoker.testing import Harness
from tests.support.stores import move, take


@pytest.fixture
def app(tmp_path):
    app = Stoker(f"sqlite:///{tmp_path}/jobs.db")
    app.store.clock = lambda: app.time
    app.time = 2e9
    yield app
    app.close()


def passes(app, count=15):
    for _ in range(count):
        advance(app.catalog, KINDS)


def ready(app, queue="default"):
    return list(app.jobs(state="ready", queue=queue))


def test_a_woken_job_that_never_arrives_does_not_throttle_its_limit(app):
    only = app.task(lambda: None, name="only", limit=Limit(concurrency=1))
    app.enqueue_many([only.job()] * 200)
    for end in app.cancel, app.delete:
        passes(app, 1)
        (woken,) = ready(app)
        end(woken.id)
    (vanishing,) = take(app.store, lane="default\tonly")
    app.store.settle([move(vanishing, None)])
    app.time += WAKE_PATIENCE
    passes(app, 1)
    claimed = take(app.store, 10, lane="default\tonly")
    gates = gates_of(only.rules, None, b"{}")
    assert limits.admit(app.store, "w", [(job, gates) for job in claimed], 10).admitted == {claimed[0].id}
    app.store.settle([], lines(limits.frees(claimed[0], gates)))
    passes(app, 1)
    assert len(ready(app)) == 1


def test_a_permit_that_nobody_will_free_is_found_and_one_in_use_is_kept(app):
    two = app.task(lambda: None, name="two", limit=Limit(concurrency=2))
    app.enqueue_many([two.job()] * 2)
    claims = [(job, gates_of(two.rules, None, b"{}")) for job in take(app.store, 2, lane="default\ttwo")]
    app.store.settle([move(claims[0][0], "succeeded")])
    assert len(limits.admit(app.store, "w1", claims, 2).admitted) == 2
    app.enqueue_many([two.job()] * 200)
    for wait, woken in (0, 0), (AUDIT, 0), (SECOND_AUDIT, 1):
        app.time += wait
        passes(app, 2)
        assert len(ready(app)) == woken


def test_a_paused_queue_does_not_stall_another_that_shares_its_limit(app):
    call = app.task(lambda: None, name="call", limit=Limit(concurrency=1))
    app.pause("bulk")
    app.enqueue_many([call.job().options(queue="bulk")] * 500 + [call.job().options(queue="live")])
    passes(app)
    assert len(ready(app, "live")) == 1


def test_a_retry_that_races_the_skipping_of_later_stages_brings_them_back(app, monkeypatch):
    flow = app.enqueue(chain(app.job("a"), app.job("b")))
    (job,) = take(app.store, lane="default\ta")
    app.store.settle([after_attempt(job, Ending("failed", 0.0, app.time, final=True), app.catalog.task("a"))])
    other, commit = Stoker(app.location.url), app.store.commit
    monkeypatch.setattr("stoker.engine.control.catch_up", lambda *_: None)
    monkeypatch.setattr(app.store, "commit", lambda change: (other.retry(job.id), commit(change)))
    advance(app.catalog)
    monkeypatch.undo()
    other.close()
    catch_up(app.catalog, 10)
    assert [job.state for job in app.get_flow(flow.id).jobs][1] == "waiting"


def test_ticks_that_piled_up_do_not_overlap_each_other(app):
    app.add_schedule("often", app.job("a"), every=1)
    app.time += 5
    schedules.tick(app.catalog, up_since=0.0)
    assert (len(ready(app)), app.schedules()[0].skipped_at is not None) == (1, True)


def test_then_keeps_the_jobs_key_and_a_flows_result_keeps_its_shape():
    app = Stoker("sqlite:///unused.db", keep=1)
    leaf = app.task(lambda: 0, name="leaf")
    fan = app.task(lambda count: current_job().then(group([leaf.job()] * count)), name="fan")
    with Harness(app) as harness:
        keyed, flows = app.enqueue(fan.job(1).options(key="k")), [app.enqueue(chain(fan.job(n))) for n in range(3)]
        harness.drain()
        assert [flow.result() for flow in flows] == [[], [0], [0, 0]]
        harness.advance(3600)
        passes(app, 3)
        assert [job.id for job in app.jobs(task="fan")] == [keyed.id]
        assert app.enqueue(fan.job(1).options(key="k")).id == keyed.id
