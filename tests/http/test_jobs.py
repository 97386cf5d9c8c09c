"""Submitting, reading and controlling jobs."""

import contextlib
import json

import pytest

from stoker.model.details import read_spec
from tests.http.support import job, keyed, local, problem, stored

pytestmark = pytest.mark.stores("sqlite")
everywhere = pytest.mark.stores("sqlite", "postgres", "redis", "dispatch")

SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
TRACE = "00-" + "a" * 32 + "-" + "b" * 16 + "-01"


def test_a_posted_job_runs_with_its_arguments_rebuilt(project, client):
    text = '{"when": "2030-01-02T03:04:05Z",\n"amount": 0.10000000000000000001, "job": {"name": "é"}}'
    posted = client.post("/v1/jobs", content=f'{{"task": "typed", "args": {text}}}')
    assert (posted.status_code, posted.json()["state"]) == (202, "ready")
    assert posted.headers["location"] == f"/v1/jobs/{posted.json()['id']}"
    assert client.get(posted.headers["location"], params={"wait": 0.05}).json()["state"] == "ready"
    project.worker("--processes", 1)
    done = client.get(posted.headers["location"], params={"wait": 60}).json()
    assert done["result"] == ["datetime", "0.10000000000000000001", "Job"]
    assert [attempt["outcome"] for attempt in done["attempts"]] == ["succeeded"]
    assert len(client.get("/v1/workers").json()["workers"]) == 1


def test_options_and_aliases(app, client):
    posted = client.post(
        "/v1/jobs", json=job("plus", a=1) | {"queue": "a/ü", "priority": 7, "at": "2999-01-01T00:00:00Z"}
    )
    info = app.get(posted.json()["id"])
    assert (info.task, info.queue, info.priority, info.state, info.due.year) == ("add", "a/ü", 7, "scheduled", 2999)
    assert client.post("/v1/jobs", json={"task": "echo", "delay": 60}).json()["state"] == "scheduled"


REFUSALS = [
    ("", 400, "JSON"),
    ('{"task": "add"', 400, "JSON"),
    ('{"task": 1, oops', 400, "JSON"),
    ('{"task": "echo", "args": {"value": NaN}}', 400, "JSON"),
    ('{"task": "echo", "args": {"value": "\\ud800"}}', 400, "JSON"),
    (b'{"task": "echo", "args": {"value": "\xff"}}', 400, "JSON"),
    ("[]", 422, "object"),
    ("{}", 422, "task"),
    (job("nope"), 422, "no task 'nope'"),
    (job(), 422, "missing the argument 'a'"),
    (job(a="1"), 422, "argument 'a'"),
    (job(a=1, c=2), 422, "no parameter 'c'"),
    ({"task": "add", "args": [1]}, 422, "not a JSON object"),
    ('{"task": "echo", "args": {"value": 1e999}}', 422, "range"),
    ('{"task": "echo", "args": {"value": [1e999' + ",[]" * 200 + "]}}", 422, "range"),
    (job(a=1) | {"dealy": 5}, 422, "dealy"),
    (job(a=1) | {"delay": -1}, 422, "delay"),
    (job(a=1) | {"priority": 101}, 422, "priority"),
    (job(a=1) | {"queue": "a\tb"}, 422, "queue"),
    (job(a=1) | {"at": "2030-01-01T00:00:00"}, 422, "timezone"),
    (job(a=1) | {"at": "2030-01-01T00:00:00Z", "delay": 1}, 422, "not both"),
    (job("echo", value="x" * (1 << 20)), 413, "1,048,576"),
    ('{"task": "echo", "args": {"value": ' + "[" * 101 + "]" * 101 + "}}", 413, "100 deep"),
    ('{"task": "echo", "args": ' + "[" * 500_000, 413, "100 deep"),
    (" " * ((16 << 20) + 1), 413, "16,777,216"),
]


def test_a_bad_request_names_its_fault_and_stores_nothing(app, client):
    for body, status, words in REFUSALS:
        content = json.dumps(body) if isinstance(body, dict) else body
        assert words in problem(client.post("/v1/jobs", content=content), status), content[:80]
    assert stored(app) == 0


