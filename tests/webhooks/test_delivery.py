"""Webhook jobs through real workers."""

import json
import re
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from standardwebhooks import Webhook

from stoker.model.secrets import visible_args
from stoker.webhooks.crowd import AT_ONCE
from tests.http.support import Server
from tests.support.waiting import wait_until
from tests.webhooks.receiver import OTHER_SECRET, SECRET, Receiver

sqlite = pytest.mark.stores("sqlite")


def relay(project, **settings):
    """Sets the project's STOKER_WEBHOOK_ variables, and returns its app."""
    settings = {"SECRET": SECRET, "ALLOW": "127.0.0.1", **settings}
    project.env |= {f"STOKER_WEBHOOK_{name}": value for name, value in settings.items()}
    return project.write("").app


def outcomes(app):
    return [[attempt.outcome for attempt in job.attempts] for job in app.jobs()]


def wait_for_count(app, state, count):
    wait_until(lambda: app.counts()["webhooks"][state] == count, 90, f"{count} jobs to be {state}")


def test_the_relay_retries_under_one_id_and_keeps_the_history(project, receiver, other):
    app = relay(project, RETRY="0,0")
    answers = iter([(500, b"boom, Bearer hunter22"), (429, b"slow down", {"Retry-After": "1"}), (201, b"thanks")])
    receiver.answer, other.answer = lambda request: next(answers), lambda request: (410, b"moved away")
    handle = app.enqueue(app.webhook(receiver.url, {"n": 1}, headers={"Authorization": "Bearer hunter22"}))
    gone = app.enqueue(app.webhook(f"http://me:hunter22@{other.host}/", None))
    worker = project.start("worker")

    job = project.wait_for(handle, "succeeded")
    assert (job.result["status"], job.result["body"]) == (201, "thanks") and job.result["duration"] > 0
    assert re.search(r"answered 500 in [\d.]+ s: boom, \*\*\*$", job.attempts[0].error)
    assert re.search(r"answered 429 in [\d.]+ s: slow down$", job.attempts[1].error)
    assert receiver.requests[2].time - receiver.requests[1].time > 0.95
    for request in receiver.requests:
        assert Webhook(SECRET).verify(request.body, dict(request.headers)) == {"n": 1}
        assert (request.headers["webhook-id"], request.headers["Authorization"]) == (f"msg_{job.id}", "Bearer hunter22")
    dead = project.wait_for(gone, "dead")
    assert len(dead.attempts) == 1 and "410" in dead.error
    assert worker.stop() == 0
    assert job.args["headers"] == dead.args["headers"] == {"Authorization": "***"}
    assert not re.search("hunter22|Unclosed|never", f"{job} {dead} {worker.log}")


@sqlite
def test_sigkill_of_a_worker_under_load_loses_nothing_that_got_a_202(project, receiver):
    app, accepted, enough = relay(project), [], threading.Event()
    server, worker = Server(project), project.start("worker", "--lease", 2)

    def post(_):
        with server.client() as client:
            while not enough.wait(0.01):
                reply = client.post("/v1/webhooks", json={"url": receiver.url, "payload": 1})
                assert reply.status_code == 202
                accepted.append(reply.json()["id"])

    server.ready()
    worker.wait_for_log(" is ready")
    with ThreadPoolExecutor(3) as pool:
        posting = pool.map(post, range(3))
        try:
            wait_until(lambda: len(receiver.requests) > 30, 60)
            receiver.answer = receiver.held
            wait_until(lambda: receiver.active >= 10, 60)
            worker.kill()
            so_far = len(accepted)
            wait_until(lambda: len(accepted) > so_far + 10, 60)
        finally:
            enough.set()
        list(posting)
    receiver.released.set()
    project.start("worker", "--lease", 2)
    wait_for_count(app, "succeeded", len(accepted))
    assert {request.headers["webhook-id"] for request in receiver.requests} == {f"msg_{id}" for id in accepted}
    assert any("lost" in history for history in outcomes(app))


@sqlite
def test_a_refused_job_is_dead_at_once(project, receiver):
    app = relay(project, ALLOW="")
    handle = app.enqueue(app.webhook(receiver.url, 1))
    project.drain()
    job = app.get(handle.id)
    assert (job.state, len(job.attempts), receiver.connections) == ("dead", 1, 0)
    assert "127.0.0.1 is a loopback address, and STOKER_WEBHOOK_ALLOW" in job.error


@sqlite
def test_https_needs_a_trusted_certificate(project, tmp_path):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    names = "-subj /CN=receiver -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"{command} {names}".split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    app = relay(project, RETRY="none")
    with Receiver(tls=tls) as receiver:
        handle = app.enqueue(app.webhook(receiver.url, 1))
        project.drain()
        assert "certificate verify failed" in app.get(handle.id).error and not receiver.requests
        app.retry(handle.id)
        project.drain(env={"SSL_CERT_FILE": str(tmp_path / "cert.pem")})
    assert handle.result(0)["status"] == 200


