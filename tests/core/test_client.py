"""Enqueueing, keys, listing and control, with no worker."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from stoker import InvalidInput, KeyConflict, NotFound, QueueFull, Stoker, chain
from stoker.engine.advance import advance
from stoker.model.stored import Move
from tests.support.stores import fork, take

TASKS = """
app.queue("small", max_size=3)

@app.task
def add(a: int, b: int = 2, tags: set[str] | None = None): ...

@app.task(unique=True)
def index(page: int): ...

@app.task(debounce=5)
def save(page: int): ...
"""


@pytest.fixture
def tasks(project):
    return project.write(TASKS)


def total(app):
    return sum(count for states in app.counts().values() for count in states.values())


def test_options_show_on_the_job(tasks):
    app, at = tasks.app, datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
    job = app.get(app.enqueue(tasks.add.job(1).options(at=at, priority=-7, queue="почта", key="🔑")).id)
    assert (job.state, job.task, job.queue, job.priority, job.key) == ("scheduled", "tasks.add", "почта", -7, "🔑")
    assert (job.args, job.due, job.result, job.error, job.attempts) == ({"a": 1}, at, None, None, [])
    job = app.get(app.enqueue(app.job("elsewhere", order=7).options(delay=timedelta(minutes=1))).id)
    assert (job.task, job.args) == ("elsewhere", {"order": 7})
    assert 55 < (job.due - job.created).total_seconds() < 65
    with pytest.raises(TimeoutError, match="is a worker running"):
        tasks.add.enqueue(1).result(timeout=0.01)
    for id in "nonsense", "0" * 24:
        for call in app.get, app.get_flow, app.cancel, app.retry, app.delete:
            with pytest.raises(NotFound):
                call(id)


def test_listing_filters_and_pages_newest_first(tasks):
    app = tasks.app
    ids = [
        one.id
        for one in app.enqueue_many(tasks.add.job(n).options(queue=f"q{n % 2}", priority=n % 3) for n in range(450))
    ]
    assert app.cancel(ids[4]) and not app.cancel(ids[4])
    assert [job.id for job in app.jobs()] == ids[::-1]
    assert [job.id for job in app.jobs(queue="q0", state="ready", before=ids[8], limit=2)] == [ids[6], ids[2]]
    assert list(app.jobs(task="other")) == []
    assert {state: n for state, n in app.counts()["q0"].items() if n} == {"ready": 224, "cancelled": 1}
    assert app.cancel_many(queue="q1") == 225
    assert app.retry_many(state="cancelled") == 226
    assert app.delete_many(state="ready", queue="q0") == 225
    assert list(app.counts()) == ["q1"]


def test_a_key_gives_back_the_first_job(tasks):
    app, add = tasks.app, tasks.add
    first = app.enqueue(add.job(1, tags={"x", "y", "z"}).options(key="k"))
    app.cancel(first.id)
    again = app.enqueue(add.job(tags={"z", "y", "x"}, b=2, a=1).options(key="k"))
    assert (first.created, again.created, again.id) == (True, False, first.id)
    assert app.enqueue(tasks.index.job(1).options(key="k")).created
    with pytest.raises(KeyConflict, match=first.id):
        app.enqueue_many([add.job(5), add.job(2).options(key="k")])
    with pytest.raises(KeyConflict):
        app.enqueue_many([add.job(1).options(key="new"), add.job(2).options(key="new")])
    assert total(app) == 2
    twins = app.enqueue_many([add.job(1).options(key="new")] * 2)
    assert [(one.id, one.created) for one in twins] == [(twins[0].id, True), (twins[0].id, False)]
    app.delete(first.id)
    assert app.enqueue(add.job(2).options(key="k")).created

    flow = chain(add.job(1), add.job(2), key="k")
    assert app.enqueue(flow).id == app.enqueue(flow).id
    with pytest.raises(KeyConflict):
        app.enqueue(chain(add.job(2), add.job(1), key="k"))


@pytest.mark.stores("sqlite")
def test_a_key_lasts_a_day_and_for_as_long_as_its_job_is_unfinished(tasks):
    app, store = tasks.app, tasks.app.store
    unfinished, finished = (app.enqueue(tasks.add.job(1).options(key=key)) for key in "ab")
    app.cancel(finished.id)
    start = store.now()
    store.clock = lambda: start + 86_000
    assert app.enqueue(tasks.add.job(1).options(key="b")).id == finished.id
    store.clock = lambda: start + 87_000
    advance(app.catalog, ["key"])
    assert len(store.scan("key:")) == 1
    assert app.enqueue(tasks.add.job(1).options(key="a")).id == unfinished.id
    assert app.enqueue(tasks.add.job(2).options(key="b")).created


def test_threads_and_coroutines_share_commits_and_one_refusal_fails_no_other(tasks):
    app = tasks.app

    def job(number):
        return tasks.add.job(number % 2).options(key="shared") if number < 40 else tasks.add.job(number)

    async def many():
        return await asyncio.gather(
            *(app.aenqueue(job(number)) for number in range(0, 80, 2)),
            *(app.aenqueue(job(number)) for number in range(1, 80, 2)),
            return_exceptions=True,
        )

    with ThreadPoolExecutor(8) as pool:
        handles = list(pool.map(lambda _: app.enqueue(job(0)), range(40)))
    assert (len({one.id for one in handles}), sum(one.created for one in handles)) == (1, 1)
    answers = asyncio.run(many())
    assert sum(isinstance(answer, KeyConflict) for answer in answers) == 20
    assert total(app) == 41


def test_unique_merges_only_with_a_job_that_has_not_started(tasks):
    app, store = tasks.app, tasks.app.store
    first = tasks.index.enqueue(1)
    assert (tasks.index.enqueue(page=1).id, tasks.index.enqueue(2).created) == (first.id, True)
    (running,) = take(store, lane="default\ttasks.index")
    second = tasks.index.enqueue(1)
    assert second.created
    assert store.settle([Move(running, "ready", running.token, running.due, b'{"began":true}')]) == []
    assert tasks.index.enqueue(1).id == second.id
    for end in app.cancel, app.delete:
        end(second.id)
        second = tasks.index.enqueue(1)
        assert second.created


def test_debounce_moves_the_start_by_at_most_ten_windows(tasks):
    app = tasks.app
    first = app.get(tasks.save.enqueue(1).id)
    assert tasks.save.enqueue(1).id == first.id
    assert (first.state, app.get(first.id).due > first.due) == ("scheduled", True)
    if hasattr(app.store, "clock"):
        app.store.clock = lambda: first.created.timestamp() + 49
        tasks.save.enqueue(1)
        assert (app.get(first.id).due - first.created).total_seconds() == pytest.approx(50, abs=0.01)


def test_a_full_queue_pushes_back(tasks):
    app, job = tasks.app, tasks.add.job(1).options(queue="small")
    first = app.enqueue(job.options(key="k"))
    with pytest.raises(QueueFull, match="small"):
        app.enqueue_many([tasks.add.job(1), job, job, job])

    async def crowd():
        return await asyncio.gather(
            *(app.aenqueue(job) for _ in range(6)), tasks.add.aenqueue(1), return_exceptions=True
        )

    assert [isinstance(answer, QueueFull) for answer in asyncio.run(crowd())] == [False] * 2 + [True] * 4 + [False]
    assert app.enqueue(job.options(key="k")).id == first.id


def test_an_app_works_on_both_sides_of_a_fork(tasks):
    asyncio.run(tasks.add.aenqueue(0))
    joins = [fork(lambda: (tasks.add.enqueue(1), asyncio.run(tasks.add.aenqueue(2)))) for _ in range(3)]
    for join in joins:
        join()
    tasks.add.enqueue(3)
    assert total(tasks.app) == 8


@pytest.mark.stores("sqlite")
def test_every_call_that_waits_has_an_async_twin(tasks):
    app = tasks.app

    async def use():
        (handle,) = await app.aenqueue_many([tasks.add.job(1)])
        await app.apause("default")
        await app.aresume("default")
        assert await app.acancel(handle.id) and await app.aretry(id=handle.id)
        assert [job async for job in app.ajobs(state="ready")] == [await app.aget(handle.id)]
        assert (await app.acounts())["default"]["ready"] == 1
        with pytest.raises(TimeoutError):
            await handle.aresult(timeout=0.01)

    asyncio.run(use())


def test_the_implicit_file_is_named_once_and_refused_on_a_throwaway_disk(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STOKER_URL", raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    app = Stoker()
    app.enqueue_many([app.job("a")])
    app.enqueue(app.job("a"))
    app.close()
    assert caplog.text.count(str(tmp_path / "stoker.db")) == 1
    monkeypatch.setenv("DYNO", "web.1")
    with pytest.raises(InvalidInput, match=r"Heroku.*STOKER_URL"):
        Stoker().counts()


def test_a_script_names_its_tasks_as_a_worker_will_and_imports_little(tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/__init__.py").touch()
    (tmp_path / "shop/mail.py").write_text(
        "import stoker, sys\n"
        "heavy = {'asyncio', 'click', 'rich', 'psutil', 'aiohttp', 'redis', 'psycopg'} & set(sys.modules)\n"
        "print(stoker.Stoker('sqlite:///a.db').task(lambda: 0).name, heavy)\n"
    )
    for words in ["shop/mail.py"], ["-m", "shop.mail"]:
        done = subprocess.run([sys.executable, *words], cwd=tmp_path, capture_output=True, text=True, check=True)
        assert done.stdout == "shop.mail.<lambda> set()\n"