def test_a_bug_in_a_hint_is_a_500_that_tells_the_caller_nothing(project, caplog):
    source = """
        import dataclasses
        @dataclasses.dataclass
        class Odd:
            def __post_init__(self):
                raise RuntimeError("private")
        @app.task(name="odd")
        def odd(value: Odd): ...
    """
    assert "private" not in problem(local(project.write(source).app).post("/v1/jobs", json=job("odd", value={})), 500)
    assert "private" in caplog.text


@everywhere
def test_a_batch_is_stored_whole_or_not_at_all(app, client):
    bad = client.post("/v1/jobs/batch", json={"jobs": [job(a=1), job(a="x")]})
    assert "`$.jobs[1]`" in problem(bad, 422)
    full = client.post("/v1/jobs/batch", json={"jobs": [job(a=1) | {"queue": "small"}] * 3})
    assert "small" in problem(full, 429)
    assert stored(app) == 0
    posted = client.post("/v1/jobs/batch", json={"jobs": [job(a=n) for n in range(30)]})
    assert posted.status_code == 202
    assert [app.get(one["id"]).args for one in posted.json()["jobs"]] == [{"a": n} for n in range(30)]


def test_a_batch_has_a_limit(app, client):
    app.max_batch = 3
    assert "max_batch" in problem(client.post("/v1/jobs/batch", json={"jobs": [job(a=1)] * 4}), 413)
    assert client.post("/v1/jobs/batch", json={"jobs": [job(a=1)] * 3}).status_code == 202


def test_listing_pages_through_the_newest_first(client):
    ids = [one["id"] for one in client.post("/v1/jobs/batch", json={"jobs": [job(a=1)] * 3}).json()["jobs"]]
    client.post("/v1/jobs", json=job("echo"))
    first = client.get("/v1/jobs", params={"task": "add", "state": "ready", "limit": 2}).json()
    rest = client.get("/v1/jobs", params={"task": "add", "limit": 2, "before": first["next"]}).json()
    assert [one["id"] for one in first["jobs"] + rest["jobs"]] == ids[::-1] and rest["next"] is None
    for query in "state=done", "limit=0", "limit=x", "before=1", "sate=dead", "limit=1&limit=2", "queue=%00":
        problem(client.get(f"/v1/jobs?{query}"), 422)
    for wait in "-1", "61", "nan", "soon":
        assert "wait" in problem(client.get(f"/v1/jobs/{ids[0]}?wait={wait}"), 422)


def test_cancel_and_retry(client):
    id = client.post("/v1/jobs", json=job(a=1)).json()["id"]
    assert client.post(f"/v1/jobs/{id}/cancel").json() == {"id": id, "state": "cancelled", "changed": True}
    assert client.post(f"/v1/jobs/{id}/cancel").json()["changed"] is False
    assert client.post(f"/v1/jobs/{id}/retry").json() == {"id": id, "state": "ready", "changed": True}
    for missing in "0" * 24, "nope", "%00":
        problem(client.get(f"/v1/jobs/{missing}?wait=60"), 404)
        problem(client.post(f"/v1/jobs/{missing}/retry"), 404)
    problem(client.post(f"/v1/flows/{id}/cancel"), 404)
    assert client.get(f"/v1/jobs/{id}").json()["state"] == "ready"


def test_queues_pause_and_resume(client):
    def queues():
        return {
            one["name"]: (one["paused"], one["counts"]["ready"]) for one in client.get("/v1/queues").json()["queues"]
        }

    client.post("/v1/jobs", json=job(a=1))
    assert client.post("/v1/queues/a%2F%C3%BC/pause").json() == {"name": "a/ü", "paused": True}
    assert queues() == {"a/ü": (True, 0), "default": (False, 1), "small": (False, 0)}
    assert client.post("/v1/queues/a%2F%C3%BC/resume").status_code == 200
    assert "a/ü" not in queues()
    assert "control character" in problem(client.post("/v1/queues/a%0Ab/pause"), 422)


