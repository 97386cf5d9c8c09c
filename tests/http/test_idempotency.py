"""The Idempotency-Key header."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.http.support import Server, job, keyed, problem, stored


def test_a_repeat_is_409_then_200_and_another_request_is_422(app, client):
    def post(body, path="/v1/jobs", key='order "7"'):
        return client.post(path, json=body, headers=keyed(key))

    id = post(job(a=1, b=1)).json()["id"]
    assert app.get(id).key == 'order "7"'
    for same in {"args": {"b": 1, "a": 1}, "task": "add"}, job("plus", a=1):
        repeat = post(same, key=r'"order \"7\""')
        problem(repeat, 409)
        assert (repeat.json()["id"], repeat.json()["state"]) == (id, "ready")
    options = {"queue": "x", "priority": 1, "delay": 1, "at": "2999-01-01T00:00:00Z", "expires": 5}
    for other in job(a=2), job("echo"), *(job(a=1) | {name: value} for name, value in options.items()):
        problem(post(other), 422)
    problem(post({"jobs": [job(a=1)]}, "/v1/jobs/batch"), 422)
    problem(post({"group": [job(a=1)]}, "/v1/flows"), 422)
    app.cancel(id)
    ended = post(job(a=1))
    assert (ended.status_code, ended.json()) == (200, {"id": id, "state": "cancelled"})
    assert stored(app) == 1


def test_a_batch_takes_one_key(app, client):
    def post(*numbers):
        return client.post("/v1/jobs/batch", json={"jobs": [job(a=n) for n in numbers]}, headers=keyed("k"))

    first = post(1, 1, 2).json()["jobs"]
    assert len({one["id"] for one in first}) == 3
    problem(repeat := post(1, 1, 2), 409)
    assert repeat.json()["jobs"] == first
    for other in (1, 1), (1, 1, 3), (1, 1, 2, 2):
        problem(post(*other), 422)
    app.cancel_many(task="add")
    assert post(1, 1, 2).status_code == 200 and stored(app) == 3


def test_a_flow_takes_one_key(app, client):
    def post(body):
        return client.post("/v1/flows", json=body, headers=keyed("k"))

    flow = {"chain": [job(a=1), job("total")]}
    id = post(flow).json()["id"]
    problem(post(flow), 409)
    for other in (
        {"group": flow["chain"]},
        flow | {"on_failure": "continue"},
        {"chain": [job(a=1) | {"delay": 1}, job("total")]},
    ):
        problem(post(other), 422)
    app.cancel(id)
    assert post(flow).json() == {"id": id, "state": "cancelled"} and app.get_flow(id).key == "k"


@pytest.mark.stores("sqlite")
def test_keys_are_apart_from_pythons_and_must_be_well_formed(app, client):
    app.enqueue(app.job("add", a=1).options(key="k"))
    assert client.post("/v1/jobs", json=job(a=2), headers=keyed("k")).status_code == 202
    for key in "", '""', '"open', '"a"b', "x" * 256, "a\tb":
        assert "Idempotency-Key" in problem(client.post("/v1/jobs", json=job(a=1), headers=keyed(key)), 400)
    assert stored(app) == 2


def test_of_fifty_simultaneous_posts_to_two_servers_one_is_accepted(project, app):
    servers = [server.ready() for server in (Server(project, "tasks"), Server(project, "tasks"))]
    together = threading.Barrier(50)
    with servers[0].client() as one, servers[1].client() as other, ThreadPoolExecutor(50) as pool:

        def post(index, key):
            together.wait()
            return (one, other)[index % 2].post("/v1/jobs", json=job(a=1), headers=keyed(key))

        for key in "cold", "warm":
            replies = list(pool.map(post, range(50), [key] * 50))
            assert sorted(reply.status_code for reply in replies) == [202] + [409] * 49
            assert len({reply.json()["id"] for reply in replies}) == 1
    assert stored(app) == 2


@pytest.mark.stores("sqlite", "postgres", "redis")
def test_a_repeat_is_recognised_though_its_queue_has_filled(client):
    body = job(a=1) | {"queue": "small"}
    assert [client.post("/v1/jobs", json=body, headers=keyed(key)).status_code for key in "abca"] == [
        202,
        202,
        429,
        409,
    ]


@pytest.mark.stores("sqlite")
def test_the_dashboard_finds_work_by_its_key(client):
    id = client.post("/v1/jobs", json=job(a=1), headers=keyed("one")).json()["id"]
    assert client.get("/find?q=one").url.path == f"/jobs/{id}"
    batch = client.post("/v1/jobs/batch", json={"jobs": [job(a=1), job(a=2)]}, headers=keyed("two")).json()["jobs"]
    assert [one["id"] in client.get("/find?q=two").text for one in batch] == [True, True]
