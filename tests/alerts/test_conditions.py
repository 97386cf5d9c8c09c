"""Each kind of alert, raised by its real cause."""

import signal
from datetime import UTC, datetime

import pytest

from stoker.engine import stats
from stoker.policy import alerts as rules
from tests.alerts.helpers import add_old, alerts_of, kinds, later, scrape, wait_for_alerts
from tests.support.waiting import wait_until

sqlite = pytest.mark.stores("sqlite")


def test_a_fleet_raises_nothing_while_healthy_and_each_trouble_once(project, monkeypatch):
    tasks = project.write("""
        @app.task
        def work(rows):
            current_job().tally("rows", rows)

        @app.task(allow_empty=True)
        def poll():
            current_job().tally("rows", 0)

        @app.task
        def doomed():
            raise Fail("no such account")

        @app.task
        def patient():
            if not released():
                raise Snooze(0.02)

        @app.on_alert
        def page(alert):
            mark(alert.kind, subject=alert.subject, job=alert.job_id)
    """)
    app, workers = project.app, [project.worker("--processes", "1") for _ in range(2)]
    app.enqueue_many([tasks.work.job(1) for _ in range(300)] + [tasks.poll.job()])
    wait_until(lambda: sum(one.succeeded for one in stats.by_task(app.store).values()) == 301)
    assert app.alerts() == []

    dead = app.enqueue_many(tasks.doomed.job() for _ in range(50))
    empty, looping = tasks.work.enqueue(0), tasks.patient.enqueue()
    project.wait_for_marks(3)
    wait_until(lambda: app.counts()["default"]["dead"] == 50)
    found = {alert.kind: alert for alert in app.alerts()}
    assert set(found) == {"dead", "empty", "looping"}
    assert (found["dead"].count, found["dead"].subject) == (50, "tasks.doomed")
    assert "no such account" in found["dead"].message and found["dead"].job_id in {job.id for job in dead}
    assert (found["empty"].job_id, found["looping"].job_id) == (empty.id, looping.id)

    project.release()
    looping.result(30)
    tasks.work.enqueue(5).result(30)
    app.delete_many(state="dead")
    assert [worker.stop() for worker in workers] == [0, 0]
    assert sorted(mark.event for mark in project.marks()) == ["dead", "empty", "looping"]
    assert [sum(worker.log.count(f"{kind} alert:") for worker in workers) for kind in found] == [1, 1, 1]
    totals = scrape(app)
    assert totals["stoker_task_attempts_total", "tasks.work", "succeeded"] == 302
    assert totals["stoker_task_deaths_total", "tasks.doomed"] == 50
    later(app, monkeypatch, rules.HOLD)
    assert app.alerts() == []


@sqlite
def test_silent_jobs_show_their_own_stacks_and_run_on(project):
    tasks = project.write("""
        def crunch():
            while not released():
                hold_gil(1)

        @app.task(silence=1)
        def native():
            crunch()

        @app.task(silence=1, run_in="thread")
        def threaded():
            hold()

        @app.task(silence=1)
        async def awaiting():
            await ahold()

        @app.task
        async def neighbour():
            await ahold()
    """)
    worker = project.worker()
    jobs = {task.name: task.enqueue() for task in (tasks.native, tasks.threaded, tasks.awaiting, tasks.neighbour)}
    found = {alert.subject: alert for alert in wait_for_alerts(project.app, "silent", 3)}
    assert {task: alert.job_id for task, alert in found.items()} == {task: jobs[task].id for task in list(jobs)[:3]}
    for task, function in ("native", "crunch"), ("threaded", "hold"), ("awaiting", "ahold"):
        stack = found[f"tasks.{task}"].stack
        assert f"in {function}\n" in stack and f"in {task}" in stack and "neighbour" not in stack
    worker.wait_for_log("in crunch")
    project.release()
    for job in jobs.values():
        assert [attempt.outcome for attempt in project.wait_for(job, "succeeded").attempts] == ["succeeded"]
    wait_until(lambda: not alerts_of(project.app, "silent"))


@sqlite
def test_a_log_progress_or_step_ends_a_silence(project):
    tasks = project.write("""
        @app.task(silence=1.5, run_in="thread")
        def work(way):
            hold("speak")
            job, turn = current_job(), 0
            while not released():
                turn += 1
                if way == "log":
                    logging.info("still here")
                elif way == "progress":
                    job.progress(turn)
                else:
                    job.step(str(turn), int)
                time.sleep(0.05)
    """)
    project.worker()
    jobs = [tasks.work.enqueue(way) for way in ("log", "progress", "step")]
    wait_until(lambda: [alert.count for alert in alerts_of(project.app, "silent")] == [3])
    project.release("speak")
    wait_until(lambda: not alerts_of(project.app, "silent"))
    assert [project.app.get(job.id).state for job in jobs] == ["running"] * 3


