"""Alerts reach the log, callbacks and the webhook once, and get through when workers are in trouble."""

import asyncio
import base64
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from standardwebhooks import Webhook

from stoker import InvalidInput, Stoker
from stoker.engine import notices
from stoker.engine.alerts import Watcher, keep_watch
from stoker.model.alerts import ALERT_QUEUE
from stoker.policy import alerts as rules
from tests.alerts.helpers import add_dead, add_old, kinds, later, look
from tests.support.programs import free_port
from tests.support.proxy import FaultProxy
from tests.support.redis import RedisServer
from tests.support.waiting import wait_until

sqlite = pytest.mark.stores("sqlite")


def sent(caplog, kind=""):
    return sum(f"{kind} alert: " in message for message in caplog.messages)


def test_racing_watchers_send_one_alert_for_many_dead_jobs(app, caplog):
    app.on_alert(print)
    add_dead(app, 200)
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(look, [app] * 12))
    look(app)
    assert sent(caplog) == app.counts()[ALERT_QUEUE]["ready"] == 1
    assert [(alert.kind, alert.count) for alert in asyncio.run(app.aalerts())] == [("dead", 200)]


@sqlite
def test_only_one_of_a_fleet_looks_in_each_period(app, monkeypatch):
    surveys, survey = [], app.store.survey
    monkeypatch.setattr(app.store, "survey", lambda: surveys.append(1) or survey())
    for _ in range(20):
        Watcher(app.catalog).step()
    assert len(surveys) == 1


@sqlite
def test_an_alert_that_flaps_is_muted_until_it_has_been_calm(app, caplog, monkeypatch):
    def flap():
        [id] = add_dead(app)
        look(app)
        assert kinds(app) == ["dead"]
        app.delete(id)
        look(app)

    for _ in range(6):
        flap()
    assert sent(caplog) == rules.MAX_REPEATS
    later(app, monkeypatch, rules.CALM_AFTER)
    look(app)
    assert app.store.scan("alert:") == []
    flap()
    assert sent(caplog) == rules.MAX_REPEATS + 1


@sqlite
def test_an_old_dead_job_does_not_hide_a_new_one(app, caplog, monkeypatch):
    for _ in range(2):
        add_dead(app)
        look(app)
    later(app, monkeypatch, rules.FRESH_DEATH_AFTER)
    look(app)
    assert sent(caplog) == 1
    [newest] = add_dead(app)
    look(app)
    assert sent(caplog) == 2 and newest in caplog.messages[-1]


@sqlite
def test_a_job_that_came_back_is_a_backlog_only_if_it_stays(app, caplog, monkeypatch):
    [woken] = add_old(app, 400, hold="limit:a")
    look(app)
    app.cancel(woken)
    add_old(app, 400, hold="limit:a")
    for expected in 0, 1:
        later(app, monkeypatch, rules.CONFIRM_AFTER)
        look(app)
        assert sent(caplog, "backlog") == expected


@sqlite
def test_callbacks_get_past_queues_roles_pauses_pinned_children_and_each_other(project):
    tasks = project.write("""
        app.role("media", queues=["pdf", "ocr"], processes=1)

        @app.task(queue="pdf")
        def pinned():
            mark("pinned")
            while not released():
                hold_gil(1)

        @app.on_alert
        def broken(alert):
            mark("broken")
            raise Fail("the pager is down")

        @app.on_alert
        async def page(alert: Alert):
            await asyncio.sleep(0)
            mark("paged", kind=alert.kind, year=alert.since.year)
    """)
    app, worker = project.app, project.worker("--role", "media", "--queues", "pdf")
    tasks.pinned.enqueue()
    project.wait_for_marks(1, "pinned")
    app.pause("default")
    add_dead(app)
    look(app)
    assert project.wait_for_marks(1, "paged")[0].kind == "dead"
    worker.wait_for_log("dead alert: stoker.on_alert.broken")
    wait_until(lambda: app.counts()[ALERT_QUEUE]["succeeded"])
    assert sum(app.counts()[ALERT_QUEUE].values()) == 2


@sqlite
def test_until_empty_sends_the_alerts_of_its_last_job(project, receiver):
    tasks = project.write("""
        @app.task
        def doomed():
            raise Fail("<!channel>")

        app.on_alert(lambda alert: mark(alert.kind))
    """)
    job = tasks.doomed.enqueue()
    project.drain(env={"STOKER_ALERT_URL": receiver.url})
    assert [mark.event for mark in project.marks()] == ["dead"]
    [post] = receiver.posts
    assert post.json["job_id"] == job.id and "webhook-signature" not in post.headers
    assert "<!channel>" in post.json["message"] and "&lt;!channel&gt;" in post.json["text"]


