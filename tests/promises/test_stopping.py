"""Timeouts and cancels really stop a job."""

import pytest

from stoker import JobCancelled
from tests.support.checks import is_gone, outcomes
from tests.support.waiting import wait_until

STUBBORN = """
OPTIONS = dict(retry=Retry([]), timeout=float(os.environ.get("LIMIT", 600)))

@app.task(**OPTIONS)
def tidy():
    mark(helper=subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
    try:
        hold("never")
    finally:
        mark("cleaned")

@app.task(**OPTIONS)
def native():
    mark(helper=subprocess.Popen(["sleep", "600"]).pid)
    hold_gil(600)

@app.task(**OPTIONS)
def deaf():
    mark(helper=os.getpid())
    while True:
        try:
            hold("never")
        except BaseException:
            pass

@app.task(**OPTIONS)
async def awaits():
    helper = await asyncio.create_subprocess_exec("sleep", "600")
    mark(helper=helper.pid)
    try:
        await helper.wait()
    finally:
        mark("cleaned")

@app.task(run_in="thread", **OPTIONS)
def threaded():
    mark(helper=subprocess.Popen(["sleep", "600"]).pid)
    try:
        hold("never")
    finally:
        mark("cleaned")

@app.task(retry=Retry([]))
async def neighbour():
    mark("neighbour")
    await ahold()

@app.task
def after():
    return "free"
"""


@pytest.mark.parametrize("how", ["timeout", "cancel"])
def test_every_kind_of_job_is_stopped_with_its_subprocesses(project, how):
    tasks = project.write(STUBBORN)
    neighbour = tasks.neighbour.enqueue()
    handles = [task.enqueue() for task in (tasks.tidy, tasks.native, tasks.deaf, tasks.awaits, tasks.threaded)]
    project.worker("--processes", "3", env={"LIMIT": "1.5"} if how == "timeout" else {})
    runs = project.wait_for_marks(5, "run")
    if how == "cancel":
        assert all(handle.cancel() for handle in handles)
        with pytest.raises(JobCancelled):
            handles[0].result(1)
    wait_until(lambda: all(is_gone(run.helper) for run in runs), what="the jobs and their subprocesses to stop")
    expected = ("dead", ["timeout"]) if how == "timeout" else ("cancelled", ["cancelled"])
    for handle in handles:
        assert outcomes(project.wait_for(handle, expected[0])) == expected[1]
    assert sorted(mark.task for mark in project.marks("cleaned")) == ["tasks.awaits", "tasks.threaded", "tasks.tidy"]
    assert tasks.after.enqueue().result(30) == "free"
    project.release()
    assert outcomes(project.wait_for(neighbour, "succeeded")) == ["succeeded"]


@pytest.mark.parametrize("body", ["hold_gil(600)", "await asyncio.to_thread(hold, 'never')"])
@pytest.mark.stores("sqlite", "redis")
def test_jobs_that_shared_the_killed_child_run_again_for_free(project, body):
    tasks = project.write(f"""
        @app.task(retry=Retry([]), timeout=0.5)
        async def stuck():
            {body}

        @app.task(retry=Retry([]))
        async def neighbour():
            mark()
            await ahold()
    """)
    neighbour = tasks.neighbour.enqueue()
    project.worker()
    (first,) = project.wait_for_marks(1)
    assert outcomes(project.wait_for(tasks.stuck.enqueue(), "dead")) == ["timeout"]
    assert is_gone(first.pid)
    project.release()
    assert outcomes(project.wait_for(neighbour, "succeeded")) == ["interrupted", "succeeded"]
    assert [mark.attempt for mark in project.marks()] == [1, 1]


@pytest.mark.stores("sqlite")
def test_a_job_that_swallows_its_timeout_has_not_succeeded(project):
    tasks = project.write("""
        @app.task(retry=Retry([0]), timeout=0.2)
        def partial():
            try:
                hold("never")
            except BaseException:
                return "half of the rows"
    """)
    handle = tasks.partial.enqueue()
    project.drain()
    job = project.app.get(handle.id)
    assert (job.state, outcomes(job), job.error) == ("dead", ["timeout"] * 2, "timed out after 0.2 s")
