"""Chains, groups and fan-out, on real workers."""

import pytest

from stoker import InvalidInput, JobCancelled, JobFailed, chain, group
from tests.support.waiting import wait_until

TASKS = """
@app.task(retry=Retry([]))
async def say(name: str) -> str:
    job = current_job()
    mark(name=name, inputs=await job.ainputs(), flow=job.flow_id)
    job.tally("rows", 10)
    if name.startswith("slow"):
        await ahold(name)
    if name.startswith("bad") and not released():
        raise ValueError(name)
    return name

@app.task
async def split(name: str, parts: list[str]) -> str:
    current_job().then(group(say.job(part) if part != "again" else split.job("inner", ["x", "y"]) for part in parts))
    return name

@app.task
async def count() -> int:
    return len(current_job().inputs)

@app.task
async def leaf(): ...
"""


@pytest.fixture
def tasks(project):
    return project.write(TASKS)


def inputs(project):
    return {mark.name: mark.inputs for mark in project.marks()}


def states(app, handle):
    return [job.state for job in app.get_flow(handle.id).jobs]


def test_stages_run_in_order_and_pass_their_results_on(project, tasks):
    app, say = project.app, tasks.say.job
    nested = app.enqueue(chain(say("a"), group(chain(say("b"), say("c")), group(say("d"), say("e"))), say("f")))
    gap = app.enqueue(chain(group(), say("g"), group(), say("h").options(delay=0.3)))
    grown = app.enqueue(chain(tasks.split.job("s", ["p", "again", "q"]), say("merge")))
    loose = tasks.split.enqueue("alone", ["r"])
    wide = app.enqueue(chain(tasks.leaf.job(), group(tasks.leaf.job() for _ in range(2500)), tasks.count.job()))
    assert states(app, nested) == ["ready"] + ["waiting"] * 5
    assert app.enqueue(group()).result() == []
    workers = [project.worker(wait=False) for _ in range(2)]

    assert (nested.result(60), gap.result(60), grown.result(60), wide.result(60)) == ("f", "h", "merge", 2500)
    wait_until(lambda: app.get_flow(loose.id).state == "succeeded", what="the loose job's flow")
    assert inputs(project) == {
        "a": [],
        "b": ["a"],
        "c": ["b"],
        "d": ["a"],
        "e": ["a"],
        "f": ["c", "d", "e"],
        "g": [],
        "h": [],
        "p": ["s"],
        "q": ["s"],
        "x": ["inner"],
        "y": ["inner"],
        "merge": ["p", "x", "y", "q"],
        "r": ["alone"],
    }
    assert len(project.marks()) == 14
    flow = app.get_flow(nested.id)
    assert (flow.state, flow.tallies, {job.flow_id for job in flow.jobs}) == ("succeeded", {"rows": 60}, {nested.id})
    assert (app.get_flow(grown.id).counts["succeeded"], states(app, loose)) == (7, ["succeeded"] * 2)
    first, second = app.get_flow(gap.id).jobs
    assert (second.attempts[0].start - first.attempts[0].end).total_seconds() > 0.25
    assert [worker.stop() for worker in workers] == [0, 0]


def test_failure_travels_up_and_a_retry_resumes_from_it(project, tasks):
    app, say = project.app, tasks.say.job
    stopping = app.enqueue(chain(say("a"), group(say("b"), chain(say("bad1"), say("c"))), chain(say("d"), say("e"))))
    carrying = app.enqueue(chain(say("bad2"), say("f"), say("bad3"), on_failure="continue"))
    single = app.enqueue(chain(say("bad4"), say("g")))
    project.worker()
    for flow in stopping, carrying, single:
        with pytest.raises(JobFailed, match="ValueError: bad"):
            flow.result(60)
    assert states(app, stopping) == ["succeeded", "succeeded", "dead", "cancelled", "cancelled", "cancelled"]
    assert (states(app, carrying), inputs(project)["f"]) == (["dead", "succeeded", "dead"], [None])
    assert (app.get_flow(carrying.id).state, app.get_flow(stopping.id).tallies) == ("dead", {"rows": 30})

    project.release()
    before = len(project.marks())
    assert app.retry(stopping.id) and app.retry(carrying.id) and app.retry(app.get_flow(single.id).jobs[0].id)
    assert [flow.result(60) for flow in (stopping, carrying, single)] == ["e", "bad3", "g"]
    again = project.marks()[before:]
    assert [[mark.name for mark in again if mark.flow == flow.id] for flow in (stopping, carrying, single)] == [
        ["bad1", "c", "d", "e"],
        ["bad2", "bad3"],
        ["bad4", "g"],
    ]
    assert app.get_flow(stopping.id).tallies == {"rows": 60}
    assert not app.retry(stopping.id)


def test_cancelling_a_flow_or_one_of_its_jobs(project, tasks):
    app, say = project.app, tasks.say.job
    whole = app.enqueue(chain(say("slow1"), say("a"), on_failure="continue"))
    part = app.enqueue(chain(say("slow2"), say("b"), say("c")))
    carrying = app.enqueue(chain(say("slow3"), say("d"), say("e"), on_failure="continue"))
    project.worker()
    project.wait_for_marks(3)
    assert app.cancel(whole.id) and not app.cancel(whole.id)
    assert (app.get_flow(whole.id).state, states(app, whole)) == ("cancelled", ["cancelled"] * 2)
    for flow in part, carrying:
        assert app.cancel(app.get_flow(flow.id).jobs[1].id)
        assert states(app, flow) == ["running", "cancelled", "waiting"]
    with pytest.raises(InvalidInput, match="still running"):
        app.delete(app.get_flow(part.id).jobs[1].id)
    for name in "slow1", "slow2", "slow3":
        project.release(name)
    for flow in part, carrying:
        with pytest.raises(JobCancelled):
            flow.result(60)
    assert states(app, part) == ["succeeded", "cancelled", "cancelled"]
    assert states(app, carrying) == ["succeeded", "cancelled", "succeeded"]
    assert app.retry(whole.id) and whole.result(60) == "a"


def test_many_short_chains_on_racing_workers_run_each_job_once(project, tasks):
    for worker in [project.worker(wait=False) for _ in range(3)]:
        worker.wait_for_log(" is ready")
    flows = [project.app.enqueue(chain(tasks.say.job(f"a{n}"), tasks.say.job(f"b{n}"))) for n in range(150)]
    assert [flow.result(60) for flow in flows] == [f"b{n}" for n in range(150)]
    assert len(project.marks()) == 300
    assert all(inputs(project)[f"b{n}"] == [f"a{n}"] for n in (0, 75, 149))
