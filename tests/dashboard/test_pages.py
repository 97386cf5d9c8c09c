"""What the pages say and do, over plain HTTP."""

import asyncio
import re
import threading
from itertools import pairwise

import httpx
import pytest

from stoker import Stoker, chain, group
from stoker.model.info import WorkerInfo
from stoker.web.dashboard import create_dashboard, formats, sweeps
from stoker.web.dashboard.causes import cause_of
from stoker.web.dashboard.pages.workers import sawtooth
from tests.dashboard.support import KEYS, SECTIONS, act, bury, follow, open_dashboard, words
from tests.support.proxy import FaultProxy
from tests.support.waiting import wait_until

on_sqlite = pytest.mark.stores("sqlite")


def ids_in(response):
    return re.findall(r'id="job-(\w+)"', response.text)


def boxes(response):
    return re.findall(r'class="node ([a-z ]+)"', response.text)


def test_every_page_shows_the_work_of_a_real_worker(project, app, tasks, client):
    empty = ["No open alerts", "No jobs yet", "No dead letters", "No flows yet", "No schedules yet", "No workers are"]
    for section, text in zip(SECTIONS, empty, strict=True):
        assert text in words(client.get(f"/{section}"))

    done = app.enqueue(tasks.echo.job("hello").options(key="order 7", queue="mail"))
    dead, slow = tasks.broken.enqueue("no such user"), tasks.slow.enqueue()
    flow = app.enqueue(chain(tasks.split.job(12, bad=[11]), tasks.echo.job("last")).options(key="book"))
    app.add_schedule("nightly", tasks.echo.job("tick"), cron="0 2 * * *", tz="Europe/Berlin")
    project.worker("--processes", 2)
    assert "was enqueued" in words(act(client, "run-schedule", name="nightly"))

    def shows(path, *texts):
        wait_until(lambda: all(text in words(client.get(path)) for text in texts), 60, f"{texts} at {path}")

    shows(f"/jobs/{done.id}", '"text": "hello"', 'Result "hello"', "rows 1,200", "order 7", "Attempt 1 succeeded")
    shows(f"/jobs/{dead.id}", "Attempt 2 failed", "raise ValueError(text)", "about to fail: no such user", "Dead")
    shows(f"/jobs/{slow.id}", "1 of 4 · halfway", 'page-9 9 page-10 "halfway"', "halfway 7", "first line")
    shows(f"/flows/{flow.id}", "14 jobs 12 succeeded 1 dead 1 cancelled", "11 jobs", "ValueError: a bad page")
    assert boxes(client.get(f"/flows/{flow.id}")) == ["succeeded", "dead", "folded succeeded", "cancelled"]
    assert len(boxes(client.get(f"/flows/{flow.id}?unfold=1"))) == 14
    shows("/flows", f"tasks.split {flow.id} · book dead")
    shows("/dead", "tasks.broken 2 dead", "1 job ValueError: no such user", "1 job ValueError: a bad page")
    shows("/schedules", "nightly stored", "0 2 * * * Europe/Berlin", "succeeded")
    shows("/workers", "1 live", "tasks.slow", "1 of 4", "MiB", "Lease time left", "of 10 s")
    shows("/", "tasks.broken has 2 dead jobs", "14 succeeded in 5 min", "4 failed in 5 min", "mail")
    assert "14 succeeded in 1 h" in words(client.get("/?span=1h"))
    assert ids_in(client.get("/jobs?state=running")) == [slow.id]
    assert ids_in(client.get("/jobs?queue=mail&task=tasks.echo")) == [done.id]
    for text, path in (
        ("order 7", f"/jobs/{done.id}"),
        (f" {dead.id.upper()} ", f"/jobs/{dead.id}"),
        ("book", f"/flows/{flow.id}"),
        (flow.id, f"/flows/{flow.id}"),
    ):
        assert client.get("/find", params={"q": text}).url.path == path

    project.release("mended")
    assert "Retried" in words(act(client, "retry", id=flow.id))
    shows(f"/flows/{flow.id}", "14 jobs 14 succeeded")
    assert "Cancelled" in words(act(client, "cancel", id=slow.id))
    assert "Nothing changed" in words(act(client, "cancel", id=slow.id))
    assert "was deleted" in words(act(client, "delete", id=dead.id))
    assert f"there is no job {dead.id}" in words(client.get(f"/jobs/{dead.id}"), 404)


