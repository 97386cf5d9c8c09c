"""Who may see and do what."""

import time

import pytest
from starlette.testclient import TestClient

from stoker.web.dashboard import actions, create_dashboard, sessions, site
from stoker.web.keys import Keys
from tests.dashboard.support import KEYS, act, open_dashboard, token, words

pytestmark = pytest.mark.stores("sqlite")


def is_logged_in(client, **options):
    return client.get("/workers", follow_redirects=False, **options).status_code == 200


def test_every_page_and_action_needs_a_login(app, tasks):
    job, stranger = tasks.echo.enqueue("private"), open_dashboard(app, None)
    for path in site.VIEWS:
        response = stranger.get(path.format(id=job.id))
        assert response.url.path == "/login" and app.store.label not in response.text
    for name in actions.ACTIONS:
        assert stranger.post(f"/do/{name}", data={"id": job.id}).url.path == "/login"
    assert app.store.label not in stranger.get("/nowhere").text
    assert app.get(job.id).state == "ready"


@pytest.mark.parametrize(
    ("key", "why"), [("wrong", "no such key"), ("", "no such key"), ("ключ", "no such key"), ("enqueue-key", "submit")]
)
def test_a_wrong_key_or_the_enqueue_key_cannot_log_in(app, key, why):
    client = open_dashboard(app, None)
    assert why in words(client.post("/login", data={"key": key}), 403)
    assert not client.cookies
    assert not is_logged_in(client, headers={"Authorization": f"Bearer {key}".encode()})


def test_the_cookie_is_guarded_and_does_not_hold_the_key(app):
    for scheme in "http", "https":
        client = TestClient(create_dashboard(app, KEYS), f"{scheme}://testserver")
        cookie = client.post("/login", data={"key": "all-key"}, follow_redirects=False).headers["set-cookie"]
        assert "HttpOnly" in cookie and "SameSite=lax" in cookie and f"Max-Age={sessions.LIFE}" in cookie
        assert ("Secure" in cookie) == (scheme == "https")
        assert "all-key" not in cookie + client.get("/").text


def test_a_session_works_on_any_server_that_still_has_its_key(app, client):
    other = open_dashboard(app, None, Keys(api=["new-key", "all-key"]))
    other.cookies = client.cookies
    assert "is paused" in words(other.post("/do/pause", data={"csrf": token(client), "queue": "q"}))
    for keys in Keys(api=["new-key"]), Keys(enqueue=["all-key"]):
        rotated = open_dashboard(app, None, keys)
        rotated.cookies = client.cookies
        assert not is_logged_in(rotated)


def test_a_session_expires_and_cannot_be_altered(app, client, monkeypatch):
    cookie = client.cookies["stoker_session"]
    expiry, rest = cookie.split(".", 1)
    stranger = open_dashboard(app, None)
    assert is_logged_in(stranger, headers={"Cookie": f"stoker_session={cookie}"})
    for changed in f"{int(expiry) + 1}.{rest}", cookie[:-1], "", "a.b.c":
        assert not is_logged_in(stranger, headers={"Cookie": f"stoker_session={changed}"})
    monkeypatch.setattr(time, "time", lambda: int(expiry) + 1)
    assert sessions.resume(KEYS, cookie) is None


def test_a_bearer_key_opens_pages_but_actions_still_need_the_token(app, tasks):
    tasks.echo.enqueue("x")
    client = open_dashboard(app, None)
    client.headers["Authorization"] = "Bearer all-key"
    assert client.post("/do/pause", data={"queue": "q"}).status_code == 403
    assert "is paused" in words(client.post("/do/pause", data={"queue": "q", "csrf": token(client, "/")}))


def test_the_read_key_sees_no_buttons_and_cannot_act(app, tasks):
    job, reader = tasks.echo.enqueue("x"), open_dashboard(app, "read-key")
    for path in "/", "/jobs?state=ready", f"/jobs/{job.id}":
        page = reader.get(path).text
        assert "read only" in page and "do/" not in page
    for name in actions.ACTIONS:
        response = act(reader, name, id=job.id, queue="default", verb="cancel", state="ready")
        assert "read key" in words(response, 403)
    assert app.get(job.id).state == "ready" and not app.store.survey().paused


def test_a_form_must_come_from_this_session_and_site(app, client):
    for name in (*(f"do/{name}" for name in actions.ACTIONS), "logout"):
        for csrf in "", "é", token(open_dashboard(app)):
            assert client.post(f"/{name}", data={"csrf": csrf, "queue": "q"}).status_code == 403
        assert client.get(f"/{name}?queue=q&csrf={token(client)}").status_code == 405
    for path in "/do/pause", "/login":
        form = {"csrf": token(client), "queue": "q", "key": "all-key"}
        assert "another site" in words(client.post(path, data=form, headers={"Sec-Fetch-Site": "same-site"}), 403)
    assert not app.store.survey().paused
    assert client.post("/login", data={"key": "k" * 40_000}).status_code == 413


def test_login_returns_to_the_page_asked_for_and_never_to_another_site(app):
    client = open_dashboard(app, None)
    back = client.get("/jobs?task=a b").url.params["back"]
    assert client.post("/login", data={"key": "all-key", "back": back}).url == "http://testserver/jobs?task=a+b"
    for back in "//example.com", "https://example.com", "../..", "\\example.com", "jobs?\r\nA: b":
        response = client.post("/login", data={"key": "all-key", "back": back}, follow_redirects=False)
        assert response.headers["location"] == "./"


def test_every_answer_carries_the_strict_policy(client):
    for path in "/", "/login", "/nowhere", "/static/app.js", "/static/nothing", "/find?q=", "/jobs?state=x":
        headers = client.get(path, follow_redirects=False).headers
        policy = headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert headers["x-content-type-options"] == "nosniff"
        assert headers["cache-control"] == ("no-cache" if path.endswith(".js") else "no-store")
