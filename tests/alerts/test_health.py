"""`stoker worker --health-port`."""

import signal
import socket
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.alerts.helpers import scrape
from tests.support.programs import free_port
from tests.support.proxy import FaultProxy
from tests.support.waiting import wait_until

PINNED = """
    @app.task
    def pinned():
        mark()
        while not released():
            hold_gil(1)
"""


def probe(port, path, method="GET"):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request(method, path)
        return connection.getresponse().status


@pytest.mark.stores("redis")
def test_probes_through_a_pinned_child_an_outage_and_a_shutdown(project, redis_server):
    tasks, port = project.write(PINNED), free_port()
    with FaultProxy(redis_server.port) as proxy:
        env = {"STOKER_URL": proxy.route(project.backend.url)}
        worker = project.worker("--health-port", port, "--processes", 1, "--lease", 3, env=env)
        tasks.pinned.enqueue()
        project.wait_for_marks()
        with socket.create_connection(("127.0.0.1", port)):  # a caller that says nothing holds nobody up
            wait_until(lambda: probe(port, "/readyz") == 200)
            assert [probe(port, "/healthz"), probe(port, "/healthz?x", "HEAD"), probe(port, "/jobs")] == [200, 200, 404]
        wait_until(lambda: scrape(project.app).get(("stoker_role_running_jobs", "default")) == 1)
        found = scrape(project.app)
        assert found["stoker_role_memory_bytes", "supervisor"] > 1 << 20
        assert sum(key[0] == "stoker_worker_lease_left_seconds" for key in found) == 1

        proxy.black_hole()
        wait_until(lambda: probe(port, "/readyz") == 503)
        assert probe(port, "/healthz") == 200
        proxy.heal()
        proxy.cut()
        wait_until(lambda: probe(port, "/readyz") == 200)

        worker.signal(signal.SIGTERM)
        worker.wait_for_log("finishing 1 jobs")
        assert (probe(port, "/healthz"), probe(port, "/readyz")) == (200, 503)
        project.release()
        assert worker.wait() == 0


@pytest.mark.stores("sqlite")
def test_a_taken_port_stops_the_start(project):
    project.write(PINNED)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = project.run("worker", "tasks", "--health-port", port)
    assert result.returncode == 1
    assert result.stderr == f"error: can't listen on --health-port {port}: address already in use\n"