def test_a_bulk_action_covers_its_whole_group_and_nothing_else(app, client):
    old = bury(app.store, "mail", [f"OSError: HTTP 500 for order {n}" for n in range(700)])
    bury(app.store, "mail", [f"OSError: HTTP 404 for order {n}" for n in range(400)])
    bury(app.store, "other", ["OSError: HTTP 500 for order 1"])
    page = words(client.get("/dead"))
    assert "60% OSError: HTTP 500 for order # 599 of" in page and "40% OSError: HTTP 404 for order # 400 of" in page
    assert "among the newest 999 of 1,100 jobs" in page

    group = {"state": "dead", "task": "mail", "cause": "OSError: HTTP 500 for order #"}
    assert ids_in(client.get("/jobs", params=group)) == old[:-51:-1]
    act(client, "sweep", verb="retry", **group)
    wait_until(lambda: "Retried 700 dead jobs of mail." in words(client.get("/dead")))
    assert {job.state for job in app.store.get(old)} == {"ready"}
    act(client, "sweep", verb="delete", state="dead", task="mail")
    wait_until(lambda: "Deleted 400 dead jobs of mail." in words(client.get("/dead")))
    assert app.store.counts() == {("default\tmail", "ready"): 700, ("default\tother", "dead"): 1}


@on_sqlite
def test_a_bulk_action_shows_on_every_server_and_can_be_stopped(app, client, monkeypatch):
    bury(app.store, "mail", ["Oops"] * 600)
    allowed, delete = threading.Event(), sweeps.VERBS["delete"]
    monkeypatch.setitem(sweeps.VERBS, "delete", lambda *given: allowed.wait(60) and delete(*given))
    act(client, "sweep", verb="delete", state="dead")
    other = open_dashboard(app)
    page = other.get("/dead")
    assert "Deleting dead jobs" in words(page)
    monkeypatch.setattr(sweeps, "SILENT_AFTER", -60)
    assert "its server has stopped. Ask again" in words(other.get("/dead"))
    act(other, "end-sweep", id=re.search(r'id="sweep-(\w+)"', page.text)[1])
    allowed.set()
    wait_until(lambda: all(thread.name != "stoker-sweep" for thread in threading.enumerate()))
    assert app.counts()["default"]["dead"] == 100 and not app.store.scan("sweep:")


@on_sqlite
@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("S3Error: no key 7f3a-99 in /data/p12.pdf\nmore", "S3Error: no key # in /data/#.pdf"),
        ("KeyError: 'name'", "KeyError: 'name'"),
        ("HTTP 503 after 31 s", "HTTP 503 after # s"),
        ("killed by signal 9", "killed by signal 9"),
        ("", "No error was recorded"),
    ],
)
def test_errors_that_differ_only_in_numbers_have_one_cause(store, error, cause):
    assert cause_of(store.get(bury(store, "mail", [error]))[0]) == cause


