"""Busy is not dead, and finished work is not marked failed."""

import signal

import pytest

from tests.support.checks import freeze, is_gone, outcomes
from tests.support.waiting import wait_until


def test_jobs_that_hold_the_gil_or_block_the_loop_for_four_leases_run_once(project):
    tasks = project.write("""
        @app.task
        def native():
            mark()
            hold_gil(6)

        @app.task
        async def blocking():
            mark()
            assert ctypes.PyDLL(None).sleep(6) == 0, "the stack dump cut its wait short"

        @app.task
        async def neighbour():
            mark()
            await ahold()
    """)
    handles = [tasks.neighbour.enqueue()]
    project.worker("--lease", "1.5")
    project.wait_for_marks(1)
    handles += [tasks.native.enqueue(), tasks.blocking.enqueue()]
    project.wait_for_marks(3)
    project.worker("--lease", "1.5")
    project.release()
    assert [outcomes(project.wait_for(handle, "succeeded")) for handle in handles] == [["succeeded"]] * 3
    assert len(project.marks()) == 3


@pytest.mark.stores("sqlite")
def test_new_jobs_go_round_a_blocked_loop_and_its_task_gets_its_own_process(project):
    tasks = project.write("""
        @app.task
        async def blocking(wait: bool):
            mark()
            if wait:
                hold()

        @app.task
        async def quick():
            return os.getpid()
    """)
    stuck = tasks.blocking.enqueue(True)
    worker = project.worker()
    (run,) = project.wait_for_marks(1)
    shared = tasks.quick.enqueue().result(30)
    assert shared != run.pid
    assert "tasks.blocking" in worker.log and "tasks.py, line" in worker.log
    tasks.blocking.enqueue(False).result(30)
    assert project.marks()[1].pid not in (run.pid, shared)
    project.release()
    assert outcomes(project.wait_for(stuck, "succeeded")) == ["succeeded"]


@pytest.mark.stores("sqlite")
def test_jobs_claimed_ahead_go_back_when_one_turns_slow(project):
    tasks = project.write("""
        @app.task
        def work(slow: bool):
            if slow:
                mark()
                hold_gil(600)
    """)
    project.app.enqueue_many(tasks.work.job(number == 2000) for number in range(3000))
    project.worker("--processes", "1")
    project.wait_for_marks(1)
    wait_until(lambda: project.app.counts()["default"]["running"] == 1, what="the unstarted jobs to go back")
    counts = project.app.counts()["default"]
    assert (counts["succeeded"], counts["ready"]) == (2000, 999)
    assert all(job.attempts == [] for job in project.app.jobs(state="ready"))


def test_a_late_success_counts_unless_the_job_was_cancelled_or_ran_again(project):
    tasks = project.write("""
        @app.task
        def work(name: str):
            mark(name=name)
            if current_job().attempt == 1:
                hold(name)
            mark("end", name=name)
            return current_job().attempt
    """)
    names = "finished", "running", "cancelled", "replaced"
    jobs = {name: project.app.enqueue(tasks.work.job(name).options(queue=name)) for name in names}
    frozen = project.worker("--lease", "1.5", "--processes", "4")
    project.wait_for_marks(4, "run")
    project.worker("--lease", "1.5", "--queues", "replaced")
    freeze(project, frozen)
    assert project.wait_for(jobs["replaced"], "succeeded").result == 2
    assert outcomes(project.wait_for(jobs["finished"], "ready")) == ["lost"]
    project.app.cancel(jobs["cancelled"].id)
    for name in "finished", "cancelled", "replaced":
        project.release(name)
    project.wait_for_marks(4, "end")
    frozen.signal(signal.SIGCONT)

    job = project.wait_for(jobs["finished"], "succeeded")
    assert (job.result, outcomes(job), job.error) == (1, ["succeeded"], None)
    wait_until(lambda: outcomes(project.app.get(jobs["replaced"].id)) == ["stale", "succeeded"], what="a stale attempt")
    assert project.app.get(jobs["replaced"].id).result == 2
    assert project.app.get(jobs["cancelled"].id).state == "cancelled"

    project.wait_for(jobs["running"], "scheduled")  # its own worker has claimed it again, and stepped aside
    project.release("running")
    assert project.wait_for(jobs["running"], "succeeded").result == 1
    assert sorted(mark.name for mark in project.marks("run")) == sorted([*names, "replaced"])
    assert not is_gone(frozen.pid)