@sqlite
def test_a_blocked_loop_names_the_task_and_line(project, monkeypatch):
    tasks = project.write("""
        @app.task
        async def blocker():
            mark()
            hold()

        @app.task
        async def bystander():
            mark("waiting")
            await ahold()
    """)
    worker = project.worker()
    tasks.bystander.enqueue()
    project.wait_for_marks(1, "waiting")
    job = tasks.blocker.enqueue()
    [alert] = wait_for_alerts(project.app, "blocked")
    line = (project.folder / "tasks.py").read_text().splitlines().index("    hold()") + 1
    assert (alert.subject, alert.job_id) == ("tasks.blocker", job.id)
    assert f"tasks.py, line {line}," in alert.message
    assert "in blocker" in alert.stack and "bystander" not in alert.stack
    project.release()
    job.result(30)
    assert len(project.marks("run")) == 1 and worker.stop() == 0
    later(project.app, monkeypatch, rules.EVENT_LIFE)
    assert project.app.alerts() == []


def test_backlog_and_unserved_need_nothing_running(app):
    app.queue("patient", backlog=None)
    add_old(app, 5, lane="default\tfresh")
    assert app.alerts() == []
    add_old(app, 40, lane="default\tolder")
    assert kinds(app) == ["unserved"]
    [oldest] = add_old(app, 400)
    add_old(app, 400, lane="patient\twork")
    assert [(one.kind, one.subject, one.count) for one in app.alerts()] == [
        ("backlog", "default", 3),
        ("unserved", "default", 2),
        ("unserved", "patient", 1),
    ]
    assert app.alerts()[0].job_id == oldest
    app.pause("default")
    app.cancel_many(queue="patient")
    assert app.alerts() == []


def test_a_due_job_that_no_worker_made_ready_is_unserved(app):
    [id] = add_old(app, 40, state="scheduled")
    assert [(alert.kind, alert.job_id) for alert in app.alerts()] == [("unserved", id)]


@pytest.mark.stores("sqlite", "redis")
def test_a_busy_worker_has_a_backlog_but_serves_only_what_it_knows(project):
    tasks = project.write("""
        app.queue("default", backlog=0.2)

        @app.task
        def work():
            mark()
            hold()
    """)
    app, worker = project.app, project.worker("--processes", "1", "--queues", "default")
    tasks.work.enqueue()
    project.wait_for_marks()
    add_old(app, 40, lane="default\ttasks.work", payload=b"{}")
    assert kinds(app) == ["backlog"]
    [unknown] = add_old(app, 40, lane="default\ttasks.renamed")
    add_old(app, 40, lane="other\ttasks.work")
    first, second = alerts_of(app, "unserved")
    assert (first.job_id, first.count, second.subject) == (unknown, 1, "other")
    assert "tasks.renamed" in first.message
    worker.wait_for_log("backlog alert: the queue default")


@sqlite
def test_a_lost_worker_is_seen_before_and_after_it_is_reaped(project, monkeypatch):
    tasks = project.write("""
        @app.task
        def work():
            mark()
            hold()
    """)
    app, victim = project.app, project.worker("--lease", "1")
    job = tasks.work.enqueue()
    [info] = wait_until(lambda: [worker for worker in app.workers() if worker.jobs])
    victim.signal(signal.SIGKILL)
    [alert] = wait_for_alerts(app, "worker_lost")
    assert info.id in alert.message and alert.job_id == job.id
    project.release()
    heir = project.worker()
    job.result(30)
    heir.wait_for_log("worker_lost alert")
    assert heir.stop() == 0
    assert [alert.count for alert in app.alerts()] == [1]
    later(app, monkeypatch, rules.EVENT_LIFE + 1)
    assert app.alerts() == []


@sqlite
def test_skipped_and_missed_ticks(project, monkeypatch):
    tasks = project.write("""
        @app.task
        def slow():
            hold()

        @app.task
        def quick(): ...

        app.schedule("overlapping", slow.job(), every=0.2)
    """)
    app = project.app
    app.add_schedule("stored", tasks.quick.job(), every=0.2, missed="skip", overlap="allow")
    with monkeypatch.context() as patch:
        later(app, patch, 120)
        assert ["no worker has fired it" in alert.message for alert in app.alerts()] == [True]
    first = app.schedules()[0].next_run
    wait_until(lambda: datetime.now(UTC) > first)
    worker = project.worker("--processes", "2")
    found = {alert.subject: alert.message for alert in wait_for_alerts(app, "schedule", 2)}
    assert "skipped a tick" in found["overlapping"] and "missed a tick" in found["stored"]
    project.release()
    wait_until(
        lambda: all(one.last_run and one.last_run > (one.skipped_at or one.missed_at) for one in app.schedules())
    )
    assert worker.stop() == 0
    later(app, monkeypatch, rules.HOLD)
    assert alerts_of(app, "schedule") == []