@on_sqlite
def test_paging_reaches_everything_once(app, tasks, client):
    jobs = [handle.id for handle in app.enqueue_many(tasks.echo.job(n) for n in range(101))]
    flows = [app.enqueue(group(tasks.slow.job() for _ in range(60 if n else 1))).id for n in (1, *[0] * 26)]
    for n in range(51):
        app.add_schedule(f"s{n:02}", tasks.echo.job(n), every=3600)
    for n in range(11):
        bury(app.store, f"t{n:02}", ["Oops"])

    def gather(path, label, kind):
        found, page = [], client.get(path)
        while page:
            found += re.findall(rf'id="{kind}-(\w+)"', page.text)
            page = follow(client, page, label)
        return found

    assert gather("/jobs?task=tasks.echo", "Older", "job") == jobs[::-1]
    assert gather("/flows", "Older", "flow") == flows[::-1]
    assert gather(f"/flows/{flows[0]}", "More jobs", "job") == [job.id for job in app.get_flow(flows[0]).jobs]
    assert gather("/schedules", "Next", "schedule") == [f"s{n:02}" for n in range(51)]
    assert gather("/dead", "Next", "task") == [f"t{n:02}" for n in range(11)]


@on_sqlite
def test_a_flow_of_any_shape_is_drawn_with_every_job_counted_once(app, tasks, client):
    job = deep = tasks.echo.job(0)
    for _ in range(45):
        deep = chain(group(deep, job), job)
    for work, size in (
        (group([]), 0),
        (deep, 91),
        (chain(*[job] * 300), 300),
        (group(chain(job, group([job] * 8)) for _ in range(60)), 540),
    ):
        flow = app.enqueue(work)
        for query in "", "?unfold=1":
            page = client.get(f"/flows/{flow.id}{query}")
            folded = re.findall(r'class="toned">([\d,]+) job', page.text)
            assert page.status_code == 200 and len(boxes(page)) < 300
            assert len(boxes(page)) - len(folded) + sum(map(int, folded)) == size


@on_sqlite
def test_a_job_is_drawn_before_what_it_added_even_among_many_failures(project, app, tasks, client):
    flow = app.enqueue(chain(tasks.split.job(30, bad=list(range(20))), tasks.echo.job("last")))
    project.drain("--processes", 1)
    page = client.get(f"/flows/{flow.id}")
    assert boxes(page) == ["succeeded", "dead", "dead", "dead", "folded dead", "cancelled"]
    assert "27 jobs 10 succeeded 17 dead" in words(page)


@on_sqlite
def test_queues_and_schedules_can_be_paused_and_resumed(app, tasks, client):
    app.add_schedule("a/b é", tasks.echo.job(1), every=90)
    assert "a/b é paused" in words(act(client, "pause", queue="a/b é"))
    assert app.store.survey().paused == ["a/b é"]
    assert "a/b é" not in words(act(client, "resume", queue="a/b é"))
    assert "never paused" in words(act(client, "pause-schedule", name="a/b é", back="schedules"))
    assert "UTC Run now Pause" in words(act(client, "resume-schedule", name="a/b é", back="schedules"))
    assert "No schedules yet" in words(act(client, "remove-schedule", name="a/b é", back="schedules"))


@on_sqlite
def test_a_key_that_several_tasks_use_lists_them_all(app, tasks, client):
    jobs = [app.enqueue(task.job("x").options(key="k")).id for task in (tasks.echo, tasks.broken)]
    assert ids_in(client.get("/find?q=k")) == jobs[::-1]
    assert "Nothing has that id or key" in words(client.get("/find?q=K"))
    assert "show its jobs" in words(client.get("/find?q=tasks.echo"))


@on_sqlite
def test_large_arguments_are_cut_short_and_whole_in_the_json(tasks, client):
    job = tasks.echo.enqueue("x" * 1_000_000)
    page = client.get(f"/jobs/{job.id}")
    assert len(page.content) < 50_000
    assert follow(client, page, "See all of it as JSON").json()["args"] == {"text": "x" * 1_000_000}


@on_sqlite
def test_the_values_of_a_webhooks_headers_are_hidden(app, client, monkeypatch):
    monkeypatch.setenv("STOKER_WEBHOOK_SECRET", "whsec_" + "A" * 32)
    job = app.enqueue(app.webhook("https://example.com/", {}, headers={"X-Token": "hunter2"}))
    for path in f"/jobs/{job.id}", f"/jobs/{job.id}/json":
        page = client.get(path).text.lower()
        assert "x-token" in page and "hunter2" not in page


