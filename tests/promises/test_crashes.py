"""A crash costs seconds, and nothing loops for ever."""

import os
import signal

import pytest

from tests.support.checks import freeze, is_gone, outcomes
from tests.support.waiting import wait_until

HELD = """
@app.task(retry=Retry([]))
def work():
    helper = subprocess.Popen(["sleep", "600"])
    mark(helper=helper.pid)
    if current_job().attempt == 1:
        hold_gil(600)
    helper.kill()
    return "done"
"""


def test_a_killed_child_or_worker_loses_no_job_and_leaves_no_process(project):
    tasks = project.write(HELD)
    first = tasks.work.enqueue()
    worker = project.worker("--lease", "2")
    (run,) = project.wait_for_marks(1)
    os.kill(run.pid, signal.SIGKILL)
    job = project.wait_for(first, "succeeded")
    assert outcomes(job) == ["crashed", "succeeded"]
    assert "SIGKILL" in job.attempts[0].error
    assert (job.result, job.error) == ("done", None)
    assert is_gone(run.helper)

    second = tasks.work.enqueue()
    run = project.wait_for_marks(3)[2]
    family = [process.pid for process in worker.descendants()]
    assert {run.pid, run.helper} <= set(family)
    worker.kill()
    wait_until(lambda: all(map(is_gone, family)), what="the children to die with their supervisor")
    project.worker("--lease", "2")
    assert outcomes(project.wait_for(second, "succeeded")) == ["lost", "succeeded"]
    assert len(project.app.workers()) == 1


def test_a_worker_that_goes_quiet_is_reaped_only_after_its_lease(project):
    tasks = project.write(HELD)
    handle = tasks.work.enqueue()
    frozen = project.worker("--lease", "3")
    (run,) = project.wait_for_marks(1)
    project.worker("--lease", "3")
    freeze(project, frozen)
    renewed = next(worker.renewed for worker in project.app.workers() if worker.pid == frozen.pid)
    job = project.wait_for(handle, "succeeded")
    assert job.attempts[0].end.timestamp() - renewed > 3

    frozen.signal(signal.SIGCONT)
    wait_until(lambda: is_gone(run.pid), what="the stale attempt to be stopped")
    wait_until(lambda: outcomes(project.app.get(handle.id)) == ["stale", "succeeded"], what="the history to show it")
    assert project.app.get(handle.id).result == "done"


def test_a_poison_job_dies_after_five_crashes_and_its_neighbours_are_not_charged(project):
    tasks = project.write("""
        @app.task(retry=Retry([]))
        def plain(poison: bool):
            mark()
            if poison:
                os.kill(os.getpid(), signal.SIGKILL)

        @app.task(retry=Retry([]))
        async def shared(poison: bool):
            mark()
            await asyncio.sleep(0.001 if poison else 0.01)
            if poison:
                os._exit(7)
    """)
    plain = project.app.enqueue_many(tasks.plain.job(number == 50) for number in range(101))
    shared = project.app.enqueue_many(tasks.shared.job(number == 20) for number in range(21))
    project.drain("--processes", "1")
    jobs = {job.id: job for job in project.app.jobs()}

    poison = jobs.pop(plain[50].id)
    assert (poison.state, outcomes(poison)) == ("dead", ["crashed"] * 5)
    poison = jobs.pop(shared[20].id)
    assert (poison.state, outcomes(poison)[-5:]) == ("dead", ["crashed"] * 5)
    assert "status 7" in poison.error
    assert {job.state for job in jobs.values()} == {"succeeded"}
    assert {outcome for job in jobs.values() for outcome in outcomes(job)} <= {"interrupted", "succeeded"}
    assert {mark.attempt for mark in project.marks() if mark.id in jobs} == {1}
    ran = [mark.id for mark in project.marks() if mark.id in jobs and mark.task == "tasks.plain"]
    assert ran == [handle.id for handle in plain if handle.id in jobs]


@pytest.mark.stores("sqlite")
def test_a_child_over_its_memory_is_replaced_and_only_a_hog_is_blamed(project):
    tasks = project.write("""
        @app.task
        def hog():
            kept = bytearray(b"x") * (400 << 20)
            hold()

        @app.task
        def small():
            return os.getpid()
    """)
    hog = tasks.hog.enqueue()
    project.worker("--max-memory", "150MB", "--processes", "1")
    job = project.wait_for(hog, "dead")
    assert outcomes(job) == ["crashed"] * 5
    assert "--max-memory" in job.error
    assert outcomes(project.wait_for(tasks.small.enqueue(), "succeeded")) == ["succeeded"]


@pytest.mark.stores("sqlite")
def test_children_that_fail_to_start_back_off_and_cost_no_attempt(project):
    tasks = project.write("""
        if released("broken") and not released("mended"):
            (HERE / f"boot-{time.time()}").touch()
            raise RuntimeError("bad deploy")

        @app.task(retry=Retry([]))
        def work():
            mark()
    """)
    worker = project.worker("--processes", "1")
    project.wait_for(tasks.work.enqueue(), "succeeded")
    project.release("broken")
    os.kill(project.marks()[0].pid, signal.SIGKILL)
    worker.wait_for_log("killed by SIGKILL")
    handle = tasks.work.enqueue()
    wait_until(lambda: len(list(project.folder.glob("boot-*"))) >= 4, what="four failed starts")
    boots = sorted(float(path.name[5:]) for path in project.folder.glob("boot-*"))
    assert boots[3] - boots[2] > 0.7
    project.release("mended")
    assert outcomes(project.wait_for(handle, "succeeded")) == ["succeeded"]
    assert worker.log.count("RuntimeError: bad deploy") == 1


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("source", ["1 / 0", "@app.lifespan\ndef opens():\n    yield 1 / 0"])
def test_an_app_that_fails_to_load_gives_its_traceback_once(project, source):
    (project.folder / "broken.py").write_text(f"import stoker\napp = stoker.Stoker()\n{source}\n")
    done = project.run("worker", "broken:app", "--processes", "4")
    assert done.returncode != 0
    assert done.stderr.count("Traceback") == 1
    assert "broken.py" in done.stderr and "ZeroDivisionError" in done.stderr
