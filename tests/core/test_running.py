"""What a worker makes of each way that a handler can end."""

from datetime import date
from decimal import Decimal

import pytest

from stoker import JobFailed, JobSpec, NotFound, Progress
from stoker.model.details import Ending
from stoker.model.options import TaskRules
from stoker.model.stored import Job
from stoker.policy.outcomes import after_attempt
from tests.support.checks import most_at_once, outcomes
from tests.support.waiting import wait_until


def test_results_retries_and_dead_letters(project):
    tasks = project.write("""
        from datetime import date
        from decimal import Decimal

        @app.task
        def price(day: date) -> dict[date, Decimal]:
            return {day: Decimal("1.10")}

        @app.task
        def bury(job_id: str):
            mark("buried", dead=job_id)

        @app.task(retry=Retry([0, 0.05], on=OSError), on_dead=bury, expect=lambda rows: rows > 0)
        async def load(how: str) -> int:
            if released():
                return 1
            if how == "snooze" and len(app.get(current_job().id).attempts) < 5:
                raise Snooze(0.01)
            errors = {"flaky": OSError(f"try {current_job().attempt}"), "bug": KeyError("k"), "fail": Fail("no use")}
            if how in errors:
                raise errors[how]
            return current_job().attempt if how == "snooze" else 0

        @app.task
        def later():
            raise ValueError("not yet")
    """)
    app = project.app
    price, later = tasks.price.enqueue(date(2027, 1, 4)), tasks.later.enqueue()
    loads = {how: tasks.load.enqueue(how) for how in ("flaky", "bug", "fail", "snooze", "empty")}
    expired = app.enqueue(tasks.later.job().options(expires=0.001))
    project.drain()

    assert price.result() == {date(2027, 1, 4): Decimal("1.10")}
    jobs = {how: app.get(handle.id) for how, handle in loads.items()}
    assert [attempt.error for attempt in jobs["flaky"].attempts] == [f"OSError: try {n}" for n in (1, 2, 3)]
    assert 'tasks.py", line' in jobs["flaky"].attempts[0].traceback.splitlines()[1]
    assert [outcomes(jobs[how]) for how in ("bug", "fail", "empty")] == [["failed"]] * 3
    assert "expect" in jobs["empty"].error
    assert (jobs["snooze"].result, outcomes(jobs["snooze"])) == (1, ["snoozed"] * 4 + ["succeeded"])
    with pytest.raises(JobFailed, match="no use"):
        loads["fail"].result()
    dead = {job.id for job in app.jobs(state="dead")}
    assert sorted(mark.dead for mark in project.marks("buried")) == sorted(dead) and len(dead) == 4
    job = app.get(later.id)
    assert (job.state, job.error) == ("scheduled", "ValueError: not yet")
    assert 30 <= (job.due - job.attempts[0].end).total_seconds() <= 33
    job = app.get(expired.id)
    assert (job.state, job.attempts, "expired" in job.error) == ("cancelled", [], True)

    project.release()
    assert app.retry(loads["flaky"].id) and not app.retry(price.id)
    assert app.retry_many() == 3
    project.drain()
    assert outcomes(app.get(loads["flaky"].id)) == ["failed"] * 3 + ["succeeded"]
    assert app.counts()["default"]["dead"] == 0


def test_the_default_waits_and_the_fifth_attempt():
    job, waits = Job("a", "q\tt", 0, 0.0, b"", b"{}", "running", "t", 0.0), []
    while (move := after_attempt(job, Ending("failed", 0.0, 0.0), TaskRules("t"))).state != "dead":
        job.past = move.past
        waits.append(move.due)
    assert all(wait <= due <= 1.1 * wait for wait, due in zip([30, 120, 600, 3600], waits, strict=True))