def test_bad_input_gets_a_page_that_names_it(client):
    for path, status, text in (
        ("/jobs?state=asleep", 400, "there is no state 'asleep'"),
        ("/jobs?before=%00", 400, "before= takes an id"),
        ("/jobs?task=%00&queue=%ff&cause=%00", 200, "No jobs"),
        ("/find?q=%00%ff", 200, "Nothing has"),
        ("/jobs/nonsense", 404, "24 hex digits"),
        (f"/flows/{'0' * 24}", 404, "there is no flow"),
        (f"/flows/{'0' * 24}?after=%00", 400, "after= takes"),
        ("/dead?page=-1", 400, "page= takes a number"),
        ("/dead?page=999&done=anything", 200, "No dead letters"),
        ("/?span=1y", 400, "span= takes 5m"),
        ("/jobs/", 404, "no page at this address"),
    ):
        assert text in words(client.get(path), status)
    assert "a queue's name" in words(act(client, "pause", queue="\0"), 400)
    assert "needs a state" in words(act(client, "sweep", verb="delete"), 400)
    assert "schedule" in words(act(client, "run-schedule", name="none"), 404)


@pytest.mark.stores("postgres", "redis")
def test_pages_explain_a_store_that_is_away_and_recover(backend):
    with FaultProxy(httpx.URL(backend.url).port) as proxy:
        app = Stoker(proxy.route(backend.url), namespace=backend.namespace, timeout=0.3)
        client = open_dashboard(app)
        backend.open().migrate()  # which may need longer than that timeout
        wait_until(lambda: client.get("/jobs").status_code == 200)
        proxy.black_hole()
        for section in SECTIONS:
            page = client.get(f"/{section}")
            assert "The store isn't answering" in words(page, 503) and "data-live" in page.text
        proxy.heal()
        wait_until(lambda: client.get("/jobs").status_code == 200)
        app.close()


@on_sqlite
def test_a_page_that_waits_for_the_store_holds_up_no_other(app, monkeypatch):
    entered, answer = threading.Event(), threading.Event()

    def workers():
        entered.set()
        assert answer.wait(30)
        return []

    async def visit():
        transport = httpx.ASGITransport(create_dashboard(app, KEYS))
        async with httpx.AsyncClient(transport=transport, headers={"Authorization": "Bearer all-key"}) as client:
            stuck = asyncio.create_task(client.get("http://test/workers"))
            await asyncio.to_thread(entered.wait, 30)
            assert (await client.get("http://test/jobs")).status_code == 200 and not stuck.done()
            answer.set()
            assert (await stuck).status_code == 200

    monkeypatch.setattr(app, "workers", workers)
    asyncio.run(visit())


def test_the_lease_is_a_sawtooth_that_reaches_zero_when_renewals_stop():
    worker = WorkerInfo(id="w", host="h", pid=1, machine="", started=0, lease=10, writable_since=0)
    worker.renewals, worker.renewed = [100, 101], 102
    points = sawtooth(worker, 100.5, 115)
    assert points == [(100.5, 9.5), (101, 9), (101, 10), (102, 9), (102, 10), (112, 0), (115, 0)]
    assert all(one[0] <= following[0] for one, following in pairwise(points))


def test_numbers_read_well_at_their_edges():
    durations = {-1: "0 s", 0.0004: "0.4 ms", 0.25: "250 ms", 0.9999: "1 s", 59.7: "1 min", 3725: "1 h 2 min"}
    assert {seconds: formats.duration(seconds) for seconds in durations} == durations
    assert [formats.compact(n) for n in (999, 1000, 12_345, 999_999, 0.5)] == ["999", "1k", "12.3k", "1M", "0.5"]
