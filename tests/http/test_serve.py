"""`stoker serve` as a real process, through signals, outages and clients that misbehave."""

import contextlib
import http.client
import json
import re
import signal
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx
import pytest

from tests.http.support import Server, bearer, head, job, keyed, local, problem, stored
from tests.support.proxy import FaultProxy
from tests.support.redis import RedisServer
from tests.support.waiting import wait_until

pytestmark = pytest.mark.stores("sqlite")

BODY = json.dumps(job(a=1)).encode()


def everything(connection):
    """All that the server sends before it closes the connection."""
    data = b""
    with connection, contextlib.suppress(ConnectionResetError):
        while chunk := connection.recv(65536):
            data += chunk
    return data


@pytest.mark.stores("sqlite", "postgres", "redis", "dispatch")
def test_sigkill_under_load_loses_no_accepted_job(project, app):
    server, accepted = Server(project, "tasks").ready(), []

    def post(_):
        with server.client() as client, contextlib.suppress(httpx.TransportError):
            while True:
                if (reply := client.post("/v1/jobs", json=job(a=1))).status_code == 202:
                    accepted.append(reply.json()["id"])

    with ThreadPoolExecutor(8) as pool:
        posting = pool.map(post, range(8))
        try:
            wait_until(lambda: len(accepted) > 150, 60)
        finally:
            server.command.kill()
        list(posting)
    assert len(app.store.get(accepted)) == len(set(accepted)) == len(accepted)


def test_sigterm_finishes_the_requests_in_flight(project, app):
    server, id = Server(project, "tasks").ready(), app.enqueue(app.job("echo")).id
    waiting = server.connect(
        f"GET /v1/jobs/{id}?wait=60 HTTP/1.1\r\nHost: t\r\nAuthorization: Bearer look\r\n\r\n".encode()
    )
    posting = server.connect(head(len(BODY), "Expect: 100-continue\r\n"))
    assert b" 100 " in posting.recv(100)
    with contextlib.closing(sqlite3.connect(project.folder / "jobs.db", timeout=30)) as lock, server.client() as other:
        lock.execute("BEGIN IMMEDIATE")
        storing = server.connect(head(len(BODY)) + BODY)
        for _ in range(2):  # by the second answer, the server has accepted that connection and read from it
            other.get("/healthz")
        server.command.signal(signal.SIGTERM)
        waiting.settimeout(30)
        assert b'"state":"ready"' in everything(waiting)
    assert everything(storing).startswith(b"HTTP/1.1 202")
    posting.sendall(BODY)
    assert everything(posting).startswith(b"HTTP/1.1 202")
    assert server.command.wait() == 0 and stored(app) == 3


def test_requests_that_outlast_the_grace_period_get_503(project, app):
    server = Server(project, "tasks", "--grace", "1s").ready()
    with contextlib.closing(sqlite3.connect(project.folder / "jobs.db", timeout=30)) as lock, server.client() as other:
        lock.execute("BEGIN IMMEDIATE")
        storing, arriving = server.connect(head(len(BODY)) + BODY), server.connect(head(len(BODY)) + BODY[:5])
        for _ in range(2):  # by the second answer, the server has accepted those connections and read from them
            other.get("/healthz")
        server.command.signal(signal.SIGTERM)
        for answer in everything(storing), everything(arriving):
            headers, _, body = answer.partition(b"\r\n\r\n")
            assert headers.startswith(b"HTTP/1.1 503") and b"retry-after: 1" in headers
            assert json.loads(body)["in_doubt"] and "shutting down" in json.loads(body)["detail"]
    assert server.command.wait() == 0 and "Traceback" not in server.command.log


@pytest.mark.stores("postgres", "redis")
def test_a_lost_reply_makes_no_duplicate_and_an_outage_gives_503(project, app):
    with FaultProxy(urlsplit(project.backend.url).port) as proxy:
        app.use(proxy.route(project.backend.url), namespace=app.location.namespace)
        client = local(app)
        assert stored(app) == 0
        proxy.drop_replies(1, containing=b"lost-reply")
        assert client.post("/v1/jobs", json=job("echo", value="lost-reply")).status_code in (202, 503)
        assert stored(app) == 1
    problem(client.post("/v1/jobs", json=job(a=1)), 503)
    problem(client.get("/v1/jobs"), 503)
    problem(client.get("/readyz"), 503)
    assert client.get("/healthz").status_code == 200


def test_it_starts_without_its_store_and_recovers(project, app):
    with RedisServer() as redis:
        redis.stop()
        server = Server(project, "tasks", "--url", redis.url).ready()
        with server.client() as client:
            problem(client.post("/v1/jobs", json=job(a=1), headers=keyed("k")), 503)
            redis.start()
            wait_until(lambda: client.get("/readyz").status_code == 200)
            wait_until(lambda: client.post("/v1/jobs", json=job(a=1), headers=keyed("k")).status_code == 202)


