"""`stoker.testing` and its pytest plugin."""

import asyncio
import contextvars
import logging
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from stoker import Fail, InvalidInput, JobFailed, Limit, Retry, Snooze, Stoker, StokerError, chain, current_job, group
from stoker.testing import Harness

NOON = datetime(2030, 3, 1, 12, tzinfo=UTC)


@pytest.fixture
def harness():
    with Harness(start=NOON) as harness:
        yield harness


@pytest.fixture
def app(harness):
    return harness.app


def test_jobs_wait_for_drain_and_run_by_priority(harness, app):
    @app.task
    def echo(when: datetime) -> int:
        seen.append(when.year)
        return when.year

    seen = []
    first = echo.enqueue(NOON)
    app.enqueue(echo.job(NOON.replace(year=2031)).options(priority=5, queue="other"))
    assert [job.queue for job in harness.enqueued(echo)] == ["default", "other"]
    assert [job.id for job in harness.enqueued(queue="default")] == [first.id]
    assert seen == []
    assert [job.state for job in harness.drain()] == ["succeeded"] * 2
    assert (seen, first.result(0), harness.enqueued()) == ([2031, 2030], 2030, [])


def test_every_default_retry_runs_at_its_time(harness, app):
    @app.task
    def mourn(job_id: str):
        return job_id

    @app.task(on_dead=mourn)
    def flaky():
        raise OSError("down")

    handle = flaky.enqueue()
    assert [job.state for job in harness.drain()] == ["scheduled"]
    harness.advance(29)
    assert harness.drain() == []
    dead, mourned = harness.drain(timedelta(hours=2))
    assert (dead.state, dead.error, mourned.result) == ("dead", "OSError: down", handle.id)
    waits = [(b.start - a.end).total_seconds() for a, b in zip(dead.attempts, dead.attempts[1:], strict=False)]
    for wait, delay in zip(waits, [30, 120, 600, 3600], strict=True):
        assert delay <= wait <= delay * 1.1 + 10


def test_flows_then_steps_logs_and_progress(harness, app):
    @app.task
    def split():
        current_job().then(group(square.job(n) for n in (1, 2, 3)))

    @app.task
    async def square(n: int):
        current_job().tally("squares")
        return n * n

    @app.task(retry=Retry(delays=[0]))
    def total():
        job = current_job()
        value = job.step("sum", lambda: sums.append(1) or sum(job.inputs))
        job.progress(1, 2)
        logging.getLogger("shop").info("attempt %d", job.attempt)
        assert job.attempt == 2
        return value

    sums = []
    flow = app.enqueue(chain(split.job(), total.job()))
    last = harness.drain()[-1]
    assert (flow.result(0), sums, app.get_flow(flow.id).tallies) == (14, [1], {"squares": 3})
    assert last.progress.done == 1
    assert [attempt.log.split(": ")[-1] for attempt in last.attempts] == ["attempt 1\n", "attempt 2\n"]


def test_limits_hold(harness, app):
    @app.task(limit=Limit(rate="1/m", concurrency=1))
    def call(n: int):
        return n

    app.enqueue_many(call.job(n) for n in range(4))
    assert [job.result for job in harness.drain()] == [0]
    assert [job.result for job in harness.drain(150)] == [1, 2]
    assert [job.state for job in harness.enqueued()] == ["waiting"]


def test_schedules_tick_and_miss(harness, app):
    @app.task
    def nightly():
        return current_job().scheduled_for.day

    app.schedule("nightly", nightly.job(), cron="0 2 * * *")
    assert harness.drain() == []
    assert [job.result for job in harness.drain(timedelta(days=1))] == [2]
    harness.advance(timedelta(days=3))
    assert [job.result for job in harness.drain()] == [5]


def test_keys_expiry_pauses_and_unknown_tasks(harness, app):
    @app.task
    def work(): ...

    keyed = work.job().options(key="k")
    app.enqueue(keyed)
    late = app.enqueue(work.job().options(expires=5))
    app.enqueue(work.job().options(queue="held"))
    app.enqueue(app.job("elsewhere"))
    app.pause("held")
    harness.advance(6)
    assert len(harness.drain()) == 1
    assert (app.get(late.id).state, len(harness.enqueued()), app.enqueue(keyed).created) == ("cancelled", 2, False)
    harness.advance(timedelta(hours=25))
    assert app.enqueue(keyed).created