@sqlite
def test_jobs_wait_for_a_worker_that_has_their_secret(project, receiver, monkeypatch):
    monkeypatch.setenv("STOKER_WEBHOOK_SECRET_SHOP", OTHER_SECRET)
    app = relay(project)
    handle = app.enqueue(app.webhook(receiver.url, 1, secret="shop"))
    project.drain(env={"STOKER_WEBHOOK_SECRET": ""})
    assert outcomes(app) == [[]]
    project.drain(env={"STOKER_WEBHOOK_SECRET": "", "STOKER_WEBHOOK_SECRET_SHOP": OTHER_SECRET})
    [request] = receiver.requests
    assert Webhook(OTHER_SECRET).verify(request.body, dict(request.headers)) == 1
    assert handle.result(0)["status"] == 200


@sqlite
def test_a_slow_host_leaves_room_for_others(project, receiver, other):
    app = relay(project, TIMEOUT="100")
    receiver.answer = receiver.held
    app.enqueue_many(app.webhook(receiver.url, n) for n in range(300))
    behind = app.enqueue(app.webhook(other.url, 1))
    project.worker()
    project.wait_for(behind, "succeeded")
    wait_until(lambda: receiver.active == AT_ONCE)
    receiver.released.set()
    wait_for_count(app, "succeeded", 301)
    assert (receiver.peak, len(receiver.requests)) == (AT_ONCE, 300)


@sqlite
def test_a_set_limit_holds_across_workers_for_each_host(project, receiver, other):
    app = relay(project, HOST_CONCURRENCY="2", HOST_RATE="20/s", TIMEOUT="100")
    receiver.answer = receiver.held
    for worker in [project.worker(wait=False) for _ in range(2)]:
        worker.wait_for_log(" is ready")
    for n in range(24):
        app.enqueue(app.webhook(receiver.url, n))
    project.wait_for(app.enqueue(app.webhook(other.url, 1)), "succeeded")
    wait_until(lambda: receiver.active == 2)
    wait_for_count(app, "waiting", 22)
    receiver.released.set()
    wait_for_count(app, "succeeded", 25)
    assert receiver.peak == 2
    assert receiver.requests[-1].time - receiver.requests[2].time > 0.7


@sqlite
def test_a_failing_host_is_spared_until_a_probe_gets_through(project, receiver):
    app = relay(project, RETRY="1,1,1,1,1,1")
    receiver.answer = lambda request: (503, b"")
    app.enqueue_many(app.webhook(receiver.url, n) for n in range(150))
    project.worker()
    wait_until(lambda: all(some and some[0] != "running" for some in outcomes(app)), 60)
    first = [some[0] for some in outcomes(app)]
    receiver.answer = lambda request: (200, b"")
    assert first.count("snoozed") > 100 and first.count("failed") >= 10
    assert any("keeps failing" in (job.attempts[0].error or "") for job in app.jobs())
    wait_until(lambda: app.counts()["webhooks"]["succeeded"], 90)
    while app.counts()["webhooks"]["succeeded"] < 150:  # cuts the longer snoozes short
        app.retry_many(state="scheduled")


@sqlite
def test_timeouts_are_retried_and_then_the_job_dies(project, receiver):
    app = relay(project, RETRY="0", TIMEOUT="0.2")
    receiver.answer = receiver.held
    handle = app.enqueue(app.webhook(receiver.url, 1))
    project.drain()
    job = app.get(handle.id)
    assert job.state == "dead" and [attempt.error.endswith("timed out") for attempt in job.attempts] == [True, True]


@pytest.mark.stores("postgres")
def test_the_sql_view_hides_what_the_other_views_hide(project, postgres_server):
    app = relay(project, SECRET="")
    cases = [
        {"url": "https://u:p@ss@a.example:8/x@y", "headers": {"Key": "v", "B": "w"}, "payload": {"headers": {"a": 1}}},
        {"url": "https://token@a.example", "headers": ["Key: v"]},
        {"url": "https://a.example:8/x@y", "headers": {}},
        {"url": 1, "headers": None},
        {},
    ]
    jobs = [(task, args) for task in ("stoker.webhook", "other") for args in cases]
    app.enqueue_many(app.job(task, **args) for task, args in jobs)
    query = f"SELECT table_schema FROM information_schema.views WHERE table_schema LIKE '%{project.backend.namespace}'"
    rows = postgres_server.sql(f"SELECT args::text FROM {postgres_server.sql(query)[0][0]}.jobs ORDER BY id")
    assert [json.loads(args) for (args,) in rows] == [visible_args(task, args) for task, args in jobs]