def test_one_jobs_bad_data_fails_that_job_readably_and_no_other(project):
    tasks = project.write(r"""
        class Unprintable(Exception):
            def __str__(self):
                raise RuntimeError

        @app.task(retry=Retry([]))
        async def odd(how: str):
            if how == "characters":
                raise ValueError("nul \x00, lone \udc80, escape \x1b[2J " + "long " * 100_000)
            if how == "password":
                raise OSError("can't reach postgresql://me:hunter2@db/shop")
            if how == "exit":
                sys.exit(3)
            if how == "unprintable":
                raise Unprintable
            if how == "cancelled":
                raise asyncio.CancelledError
            return {"object": object(), "nan": float("nan"), "huge": "x" * (2 << 20), "fine": "\x00"}[how]
    """)
    causes = {
        "characters": r"nul \x00, lone \udc80, escape \x1b[2J",
        "password": "postgresql://me:***@db/shop",
        "exit": "SystemExit: 3",
        "unprintable": "Unprintable",
        "cancelled": "CancelledError",
        "object": "can't hold a object",
        "nan": "NaN",
        "huge": "size limit",
    }
    handles = {cause: tasks.odd.enqueue(how) for how, cause in causes.items()}
    handles["can't be read"] = project.app.enqueue(JobSpec("tasks.odd", b'{"how": "fi\xff'))
    handles["Expected `str`"] = project.app.enqueue(JobSpec("tasks.odd", b'{"how": 7}'))
    fine = tasks.odd.enqueue("fine")
    log = project.drain().log
    for cause, handle in handles.items():
        job = project.app.get(handle.id)
        assert (job.state, outcomes(job)) == ("dead", ["failed"])
        assert cause in job.error and len(job.error) < 2100
    assert (fine.result(), outcomes(project.app.get(fine.id))) == ("\x00", ["succeeded"])
    assert "\x1b" not in log and "hunter2" not in log


def test_order_is_by_priority_then_readiness_and_queues_take_turns(project):
    tasks = project.write("""
        @app.task
        def work(name: str):
            mark(name=name)
            time.sleep(0.012)
    """)
    app, job = project.app, tasks.work.job
    app.pause("held")
    held = app.enqueue(job("held").options(queue="held", priority=100))
    app.enqueue_many(job(f"a{n}").options(queue="a") for n in range(8))
    app.enqueue_many(job(f"b{n}").options(queue="b") for n in range(2))
    app.enqueue_many([job("low").options(queue="a", priority=-1), job("high").options(queue="b", priority=5)])
    project.worker("--processes", "1")
    names = [mark.name for mark in project.wait_for_marks(12)]
    assert (names[0], sorted(names[1:5]), names[5:]) == (
        "high",
        ["a0", "a1", "b0", "b1"],
        [*(f"a{n}" for n in range(2, 8)), "low"],
    )
    assert app.get(held.id).state == "ready"
    app.resume("held")
    project.wait_for(held, "succeeded")


def test_progress_and_logs_are_kept_with_the_job(project):
    tasks = project.write("""
        @app.task(retry=Retry([0]))
        def convert():
            job = current_job()
            logging.getLogger("pdf").info("attempt %d", job.attempt)
            if job.attempt == 1:
                os._exit(1)
            job.progress(41, 234, "converting")
            job.tally("rows", 5)
            hold()
            for number in range(2000):
                logging.info("line %d %s", number, "x" * 50)
    """)
    handle = tasks.convert.enqueue()
    project.start("worker", "tasks", "--log-level", "error")
    job = wait_until(lambda: (job := project.app.get(handle.id)).tallies and job, what="live progress")
    assert (job.state, job.progress, job.tallies) == ("running", Progress(41, 234, "converting"), {"rows": 5})
    assert [attempt.log.split(" ", 2)[2] for attempt in job.attempts] == [f"INFO pdf: attempt {n}\n" for n in (1, 2)]
    project.release()
    log = project.wait_for(handle, "succeeded").attempts[1].log
    assert log.startswith("[older lines were dropped]") and "line 1999" in log and 60_000 < len(log) <= 65_536