def test_a_server_alone_posts_a_signed_alert(app, receiver, monkeypatch):
    secret = "whsec_" + base64.b64encode(bytes(range(32))).decode()
    monkeypatch.setenv("STOKER_WEBHOOK_SECRET", secret)
    monkeypatch.setenv("STOKER_ALERT_URL", receiver.url.replace("//", "//ops:p%40ss@") + "/hook?team=7")
    [id] = add_old(app, 40)
    stop = threading.Event()
    with ThreadPoolExecutor() as threads:
        servers = [threads.submit(keep_watch, app.catalog, stop) for _ in range(3)]
        try:
            wait_until(lambda: receiver.posts and not app.store.scan("notice:"))
        finally:
            stop.set()
    assert [server.result() for server in servers] == [None] * 3
    [post] = receiver.posts
    body = Webhook(secret).verify(post.body, dict(post.headers))
    assert (post.path, body["kind"], body["job_id"]) == ("/hook?team=7", "unserved", id)
    assert base64.b64decode(post.headers["authorization"].split()[1]) == b"ops:p@ss"


@sqlite
def test_serve_tells_of_the_last_worker_dying(project, receiver):
    project.write("")
    project.worker("--lease", "1").kill()
    project.start("serve", "--port", free_port(), env={"STOKER_ALERT_URL": receiver.url})
    assert wait_until(lambda: receiver.posts, 60)[0].json["kind"] == "worker_lost"


@pytest.mark.stores("redis")
def test_leases_that_lapse_in_an_outage_raise_nothing(project, redis_server, caplog):
    app = project.write("").app
    with FaultProxy(redis_server.port) as proxy:
        worker = project.worker("--lease", "1", env={"STOKER_URL": proxy.route(project.backend.url)})
        proxy.black_hole()
        wait_until(lambda: kinds(app) == ["worker_lost"])
        look(app)  # as a server does that reaches the store first
        proxy.heal()
        proxy.cut()
        wait_until(lambda: not kinds(app))
        assert worker.stop() == 0
    look(app)
    assert sent(caplog) == 0 and "alert:" not in worker.log


@sqlite
def test_a_refused_post_is_repeated_a_few_times_and_keeps_the_url_secret(app, receiver, monkeypatch, caplog):
    monkeypatch.setenv("STOKER_ALERT_URL", receiver.url + "/s3cret")
    monkeypatch.setattr(notices, "DELAYS", (0, 0))
    receiver.statuses += [500, 302, 503]
    add_dead(app)
    poster = look(app).poster
    wait_until(lambda: not poster.post_next() and not app.store.scan("notice:"))
    assert len(receiver.posts) == 3 and len({post.headers["webhook-id"] for post in receiver.posts}) == 1
    assert "it answered 503); giving up" in caplog.text and "s3cret" not in caplog.text


@sqlite
def test_notices_that_nobody_posts_are_dropped(app, monkeypatch):
    add_dead(app)
    look(app)
    assert len(app.store.scan("notice:")) == 1
    later(app, monkeypatch, notices.UNCLAIMED_LIFE)
    look(app)
    assert app.store.scan("notice:") == []


@pytest.mark.stores("redis")
def test_a_lost_reply_neither_repeats_nor_loses_an_alert(backend, redis_server, caplog):
    with FaultProxy(redis_server.port) as proxy:
        app = Stoker(proxy.route(backend.url), namespace=backend.namespace)
        app.on_alert(print)
        add_dead(app)
        proxy.drop_replies(containing=b"notice:")
        look(app)
        look(app)
        assert sent(caplog) == app.counts()[ALERT_QUEUE]["ready"] == 1
        app.close()


def test_a_full_redis_does_not_silence_the_log(caplog):
    with RedisServer() as server, server.client() as client:
        app = Stoker(server.url)
        app.on_alert(print)
        add_dead(app)
        client.config_set("maxmemory", 1)
        look(app)
        assert sent(caplog) == 1 and "@app.on_alert will miss" in caplog.text
        app.close()


@pytest.mark.parametrize("url", ["localhost/s3cret", "ftp://localhost/s3cret", "http://localhost:x/s3cret", "http://"])
def test_a_bad_alert_url_is_refused_without_being_shown(url, monkeypatch):
    monkeypatch.setenv("STOKER_ALERT_URL", url)
    with pytest.raises(InvalidInput, match="STOKER_ALERT_URL must be") as refusal:
        notices.alert_url()
    assert "s3cret" not in str(refusal.value)


def test_a_secret_that_cannot_sign_is_refused_at_the_start(monkeypatch):
    monkeypatch.setenv("STOKER_ALERT_URL", "http://127.0.0.1/hook")
    monkeypatch.setenv("STOKER_WEBHOOK_SECRET", "whsec_c2hvcnQ=")
    with pytest.raises(InvalidInput, match="STOKER_WEBHOOK_SECRET"):
        notices.alert_url()


@pytest.mark.parametrize("callback", [lambda: None, lambda a, b: None, "page"])
def test_a_callback_must_take_one_argument(callback):
    with pytest.raises(InvalidInput, match="one argument"):
        Stoker().on_alert(callback)
