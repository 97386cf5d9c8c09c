"""Keys, rate limits, routing and mounting."""

import subprocess
import sys

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from stoker.model.errors import InvalidInput
from stoker.web import Keys, create_app
from stoker.web.api.throttle import Throttle
from stoker.web.api.wire import Problem
from tests.http.support import KEYS, bearer, job, local, problem

pytestmark = pytest.mark.stores("sqlite")


def test_every_route_takes_only_the_keys_that_it_should(client):
    submissions = {"/v1/jobs", "/v1/jobs/batch", "/v1/flows", "/v1/webhooks"}
    paths = client.get("/openapi.json").json()["paths"]
    assert {"/metrics", "/v1/jobs/{id}/retry", *submissions} <= paths.keys()
    del client.headers["Authorization"]
    for path, method in [(each, verb) for each in paths for verb in paths[each]]:
        allowed = {"all-1", "all-2"}
        if path in ("/healthz", "/readyz"):
            assert client.get(path).status_code == client.head(path).status_code == 200
            continue
        if method == "get":
            allowed.add("look")
        if path == "/openapi.json" or (method == "post" and path in submissions):
            allowed.add("submit")
        for wrong in {}, bearer("all-"), bearer("all-1,all-2"), {"Authorization": "Bearer"}, {"Authorization": "all-1"}:
            refused = client.request(method, path, headers=wrong)
            assert problem(refused, 401) and refused.headers["www-authenticate"] == "Bearer"
        for key in "all-1", "all-2", "submit", "look":
            status = client.request(method, path, headers=bearer(key)).status_code
            assert status in ((200, 400, 404) if key in allowed else (403,)), (method, path, key)


def test_there_is_no_server_without_a_key(app, monkeypatch):
    for name in KEYS:
        monkeypatch.setenv(name, " , ")
    with pytest.raises(InvalidInput, match="STOKER_API_KEY"):
        create_app(app)
    for bad in "", "ключ":
        with pytest.raises(InvalidInput, match="STOKER_READ_KEY"):
            Keys(read=[bad])
    both = Keys(enqueue="hush", read=["hush"]).find("hush")
    assert both.rights == {"enqueue", "read"} and "hush" not in repr(both)


def test_unknown_routes_and_methods(client):
    problem(client.get("/v1/nope"), 404)
    problem(wrong := client.delete("/v1/jobs"), 405)
    assert wrong.headers["allow"] == "POST, GET"


def test_each_key_has_its_own_rate_limit(app):
    client = local(app, rate_limit="2/h")
    replies = [client.post("/v1/jobs", json=job(a=1)) for _ in range(3)]
    assert [reply.status_code for reply in replies] == [202, 202, 429]
    assert "2/h" in problem(replies[2], 429) and 1700 < int(replies[2].headers["retry-after"]) <= 1800
    assert client.post("/v1/jobs", json=job(a=1), headers=bearer("all-2")).status_code == 202
    assert client.get("/healthz").status_code == 200


def test_an_allowance_comes_back_at_the_rate_and_never_piles_up():
    throttle, key = Throttle("10/s", lambda: now), Keys(api="k").find("k")
    for now, allowed in (0, 10), (0.35, 3), (1000, 10):  # noqa: B007
        for _ in range(allowed):
            throttle.admit(key)
        with pytest.raises(Problem):
            throttle.admit(key)


def check_mounted(client):
    """Nothing here sends a lifespan event, and each request has an event loop of its own."""
    posted = client.post("/queue/v1/jobs", json=job(a=1))
    assert posted.headers["location"] == f"/queue/v1/jobs/{posted.json()['id']}"
    assert client.get(posted.headers["location"]).json()["args"] == {"a": 1}
    assert client.post("/queue/v1/jobs", json=job("echo", value="x" * 100_000)).status_code == 202
    assert client.get("/queue/openapi.json").json()["servers"] == [{"url": "/queue"}]
    assert client.get("/queue/readyz").status_code == 200
    assert "stoker_" in client.get("/queue/metrics").text
    assert "text/html" in client.get("/queue/").headers["content-type"]


def test_it_mounts_in_starlette_and_fastapi(app):
    from fastapi import FastAPI

    gateway, fast = create_app(app, keys=Keys(api="all-1")), FastAPI()
    fast.mount("/queue", gateway)
    for host in fast, Starlette(routes=[Mount("/queue", gateway)]):
        check_mounted(TestClient(host, headers=bearer()))


BESIDE_DJANGO = """
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.http import HttpResponse
from django.urls import path
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient
from stoker.web import create_app
from tasks import app

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="test")
urlpatterns = [path("hello", lambda request: HttpResponse("hello"))]
client = TestClient(Starlette(routes=[Mount("/queue", create_app(app)), Mount("/", get_asgi_application())]))
posted = client.post("/queue/v1/jobs", json={"task": "echo"}, headers={"Authorization": "Bearer submit"})
print(client.get("/hello").text, posted.status_code)
"""


def test_it_mounts_beside_django(project, app):
    words = [sys.executable, "-c", BESIDE_DJANGO]  # Django's settings would outlast the test in this process
    done = subprocess.run(words, cwd=project.folder, env=project.env | KEYS, capture_output=True, text=True)
    assert done.stdout == "hello 202\n", done.stderr
