"""Accepted means kept, and no outage makes workers take each other's jobs."""

import contextlib
import os
import signal
import sqlite3
import time
from collections import Counter
from urllib.parse import urlsplit

import pytest

from stoker import EnqueueUnknown, Stoker, StoreUnavailable, chain
from tests.support.checks import outcomes
from tests.support.postgres import PgBouncer, PostgresServer
from tests.support.proxy import FaultProxy
from tests.support.redis import RedisServer
from tests.support.waiting import wait_until

NETWORKED = pytest.mark.stores("postgres", "redis", "dispatch")
WORK = """
@app.task(retry=Retry([]))
def long(name: str = "go"):
    mark()
    hold(name)

@app.task(retry=Retry([]))
async def quick(number: int = 0):
    mark()
    return number

@app.task(retry=Retry([]), limit=Limit(concurrency=2))
async def limited(number: int = 0):
    mark()
"""


@pytest.fixture
def proxy(backend):
    with FaultProxy(urlsplit(backend.url).port) as proxy:
        yield proxy


def pass_time(seconds):
    """The length of an outage is the fault itself, so there is no condition to wait on."""
    time.sleep(seconds)


def two_busy_workers(project, tasks, *flags, env=None):
    handles = [tasks.long.enqueue("early"), tasks.long.enqueue()]
    workers = [project.worker("--processes", "1", *flags, env=env, wait=False) for _ in handles]
    project.wait_for_marks(2)
    return handles, workers


def assert_nothing_was_lost_or_repeated(project, tasks, handles, workers):
    handles += [tasks.quick.enqueue(), project.app.enqueue(tasks.quick.job().options(delay=0.2))]
    for handle in handles[2:]:
        project.wait_for(handle, "succeeded")
    renewed = max(worker.renewed for worker in project.app.workers())
    wait_until(lambda: [worker.renewed > renewed for worker in project.app.workers()] == [True, True], what="renewals")
    project.release("early")
    project.release()
    assert [outcomes(project.wait_for(handle, "succeeded")) for handle in handles] == [["succeeded"]] * len(handles)
    assert Counter(mark.id for mark in project.marks()) == {handle.id: 1 for handle in handles}
    assert [worker.process.poll() for worker in workers] == [None, None]


@NETWORKED
def test_workers_outlast_cuts_and_a_black_hole_longer_than_the_lease(project, proxy):
    tasks = project.write(WORK)
    handles, workers = two_busy_workers(
        project, tasks, "--lease", "3", env={"STOKER_URL": proxy.route(project.backend.url)}
    )
    for _ in range(3):
        proxy.cut()
        pass_time(0.2)
    proxy.black_hole()
    project.release("early")
    pass_time(4)
    proxy.heal()
    assert_nothing_was_lost_or_repeated(project, tasks, handles, workers)


@NETWORKED
def test_workers_carry_on_through_four_seconds_of_latency(project, proxy):
    tasks = project.write(WORK)
    handles, workers = two_busy_workers(project, tasks, env={"STOKER_URL": proxy.route(project.backend.url)})
    proxy.delay(4)
    project.release("early")
    project.wait_for(handles[0], "succeeded")
    pass_time(8)
    assert all(worker.lease_left > 0 for worker in project.app.workers())
    proxy.heal()
    assert_nothing_was_lost_or_repeated(project, tasks, handles, workers)


@contextlib.contextmanager
def own_store(project):
    """Gives the project a server that may be stopped, and yields a context in which its store is away."""
    backend = project.backend
    with contextlib.ExitStack() as stack:
        if backend.kind != "sqlite":
            server = stack.enter_context(RedisServer() if backend.kind == "redis" else PostgresServer())
            project.env["STOKER_URL"] = server.url

        @contextlib.contextmanager
        def outage():
            if backend.kind == "sqlite":
                with contextlib.closing(sqlite3.connect(project.app.store.path, timeout=30)) as other:
                    other.execute("BEGIN IMMEDIATE")
                    yield
            else:
                server.stop()
                yield
                server.start()

        yield outage


def test_a_restart_or_lock_longer_than_the_lease_loses_and_repeats_nothing(project):
    with own_store(project) as outage:
        tasks = project.write(WORK)
        handles, workers = two_busy_workers(project, tasks, "--lease", "3")
        impatient = Stoker(project.env["STOKER_URL"], namespace=project.backend.namespace, timeout=0.5)
        with outage():
            project.release("early")
            with pytest.raises(StoreUnavailable) as refused:
                impatient.enqueue(tasks.quick.job())
            assert not isinstance(refused.value, EnqueueUnknown)
            pass_time(3.5)
        impatient.close()
        assert_nothing_was_lost_or_repeated(project, tasks, handles, workers)


