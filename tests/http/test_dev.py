"""`stoker dev`."""

import contextlib
import re
import signal

import httpx
import psutil
import pytest

from tests.http.support import bearer, job
from tests.support.waiting import wait_until

pytestmark = pytest.mark.stores("sqlite")

SOURCE = """
from stoker import Stoker
app = Stoker()

@app.task(name="version")
async def version():
    return {}
"""


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def test_it_outlives_a_broken_app_reloads_and_leaves_nothing_behind(project):
    file = project.folder / "tasks.py"
    file.write_text(SOURCE.format("oops oops"))
    dev = project.start("dev", "tasks", "--port", 0)
    dev.wait_for_log("the worker exited").wait_for_log("the server exited")
    assert "SyntaxError" in dev.log
    (url, key), seen = re.search(r"(http://\S+)/login#key=(\S+)", dev.log).groups(), []
    for version in 1, 2:
        file.write_text(SOURCE.format(version))
        wait_until(lambda: dev.log.count("the server is ready") == version, 60)  # noqa: B023
        with httpx.Client(base_url=url, headers=bearer(key), timeout=90) as client:
            place = client.post("/v1/jobs", json=job("version")).headers["location"]
            assert client.get(f"{place}?wait=60").json()["result"] == version
        seen += dev.descendants()
    dev.signal(signal.SIGINT)
    assert dev.wait() == 0
    assert len(seen) >= 6 and not any(map(is_running, seen))


def test_killing_it_stops_the_worker_and_the_server(project):
    (project.folder / "tasks.py").write_text(SOURCE.format(1))
    dev = project.start("dev", "tasks", "--port", 0)
    wait_until(lambda: dev.log.count(" is ready") == 2, 60)
    family = dev.descendants()
    dev.kill()
    wait_until(lambda: not any(map(is_running, family)))
    assert len(family) >= 3
