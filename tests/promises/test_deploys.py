"""A deploy loses nothing."""

import random
import signal
from collections import Counter

import pytest

from tests.support.checks import is_gone, outcomes
from tests.support.waiting import wait_until

WORK = """
@app.task(retry=Retry([]))
def finishes():
    mark()
    while not current_job().stopping:
        time.sleep(0.01)
    return "in time"

@app.task(retry=Retry([]))
def native():
    mark()
    if not released():
        hold_gil(600)

@app.task(retry=Retry([]))
async def waits():
    mark()
    try:
        await ahold()
    finally:
        mark("cleaned")

@app.task(retry=Retry([]))
def shells():
    helper = subprocess.Popen(["sleep", "0" if released() else "600"])
    mark()
    assert helper.wait() == 0
"""


def test_sigterm_to_every_process_finishes_or_hands_back_each_job_for_free(project):
    tasks = project.write(WORK)
    quick, *slow = [task.enqueue() for task in (tasks.finishes, tasks.native, tasks.waits, tasks.shells)]
    worker = project.worker("--grace", "1", "--processes", "3")
    pids = {mark.pid for mark in project.wait_for_marks(4, "run")}
    worker.signal(signal.SIGTERM, children_too=True)
    worker.wait_for_log("finishing")
    late = tasks.waits.enqueue()
    assert worker.wait() == 0
    assert all(map(is_gone, pids))
    assert project.app.get(quick.id).result == "in time"
    assert [(job.state, outcomes(job)) for job in map(project.app.get, (one.id for one in slow))] == [
        ("ready", ["handed_back"])
    ] * 3
    assert len(project.marks("cleaned")) == 1
    assert project.app.get(late.id).attempts == []
    assert project.app.workers() == []

    project.release()
    project.drain()
    assert project.app.counts()["default"]["succeeded"] == 5
    assert {mark.attempt for mark in project.marks()} == {1}


@pytest.mark.stores("sqlite")
def test_a_second_signal_ends_the_grace_period(project):
    handle = project.write(WORK).waits.enqueue()
    worker = project.worker("--grace", "600")
    project.wait_for_marks(1)
    worker.signal(signal.SIGINT)
    worker.wait_for_log("finishing 1 job")
    assert worker.stop() == 0
    assert outcomes(project.wait_for(handle, "ready")) == ["handed_back"]


def test_restarts_at_random_moments_run_each_job_once(project):
    tasks = project.write("""
        @app.task
        def plain():
            mark()
            time.sleep(0.001)

        @app.task
        async def shared():
            mark()
            time.sleep(0.001)
    """)
    handles = project.app.enqueue_many(task.job() for _ in range(1500) for task in (tasks.plain, tasks.shared))
    chance, path = random.Random(1), project.folder / "marks.jsonl"
    path.touch()
    for _ in range(4):
        goal = path.stat().st_size + chance.randrange(1, 20_000)
        worker = project.worker("--processes", "1", wait=False)
        wait_until(lambda goal=goal: path.stat().st_size >= goal or len(project.marks()) == 3000, what="jobs to run")
        assert worker.stop() == 0
        assert project.app.counts()["default"]["running"] == 0
    project.drain()
    assert Counter(mark.id for mark in project.marks()) == {handle.id: 1 for handle in handles}
    assert {tuple(outcomes(job)) for job in project.app.jobs()} == {("succeeded",)}


def test_an_unknown_task_or_argument_waits_for_a_worker_that_knows_it(project):
    project.write("""
        @app.task(name="mail", retry=Retry([]))
        def mail(to: str):
            return "old"
    """)
    new = project.write(
        """
        @app.task(name="send", aliases=["mail"], retry=Retry([]))
        def mail(to: str, copy: str = ""):
            return ["new", current_job().attempt]
        """,
        name="newer",
    )
    app = project.app
    task, argument = new.mail.enqueue("a"), app.enqueue(type(new.mail.job("a"))("mail", b'{"to":"a","copy":"b"}'))
    old = project.worker()
    assert app.enqueue(app.job("mail", to="a")).result(30) == "old"
    wait_until(lambda: "'copy'" in (app.get(argument.id).error or ""), what="the old worker to step aside")
    assert old.stop() == 0
    assert [(job.state != "dead", job.attempts) for job in map(app.get, (task.id, argument.id))] == [(True, [])] * 2
    project.worker(app="newer")
    assert [project.wait_for(handle, "succeeded").result for handle in (task, argument)] == [["new", 1]] * 2