@pytest.mark.stores("sqlite", "postgres", "redis")
def test_shutdown_ends_by_its_deadline_while_the_store_is_away(project):
    with own_store(project) as outage:
        handle = project.write(WORK).long.enqueue()
        worker = project.worker("--grace", "0.5", "--lease", "2")
        project.wait_for_marks(1)
        with outage():
            worker.signal(signal.SIGTERM)
            project.release()
            assert worker.wait(30) == 0
        assert "for another worker to recover" in worker.log
        project.drain("--lease", "2")
        assert outcomes(project.app.get(handle.id)) == ["lost", "succeeded"]


@NETWORKED
def test_an_enqueue_whose_reply_is_lost_is_stored_once(project, proxy):
    tasks = project.write(WORK)
    app = Stoker(proxy.route(project.backend.url), namespace=project.backend.namespace, timeout=2)
    app.enqueue(tasks.quick.job())
    for work in tasks.quick.job(31337), tasks.quick.job(31337).options(key="k"), chain(tasks.quick.job(31337)):
        proxy.drop_replies(1, containing=b"31337")
        assert app.enqueue(work).created
    assert project.app.counts()["default"]["ready"] == 4

    proxy.drop_replies(10_000)
    with pytest.raises(EnqueueUnknown) as unknown:
        app.enqueue_many([tasks.quick.job(1), chain(tasks.quick.job(2))])
    proxy.heal()
    again = app.enqueue_many(unknown.value.jobs)
    assert [app.enqueue(job).id for job in unknown.value.jobs] == [handle.id for handle in again]
    assert project.app.counts()["default"]["ready"] == 6
    app.close()


@NETWORKED
def test_a_worker_whose_replies_are_dropped_runs_each_job_once(project, proxy):
    tasks = project.write(WORK)
    project.worker("--lease", "3", env={"STOKER_URL": proxy.route(project.backend.url)})
    handles = []
    for count in 1, 2, 3, 1, 2, 3:
        proxy.drop_replies(count, containing=b"tasks.")
        handles += project.app.enqueue_many(task.job() for task in (tasks.quick, tasks.limited) for _ in range(3))
        handles[-1].result(60)
    assert [outcomes(project.wait_for(handle, "succeeded")) for handle in handles] == [["succeeded"]] * len(handles)
    assert len(project.marks()) == len(handles)


@pytest.mark.stores("dispatch")
def test_losing_the_dispatch_redis_loses_and_repeats_nothing(project):
    with RedisServer() as redis:
        project.env["STOKER_DISPATCH_URL"] = redis.url
        tasks = project.write(WORK)
        handles, workers = two_busy_workers(project, tasks)
        redis.client().flushall()
        handles.append(tasks.quick.enqueue())
        project.wait_for(handles[-1], "succeeded")
        redis.stop()
        handles.append(tasks.quick.enqueue())  # as if the producer had died between its two writes
        project.wait_for(handles[-1], "succeeded")
        redis.start()  # with the hints of jobs that have long since run
        assert_nothing_was_lost_or_repeated(project, tasks, handles, workers)


@pytest.mark.stores("postgres", "dispatch")
def test_everything_works_through_pgbouncer(project, postgres_server):
    with PgBouncer(postgres_server) as pooler:
        project.env["STOKER_URL"] = pooler.url
        tasks = project.write(WORK + 'app.schedule("often", quick.job(7), every=0.5)')
        assert project.run("migrate").returncode == 0
        worker = project.worker()
        assert project.app.enqueue(chain(tasks.limited.job(), tasks.quick.job(3))).result(30) == 3
        running = project.wait_for(tasks.long.enqueue(), "running")
        assert project.app.cancel(running.id)
        wait_until(lambda: [job for job in project.app.jobs(state="succeeded") if job.result == 7], what="a tick")
        assert worker.stop() == 0


@NETWORKED
def test_delays_and_leases_follow_the_stores_clock(project):
    skew = project.folder / "skew"
    skew.mkdir()
    (skew / "sitecustomize.py").write_text(
        "import os, time\n"
        "shift, real, real_ns = int(os.environ['SKEW']), time.time, time.time_ns\n"
        "time.time, time.time_ns = lambda: real() + shift, lambda: real_ns() + shift * 10**9\n"
    )
    tasks = project.write(WORK)
    ahead, behind = ({"PYTHONPATH": os.fspath(skew), "SKEW": shift} for shift in ("300", "-300"))
    long = tasks.long.enqueue()
    project.worker("--lease", "2", env=behind)
    project.wait_for_marks(1)
    project.worker("--lease", "2", env=ahead)
    assert project.run("enqueue", "tasks.quick", "--delay", "3", env=ahead).returncode == 0
    (job,) = wait_until(lambda: list(project.app.jobs(task="tasks.quick", state="succeeded")), what="the delayed job")
    assert 2.5 < (job.attempts[0].start - job.created).total_seconds() < 60
    project.release()
    assert outcomes(project.wait_for(long, "succeeded")) == ["succeeded"]
