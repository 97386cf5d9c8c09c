"""Flows as JSON."""

import json
import random

import pytest

from stoker.model.errors import InvalidInput
from stoker.web.api.wire import Problem
from stoker.web.api.work import read_flow
from tests.http.support import job, problem, stored
from tests.support.waiting import wait_until

pytestmark = pytest.mark.stores("sqlite")


def test_a_flow_runs_dies_and_resumes(project, client):
    body = {"chain": [job("fail"), {"group": [job(a=1), job(a=2)]}, job("total")]}
    posted = client.post("/v1/flows", json=body)
    assert (posted.status_code, posted.json()["state"]) == (202, "running")
    place = posted.headers["location"]
    project.worker("--processes", 1)
    assert client.get(f"{place}?wait=60").json()["state"] == "dead"
    assert [alert["kind"] for alert in wait_until(lambda: client.get("/v1/alerts").json()["alerts"])] == ["dead"]
    project.release()
    assert client.post(f"{place}/retry").json()["changed"] is True
    flow = client.get(f"{place}?wait=60").json()
    assert (flow["state"], [one["result"] for one in flow["jobs"]]) == ("succeeded", [None, 2, 3, 5])


@pytest.mark.stores("sqlite", "postgres", "redis")
def test_a_flow_is_read_in_pages_and_cancelled(app, client):
    posted = client.post("/v1/flows", json={"chain": [job(a=n) for n in range(5)]})
    place, after, seen = posted.headers["location"], "", []
    while after is not None:
        page = client.get(place, params={"limit": 2, "after": after}).json()
        after, seen = page["next"], seen + [one["args"]["a"] for one in page["jobs"]]
    assert sorted(seen) == list(range(5))
    problem(client.post(f"/v1/jobs/{posted.json()['id']}/cancel"), 404)
    assert client.post(f"{place}/cancel").json()["state"] == "cancelled"


def nest(depth):
    return '{"chain": [' * depth + '{"task": "echo"}' + "]}" * depth


def test_errors_name_the_path(app, client):
    for inner, words in [
        ({}, "exactly one"),
        ({"task": "echo", "group": []}, "exactly one"),
        ({"group": [], "on_failure": "stop"}, "on_failure"),
        ({"chain": [], "delay": 1}, "Only a job"),
        ({"chain": [], "args": {}}, "Only a job"),
        ({"chain": [], "on_failure": "skip"}, "skip"),
        ({"gruop": []}, "gruop"),
        ([], "Expected `object`"),
        (job("nope"), "no task"),
        (job(a="x"), "argument 'a'"),
    ]:
        detail = problem(client.post("/v1/flows", json={"chain": [job(a=1), {"group": [inner]}]}), 422)
        assert words in detail and "`$.chain[1].group[0]" in detail
    assert stored(app) == 0


def test_depth_and_size_are_bounded(app, client):
    for depth in 101, 100_000:
        assert "100 deep" in problem(client.post("/v1/flows", content=nest(depth)), 413)
    assert client.post("/v1/flows", content=nest(100)).status_code == 202
    assert client.post("/v1/flows", json={"group": []}).json()["state"] == "succeeded"
    app.max_batch = 10
    for member in job(a=1), {"chain": []}:
        assert "max_batch" in problem(client.post("/v1/flows", json={"group": [member] * 11}), 413)
    assert stored(app) == 1


def test_random_flows_keep_their_shape_and_damaged_ones_are_refused_cleanly(app):
    chance = random.Random(5)

    def grow(depth):
        if depth and (depth > 4 or chance.random() < 0.5):
            return job(a=chance.randrange(100))
        return {chance.choice(["chain", "group"]): [grow(depth + 1) for _ in range(chance.randrange(4))]}

    def shape(work):
        if hasattr(work, "members"):
            return {"chain" if work.ordered else "group": [shape(member) for member in work.members]}
        return {"task": work.task, "args": json.loads(work.payload)}

    scraps = [b"", b"null", b"[]", b"{}", b"1e999", b'"', b"\xff", b"\\u0000", b"-", b'"task":"add",', b'"delay":1,']
    outcomes = []
    for _ in range(3000):
        text = json.dumps(flow := grow(0)).encode()
        assert shape(read_flow(app, text)[0]) == flow
        at = chance.choice([index + 1 for index, byte in enumerate(text) if byte in b'{[ "'])
        try:
            read_flow(app, text[:at] + chance.choice(scraps) + text[at + chance.randrange(3) :])
            outcomes.append(202)
        except (Problem, InvalidInput) as error:
            outcomes.append(getattr(error, "status", 422))
    assert set(outcomes) == {202, 400, 422}
