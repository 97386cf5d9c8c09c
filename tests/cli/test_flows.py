import re

import pytest

from stoker import chain, group
from stoker.engine import flow_tree

sqlite = pytest.mark.stores("sqlite")

TASKS = """
@app.task(name="split")
async def split(pages: int):
    current_job().then(group(page.job(n) for n in range(pages)))

@app.task(name="page")
async def page(n: int):
    if n == 250 and not released():
        raise Fail("torn")
    current_job().tally("rows", 2)

@app.task(name="index")
async def index(): ...
"""


def outline(text):
    return re.sub(r"[0-9a-f]{24}", "ID", text.partition("\n\n")[2]).splitlines()


def test_a_failure_deep_in_a_large_group_is_shown_and_retried(cli, project):
    tasks = project.write(TASKS)
    flow = tasks.app.enqueue(chain(tasks.split.job(300), tasks.index.job()))
    project.drain()
    lines = outline(cli("flows", "show", flow.id, "--limit", 3))
    assert lines[:5] == [
        "├─ stage 1  dead  300 succeeded, 1 dead  rows=598",
        "│  ├─ split  succeeded  ID",
        "│  ├─ page  succeeded  ID  rows=2",
        "│  ├─ page  dead  ID  Fail: torn",
        "│  └─ and 298 more jobs",
    ]
    assert lines[5].startswith("└─ stage 2: index  cancelled  ID")
    assert len(cli.json("flows", "show", flow.id, "--limit", 0)["children"][0]["children"][0]["children"]) == 301
    assert "already ended" in cli.error("flows", "cancel", flow.id)
    cli("flows", "retry", flow.id)
    assert tasks.app.get_flow(flow.id).counts == {"unfinished": 2, "succeeded": 300, "dead": 0, "cancelled": 0}


@sqlite
def test_a_job_that_began_a_flow_is_in_its_tree(cli, project):
    tasks = project.write(TASKS)
    job = tasks.split.enqueue(1)
    project.drain()
    assert outline(cli("flows", "show", job.id)) == ["├─ split  succeeded  ID", "└─ page  succeeded  ID  rows=2"]
    assert re.search(r"succeeded +split +2/2 .* rows=2", cli("flows"))


def test_listing_and_cancelling(cli, app):
    old, empty, new = (
        app.enqueue(work).id for work in (chain(app.job("a"), app.job("b")), group(), group(app.job("c")))
    )
    assert [(one["id"], one["task"]) for one in cli.json("flows")] == [(new, "c"), (empty, None), (old, "a")]
    assert "newest 2" in cli.run("flows", "--limit", 2).stderr
    assert outline(cli("flows", "show", old)) == ["├─ stage 1: a  ready  ID", "└─ stage 2: b  waiting  ID"]
    assert "0 jobs" in cli("flows", "show", empty)
    assert "no dead or cancelled job" in cli.error("flows", "retry", old)
    assert "stoker flows show" in cli.error("jobs", "show", old)
    assert "cancel those flows first" in cli.run("jobs", "delete", "--task", "b").stderr
    cli("flows", "cancel", old)
    assert [one["id"] for one in cli.json("flows", "--state", "cancelled")] == [old]


@sqlite
def test_a_large_flow_is_sampled_and_its_counts_still_add_up(app, monkeypatch):
    job = app.job("a")
    flow = app.enqueue(chain(group(chain(job, job) for _ in range(3000)), group([job] * 3000), app.job("last")))
    read, get = [], app.store.get
    monkeypatch.setattr(app.store, "get", lambda ids, bodies: read.extend(ids) or get(ids, bodies))
    root = flow_tree.tree(app.store, flow.id)

    def check(node):
        assert node.kind == "job" or (node.children and node.size == node.folded + sum(map(check, node.children)))
        return node.size

    assert check(root) == 9001
    assert root.children[0].children[2].children[0].name == "last"
    assert len(read) <= flow_tree.MAX_JOBS + 1000


@sqlite
def test_a_long_chain_names_every_stage_that_it_shows(app):
    flow = app.enqueue(chain(app.job(f"task{n}") for n in range(6000)))
    (line,) = flow_tree.tree(app.store, flow.id).children
    assert [stage.children[0].name for stage in line.children] == [f"task{n}" for n in range(50)]
    assert line.folded == 5950


@sqlite
def test_the_deepest_flow_can_be_shown(cli, app):
    work = app.job("a")
    for _ in range(100):
        work = chain(work, app.job("b"))
    flow = app.enqueue(work)
    assert len(outline(cli("flows", "show", flow.id))) == 200
    assert cli.json("flows", "show", flow.id)["counts"]["unfinished"] == 101