@pytest.mark.stores("sqlite")
def test_lifespans_wrap_each_child_and_middleware_each_run(project):
    tasks = project.write("""
        import contextvars
        user = contextvars.ContextVar("user", default="nobody")

        @app.lifespan
        def outer():
            mark("open")
            yield
            mark("close")

        @app.lifespan
        async def inner():
            global LOOP
            LOOP = asyncio.get_running_loop()
            yield
            mark("aclose")

        @app.middleware
        def wrap(job):
            try:
                yield
            except ZeroDivisionError:
                raise Fail(f"{job.task} as {user.get()}")

        def body():
            assert user.get() == "nobody"
            user.set("somebody")
            1 / 0

        plain, threaded = app.task(body, name="plain"), app.task(body, name="threaded", run_in="thread")

        @app.task(name="shared")
        async def shared():
            assert asyncio.get_running_loop() is LOOP
            body()
    """)
    project.app.enqueue_many(task.job() for task in (tasks.plain, tasks.threaded, tasks.shared) for _ in range(2))
    project.drain("--processes", "1", "--concurrency", "1")
    assert [job.error for job in project.app.jobs()] == [f"Fail: {job.task} as somebody" for job in project.app.jobs()]
    pids = {mark.pid for mark in project.marks()}
    assert [[mark.event for mark in project.marks() if mark.pid == pid] for pid in pids] == [
        ["open", "aclose", "close"]
    ] * 3


@pytest.mark.stores("sqlite")
def test_each_kind_of_job_keeps_to_its_slots(project):
    tasks = project.write("""
        def body():
            mark("start")
            hold()
            mark("end")

        plain, threaded = app.task(body, name="plain"), app.task(body, name="threaded", run_in="thread")

        @app.task(name="shared")
        async def shared():
            mark("start")
            await ahold()
            mark("end")
    """)
    project.app.enqueue_many(task.job() for task in (tasks.plain, tasks.threaded, tasks.shared) for _ in range(300))
    project.worker("--processes", "2", "--concurrency", "5")
    project.wait_for_marks(12)
    assert project.app.counts()["default"]["running"] == 12
    project.release()
    marks = project.wait_for_marks(900, "end") and project.marks()
    most = [most_at_once([mark for mark in marks if mark.task == task]) for task in ("plain", "threaded", "shared")]
    assert most == [2, 5, 5]


def test_retention_removes_what_has_ended_and_spares_the_rest(project):
    tasks = project.write("""
        @app.task(keep=0.1, retry=Retry([]))
        async def brief(fail: bool = False):
            logging.warning("a line")
            assert not fail

        @app.task(keep=None)
        async def kept(): ...
    """)
    app, brief = project.app, tasks.brief.job
    spared = app.enqueue_many([brief(True), brief().options(key="k"), brief().options(delay=600), tasks.kept.job()])
    gone = app.enqueue_many([brief()] * 1200 + [tasks.chain(brief(), tasks.group(brief(), brief()))])
    project.worker()
    wait_until(lambda: {job.id for job in app.jobs(limit=5)} == {one.id for one in spared}, what="old jobs to go")
    assert [app.store.scan(f"{kind}:") for kind in ("flow", "chain", "stage")] == [[]] * 3
    assert app.store.notes([gone[0].id], ["log:"]) == {}
    with pytest.raises(NotFound, match="time to keep"):
        gone[0].result()


@pytest.mark.stores("sqlite", "redis")
def test_a_hundred_jobs_of_a_megabyte_all_run(project):
    tasks = project.write("@app.task\nasync def size(text: str):\n    return len(text)")
    handles = project.app.enqueue_many([tasks.size.job("x" * 1_000_000)] * 100)
    project.drain()
    assert (handles[-1].result(), project.app.counts()["default"]["succeeded"]) == (1_000_000, 100)