def test_schedules(app, client):
    nightly = {
        "name": "a/night",
        "work": {"chain": [job(a=1), job("total")]},
        "cron": "0 2 * * *",
        "tz": "Europe/Berlin",
    }
    assert client.post("/v1/schedules", json=nightly).json()["runs"] == "chain(add, total)"
    assert client.post("/v1/schedules/a%2Fnight/pause").json()["paused"] is True
    assert client.post("/v1/schedules/a%2Fnight/resume").json()["paused"] is False
    assert app.get_flow(client.post("/v1/schedules/a%2Fnight/run").json()["id"]).state == "running"
    assert client.get("/v1/schedules").json()["schedules"] == [client.get("/v1/schedules/a%2Fnight").json()]
    assert "cron" in problem(client.post("/v1/schedules", json=nightly | {"cron": "daily"}), 422)
    assert "`$.work`" in problem(client.post("/v1/schedules", json=nightly | {"work": job("nope")}), 422)
    assert client.delete("/v1/schedules/a%2Fnight").status_code == 200
    problem(client.delete("/v1/schedules/a%2Fnight"), 404)
    assert app.schedules() == []


def test_webhooks_have_their_own_route_and_hide_their_headers(app, client, monkeypatch):
    hook = {"url": "https://receiver.example/in", "payload": {"n": 1}, "headers": {"X-Token": "hush"}}
    assert "STOKER_WEBHOOK_SECRET" in problem(client.post("/v1/webhooks", json=hook), 422)
    monkeypatch.setenv("STOKER_WEBHOOK_SECRET", SECRET)
    for value in SECRET, SECRET.removeprefix("whsec_"), "0123456789abcdef" * 2:
        detail = problem(client.post("/v1/webhooks", json=hook | {"secret": value}), 422)
        assert "never the value" in detail and value[-16:].lower() not in detail.lower()
    posted = client.post("/v1/webhooks", json=hook, headers=keyed("k"))
    assert posted.status_code == 202
    problem(client.post("/v1/webhooks", json=hook, headers=keyed("k")), 409)
    problem(client.post("/v1/webhooks", json=hook | {"headers": {"X-Token": "other"}}, headers=keyed("k")), 422)
    for view in posted.headers["location"], "/v1/jobs":
        assert "X-Token".lower() in client.get(view).text.lower() and "hush" not in client.get(view).text


@pytest.mark.parametrize("task", ["stoker.webhook", "stoker.on_alert.<lambda>"])
def test_no_route_takes_a_built_in_task(app, client, monkeypatch, task):
    monkeypatch.setenv("STOKER_WEBHOOK_SECRET", SECRET)
    app.webhook("https://receiver.example/in", 1)
    app.on_alert(lambda alert: None)
    assert task in app.tasks and task not in client.get("/openapi.json").text
    direct, nested = job(task), {"chain": [job(a=1), {"group": [job(task)]}]}
    for path, body in [
        ("jobs", direct),
        ("jobs/batch", {"jobs": [job(a=1), direct]}),
        ("flows", direct),
        ("flows", nested),
        ("schedules", {"name": "s", "work": direct, "every": 60}),
        ("schedules", {"name": "s", "work": nested, "every": 60}),
    ]:
        assert "no task" in problem(client.post(f"/v1/{path}", json=body), 422)
    assert "only for alerts" in problem(client.post("/v1/jobs", json=job(a=1) | {"queue": "stoker.alerts"}), 422)
    assert stored(app) == 0 and app.schedules() == []


def test_the_callers_trace_reaches_the_job(app, client):
    def meta(headers):
        id = client.post("/v1/jobs", json=job(a=1), headers=headers).json()["id"]
        return read_spec(app.store.get([id])[0].spec).meta

    callers = {"traceparent": TRACE, "tracestate": "a=b"}
    assert meta(callers) == callers
    assert meta({"traceparent": "junk", "tracestate": "a=b"}) is None

    @contextlib.contextmanager
    def around(items):
        yield ours | {"task": items[0].task}

    app.around_enqueue = around
    ours = {"traceparent": TRACE.replace("b", "c")}
    assert meta({}) == meta(callers) == ours | {"task": "add"}
    ours = {"traceparent": TRACE.replace("a", "d")}
    assert meta(callers) == callers | {"task": "add"}


def test_the_gateway_follows_the_app_to_another_store(app, client, tmp_path):
    client.post("/v1/jobs", json=job(a=1))
    app.use(f"sqlite:///{tmp_path}/other.db")
    client.post("/v1/jobs", json=job(a=2))
    assert [one.args for one in app.jobs()] == [{"a": 2}]