def test_slow_and_endless_requests_are_cut_off(project, app):
    server = Server(project, "tasks", "--read-timeout", "1s", "--max-body", "1M").ready()
    silent, half_head, no_body = server.connect(), server.connect(head(9)[:30]), server.connect(head(9))
    half_body = server.connect(head(len(BODY)) + BODY[:5])
    server.connect(head(9).replace(b"/v1/jobs", b"/login") + b"key").close()
    second_head = server.connect(head(len(BODY)) + BODY)
    assert second_head.recv(1000).startswith(b"HTTP/1.1 202")
    second_head.sendall(b"\r\n")
    with server.connect(head(10**15)) as huge:
        assert huge.recv(1000).startswith(b"HTTP/1.1 413")
    with server.client() as client:
        problem(client.post("/v1/jobs", content=iter([b" " * 65536] * 17)), 413)
    assert b"limit of 65536" in everything(server.connect(b"GET /healthz HTTP/1.1\r\nLong: " + b"x" * 66_000))
    flood = server.connect(b"GET /healthz HTTP/1.1\r\nHost: t\r\n\r\n" * 1000)
    assert everything(flood).count(b"HTTP/1.1 200") < 1000
    pipelined = server.connect(head(1) + b"x" + head(1, "Connection: close\r\n") + b"x")
    assert everything(pipelined).count(b"HTTP/1.1 400") == 2
    assert [everything(one) for one in (silent, half_head, no_body)] == [b""] * 3
    assert everything(half_body).startswith(b"HTTP/1.1 408")
    assert b"HTTP/1.1" not in everything(second_head)
    assert stored(app) == 1 and "Traceback" not in server.command.log


def test_a_post_gets_the_same_answer_however_its_bytes_arrive(project, app):
    server, post = Server(project, "tasks").ready(), head(len(BODY)) + BODY
    chunked = head(0).replace(b"Content-Length: 0", b"Transfer-Encoding: chunked")
    chunked += b"".join(b"1\r\n%c\r\n" % byte for byte in BODY) + b"0\r\n\r\n"
    sent = [
        [post],
        [chunked],
        [post * 3],
        [post[:-4], post[-4:]],
        [post[: -len(BODY)], BODY],
        [chunked[:-20], chunked[-20:]],
    ]
    with server.connect() as connection, connection.makefile("rb") as replies, server.client() as other:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for pieces in sent:
            for piece in pieces:
                connection.sendall(piece)
                other.get("/healthz")  # by its answer, the server has read the piece
            for _ in range(b"".join(pieces).count(b"POST")):
                assert replies.readline() == b"HTTP/1.1 202 Accepted\r\n"
                headers = http.client.parse_headers(replies)
                assert sorted(headers) == ["content-length", "content-type", "date", "location"]
                id = json.loads(replies.read(int(headers["content-length"])))["id"]
                assert headers["location"] == f"/v1/jobs/{id}"
        problem(other.post("/v1/jobs", json=job(a=1), headers=bearer("look")), 403)
    with server.connect(post.replace(b"all-1", b"wrong")) as refused:
        assert refused.recv(1000).startswith(b"HTTP/1.1 401")
    assert stored(app) == 8 and "Traceback" not in server.command.log


def test_large_bodies_share_bounded_room_and_small_ones_still_pass(project, app):
    server, size = Server(project, "tasks", "--max-body", "1M").ready(), 1 << 20
    with server.client() as client:

        def post_large():
            return client.post("/v1/jobs", content=b" " * 100_000)

        holders = []

        def fill():
            holders.append(server.connect(head(size) + b" " * (size - 1)))
            return post_large().status_code == 429

        wait_until(fill)
        assert len(holders) >= 4
        assert client.post("/v1/jobs", json=job(a=1)).status_code == 202
        for holder in holders:
            holder.close()
        wait_until(lambda: post_large().status_code == 400)


def test_with_no_app_and_no_key_it_is_a_relay_that_prints_one(project, app):
    server = Server(project, env={"STOKER_WEBHOOK_SECRET": "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"}).ready()
    key = re.search(r"STOKER_API_KEY=(\S+)", server.command.log)[1]
    assert f" {server.url}/login#key={key}\n" in server.command.log
    hook = {"url": "https://receiver.example/in", "payload": {}}
    with server.client() as client:
        problem(client.post("/v1/webhooks", json=hook), 401)
        assert client.post("/v1/webhooks", json=hook, headers=bearer(key)).status_code == 202
        problem(client.post("/v1/jobs", json=job(a=1), headers=bearer(key)), 422)
    server.command.signal(signal.SIGINT)
    assert server.command.wait() == 0


def test_it_raises_alerts_with_no_worker(project):
    app = project.write('app.queue("default", backlog=0.1)').app
    app.enqueue(app.job("anything"))
    Server(project, "tasks").command.wait_for_log("backlog alert: the queue default has 1 ready job")


def test_a_port_in_use_is_one_line(project, app):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = project.run("serve", "tasks", "--port", taken.getsockname()[1])
    assert done.returncode == 1 and re.fullmatch(r"error: can't listen on .*in use.*\n", done.stderr)