def test_errors_are_raised_on_request_and_a_tests_own_always(harness, app):
    @app.task(expect=bool)
    def work(how: str):
        if how == "pytest":
            pytest.fail("from the handler")
        if how == "fail":
            raise Fail("no")

    handle = work.enqueue("fail")
    with pytest.raises(Fail, match="no"):
        harness.drain(raise_errors=True)
    assert app.get(handle.id).state == "dead"
    work.enqueue("empty")
    with pytest.raises(JobFailed, match="expect="):
        harness.drain(raise_errors=True)
    work.enqueue("pytest")
    with pytest.raises(pytest.fail.Exception, match="from the handler"):
        harness.drain()


def test_an_endless_job_ends_the_drain(harness, app):
    @app.task
    def again():
        raise Snooze(0)

    again.enqueue()
    with pytest.raises(StokerError, match="after 20 attempts"):
        harness.drain(max_attempts=20, raise_errors=True)
    assert [job.state for job in harness.enqueued()] == ["ready"]


@pytest.mark.parametrize("awaited", [False, True])
def test_lifespans_and_middleware(harness, app, awaited):
    events, loops, pool = [], set(), contextvars.ContextVar("pool", default=None)

    @app.lifespan
    def blocking():
        pool.set("open")
        yield
        events.append("closed")

    @app.lifespan
    async def looping():
        loops.add(asyncio.get_running_loop())
        yield
        events.append("aclosed")

    @app.middleware
    def wrap(job):
        yield
        events.append(job.task)

    @app.task(name="sync")
    def sync():
        return asyncio.run(asyncio.sleep(0, pool.get()))

    @app.task(name="async")
    async def other():
        loops.add(asyncio.get_running_loop())
        return pool.get()

    app.enqueue(chain(sync.job(), other.job()))
    ran = asyncio.run(harness.adrain()) if awaited else harness.drain()
    assert [job.result for job in ran] == ["open", "open"]
    assert (events, len(loops)) == (["sync", "async", "aclosed", "closed"], 1)
    assert (pool.get(), current_job().id) == (None, "")


def test_an_async_test_can_give_up_on_a_drain(harness, app):
    @app.task
    async def hang():
        limit.reschedule(0)
        await asyncio.Event().wait()

    async def test():
        nonlocal limit
        with pytest.raises(InvalidInput, match="adrain"):
            harness.drain()
        async with asyncio.timeout(None) as limit:
            await harness.adrain()

    limit = None
    hang.enqueue()
    with pytest.raises(TimeoutError):
        asyncio.run(test())


def test_the_apps_own_store_is_untouched_and_comes_back(tmp_path):
    app = Stoker(f"sqlite:///{tmp_path}/real.db")
    app.enqueue(app.job("before"))
    with Harness(app) as harness:
        assert harness.enqueued() == []
        app.enqueue(app.job("during"))
    assert [job.task for job in app.jobs()] == ["before"]
    with pytest.raises(InvalidInput, match="`with` block"):
        harness.drain()
    app.close()


def test_an_app_with_no_store_yet_gets_none(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STOKER_URL", raising=False)
    monkeypatch.setenv("DYNO", "web.1")
    app = Stoker(dispatch="redis://127.0.0.1:1")
    with Harness(app) as harness:
        app.enqueue(app.job("work"))
        assert len(harness.enqueued("work")) == 1
    with pytest.raises(InvalidInput, match="Heroku"):
        app.counts()


def test_another_apps_task_is_refused(harness):
    with pytest.raises(InvalidInput, match="another app"):
        harness.enqueued(Stoker().task(lambda: None))


def test_the_plugin_in_a_users_project(tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\nstoker_app = jobs:app\n")
    (tmp_path / "jobs.py").write_text("import stoker\napp = stoker.Stoker()\n@app.task\ndef add(a, b): return a + b\n")
    (tmp_path / "test_jobs.py").write_text(
        "import sys, pytest\n"
        "def test_unused(): assert 'stoker' not in sys.modules\n"
        "@pytest.mark.parametrize('n', [1, 2])\n"
        "def test_add(stoker_harness, n):\n"
        "    import jobs\n"
        "    jobs.add.enqueue(n, 1)\n"
        "    assert [job.result for job in stoker_harness.drain()] == [n + 1]\n"
        "    assert len(list(jobs.app.jobs())) == 1\n"
    )
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert "3 passed" in done.stdout, done.stdout + done.stderr
    assert not (tmp_path / "stoker.db").exists()
