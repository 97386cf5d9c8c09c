"""Handlers and apps that fork, start threads, nest tasks or hang."""

import subprocess
import sys

import pytest

from tests.support.checks import is_gone, outcomes
from tests.support.waiting import wait_until

pytestmark = pytest.mark.stores("sqlite")


def test_forks_threads_and_nested_calls(project):
    tasks = project.write("""
        import functools
        from concurrent.futures import ThreadPoolExecutor

        @app.task
        def forks(how: str):
            mark()
            if (pid := os.fork()) == 0:
                return {"exit": lambda: sys.exit(4), "raise": lambda: 1 / 0, "return": lambda: None}[how]()
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

        @app.task
        def threads():
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda rows: current_job().tally("rows", rows), [1, 2, 3]))

        @app.task
        def double(number: int):
            return current_job().step("double", lambda: 2 * number)

        @app.task
        async def adouble(number: int):
            return await current_job().astep("double", lambda: 2 * number)

        @app.task
        async def nested():
            return [double(1), double(2), await adouble(3), await adouble(4), bool(current_job().id)]

        def decorated(function):
            return functools.wraps(function)(lambda: function())

        @app.task
        @decorated
        async def hidden():
            return "awaited"

        @app.task
        def fans_out():
            for number in range(150):
                current_job().then(adouble.job(number))
    """)
    forks = [tasks.forks.enqueue(how) for how in ("exit", "raise", "return")]
    threads, nested, hidden, fan = (
        task.enqueue() for task in (tasks.threads, tasks.nested, tasks.hidden, tasks.fans_out)
    )
    project.drain("--processes", "1")
    assert ([fork.result() for fork in forks], len(project.marks())) == ([4, 1, 0], 3)
    assert project.app.get(threads.id).tallies == {"rows": 6}
    assert (nested.result(), hidden.result()) == ([2, 4, 6, 8, True], "awaited")
    assert project.app.get_flow(fan.id).counts["succeeded"] == 151


def test_an_exception_group_is_judged_by_what_it_holds(project):
    tasks = project.write("""
        from datetime import timedelta

        @app.task(retry=Retry([0], on=ConnectionError))
        async def grouped(kind: str):
            async def inner():
                later = RetryAfter("busy", timedelta(hours=1))
                raise {"fail": Fail("no"), "lost": ConnectionError("reset"), "later": later}[kind]

            async with asyncio.TaskGroup() as group:
                group.create_task(inner())
    """)
    handles = [tasks.grouped.enqueue(kind) for kind in ("fail", "lost", "later")]
    project.drain()
    assert [(job.state, job.error, len(job.attempts)) for job in (project.app.get(one.id) for one in handles)] == [
        ("dead", "Fail: no", 1),
        ("dead", "ConnectionError: reset", 2),
        ("scheduled", "RetryAfter: busy", 1),
    ]


def test_a_stopped_jobs_multiprocessing_children_and_threads_stop_too(project):
    tasks = project.write("""
        import multiprocessing, threading

        if "pytest" not in sys.modules:
            threading.Thread(target=hold, args=["never"]).start()

        def start():
            process = multiprocessing.get_context("fork").Process(target=hold, args=["never"])
            process.start()
            mark(helper=process.pid)

        @app.task(timeout=0.5, retry=Retry([]))
        def plain():
            start()
            hold("never")

        @app.task(timeout=0.5, retry=Retry([]))
        async def shared():
            start()
            await ahold("never")
    """)
    handles = [tasks.plain.enqueue(), tasks.shared.enqueue()]
    worker = project.worker("--grace", "600")
    for handle in handles:
        project.wait_for(handle, "dead")
    marks = {mark.task: mark for mark in project.marks()}
    pids = [marks["tasks.plain"].pid, *(mark.helper for mark in marks.values())]
    wait_until(lambda: all(map(is_gone, pids)), 8, "what the jobs left to stop")
    assert worker.stop() == 0


def test_a_child_that_hangs_while_starting_keeps_no_job_from_other_workers(project):
    tasks = project.write("""
        @app.lifespan
        def connect():
            if released("hang") and os.environ.get("UNLUCKY"):
                mark("hung")
                hold("never")
            yield

        @app.task
        def plain(): ...

        @app.task
        async def shared(): ...
    """)
    project.worker(env={"UNLUCKY": "1"})
    tasks.plain.enqueue().result(30)
    project.release("hang")
    handle = tasks.shared.enqueue()
    project.wait_for_marks(1, "hung")
    project.worker()
    assert outcomes(project.wait_for(handle, "succeeded")) == ["succeeded"]


def test_an_app_that_changes_folder_shares_its_file_with_the_supervisor(project):
    (project.folder / "inner").mkdir()
    (project.folder / "inner/moved.py").write_text(
        "import os, stoker\nos.chdir(os.path.dirname(os.path.abspath(__file__)))\n"
        "app = stoker.Stoker('sqlite:///own.db')\njob = app.task(lambda: 7, name='seven')\n"
        "if __name__ == '__main__':\n    print(job.enqueue().result(30))\n"
    )
    project.worker(app="inner/moved.py")
    assert subprocess.check_output([sys.executable, project.folder / "inner/moved.py"], env=project.env) == b"7\n"


def test_a_job_that_has_started_does_not_expire(project):
    tasks = project.write("""
        @app.task(retry=Retry([0]))
        def work():
            while time.time() < app.get(current_job().id).created.timestamp() + 3.1:
                time.sleep(0.05)
            assert current_job().attempt == 2
    """)
    project.worker()
    handle = project.app.enqueue(tasks.work.job().options(expires=3))
    assert outcomes(project.wait_for(handle, "succeeded")) == ["failed", "succeeded"]
