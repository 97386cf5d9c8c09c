"""Limits that hold across workers, and roles."""

import pytest

from stoker import Limit, QueueFull, Stoker
from stoker.policy.limits import BURST, Gate
from tests.support.checks import most_at_once
from tests.support.waiting import wait_until

BODY = """
async def body(account: str = "", wait: bool = False):
    mark("start", account=account, parent=os.getppid())
    await asyncio.sleep(0.002)
    if wait and current_job().attempt == 1:
        await ahold()
    mark("end", account=account)
"""


def test_a_limit_of_one_holds_across_workers_and_outlives_its_holder(project):
    tasks = project.write(BODY + "only = app.task(body, limit=Limit(concurrency=1))")
    project.app.enqueue_many(tasks.only.job(str(number), number == 20) for number in range(80))
    workers = {worker.pid: worker for worker in [project.worker("--lease", "2", wait=False) for _ in range(4)]}
    holder = wait_until(lambda: [mark for mark in project.marks("start") if mark.account == "20"], what="the holder")[0]
    workers[holder.parent].kill()
    project.wait_for_marks(80, "end")
    marks = project.marks()
    marks.remove(holder)
    assert most_at_once(marks) == 1
    wait_until(lambda: not project.app.store.scan("limit:"), what="the idle gate to be cleared away")


def test_limits_by_queue_name_and_argument_hold_together(project):
    tasks = project.write(
        BODY
        + """
app.queue("media", limit=Limit(concurrency=3))
both = app.task(body, name="both", queue="media", limit=Limit(concurrency=1, per="account"))
first, second = (app.task(body, name=name, limit=Limit(concurrency=2, name="api")) for name in ("first", "second"))
paced = app.task(body, name="paced", limit=Limit(rate="50/s"))
"""
    )
    jobs = [tasks.both.job(f"account{number % 5}") for number in range(60)]
    jobs += [task.job() for task in (tasks.first, tasks.second, tasks.paced, tasks.paced) for _ in range(30)]
    project.app.enqueue_many(jobs)
    workers = [project.worker("--until-empty", wait=False) for _ in range(2)]
    assert [worker.wait(90) for worker in workers] == [0, 0]
    marks = project.marks()
    assert len(marks) == 2 * len(jobs)
    assert most_at_once([mark for mark in marks if mark.task == "both"]) in (2, 3)
    assert {most_at_once([mark for mark in marks if mark.account == f"account{n}"]) for n in range(5)} == {1}
    assert most_at_once([mark for mark in marks if mark.task in ("first", "second")]) == 2
    paced = list(project.app.jobs(task="paced"))
    assert (max(job.ended for job in paced) - paced[0].created).total_seconds() >= 59 / 50 - BURST


def test_one_tenants_flood_stands_in_nobodys_way(project):
    tasks = project.write(BODY + "sync = app.task(body, name='sync', limit=Limit(concurrency=1, per='account'))")
    app, stranger = project.app, Stoker(project.backend.url, namespace=project.backend.namespace)
    app.enqueue_many(tasks.sync.job("big", True) for _ in range(3000))
    assert app.counts()["default"]["waiting"] == 3000
    stranger.enqueue_many(stranger.job("sync", account="by name", wait=True) for _ in range(3000))
    stranger.close()
    small = tasks.sync.enqueue("small")
    project.worker()
    project.wait_for(small, "succeeded")
    wait_until(lambda: app.counts()["default"]["waiting"] == 5998, what="the floods to be parked")
    assert sorted(mark.account for mark in project.wait_for_marks(3, "start")) == ["big", "by name", "small"]


@pytest.mark.parametrize("rate", [0.5, 10, 100, 5000])
def test_a_rate_allows_no_more_than_its_burst_and_loses_nothing_to_waking(rate):
    gate, starts, now = Gate(Limit(rate=f"{rate}/s"), queued=True), [], 1e9
    while now < 1e9 + 10:
        now = gate.due(now) + 0.01  # the time that it takes to wake and claim
        for _ in range(gate.to_wake(now)):
            gate.admit("", "", now)
            starts.append(now)
    assert all(count <= rate * (start - starts[0] + BURST) + 1.01 for count, start in enumerate(starts, 1))
    assert len(starts) >= rate * (starts[-1] - starts[0])


def test_each_role_has_its_own_children(project):
    tasks = project.write("""
        app.role("media", queues=["pdf", "ocr"], processes=1)
        app.role("mail", queues=["mail"])
        app.queue("pdf", max_size=2)

        @app.task(name="render", queue="pdf", priority=3)
        def render():
            mark()
            hold_gil(600)

        @app.task
        def small():
            return os.getppid()
    """)
    app = project.app
    mail, rest = (app.enqueue(tasks.small.job().options(queue=queue)) for queue in ("mail", "unnamed"))
    only_mail = project.worker("--role", "mail")
    assert mail.result(30) == only_mail.pid
    assert only_mail.stop() == 0 and app.get(rest.id).state == "ready"

    every = project.worker()
    tasks.render.enqueue()
    project.wait_for_marks(1)
    stranger = Stoker(project.backend.url, namespace=project.backend.namespace)
    queued = [stranger.get(stranger.enqueue(stranger.job("render")).id) for _ in range(2)]
    assert [(job.queue, job.priority) for job in queued] == [("pdf", 3)] * 2
    with pytest.raises(QueueFull):
        stranger.enqueue(stranger.job("render"))
    stranger.close()
    assert app.enqueue(tasks.small.job().options(queue="mail")).result(30) == rest.result(30) == every.pid
    assert app.counts()["pdf"]["ready"] == 2


@pytest.mark.stores("sqlite")
def test_a_rate_is_spent_neither_while_a_child_starts_nor_on_expired_jobs(project):
    tasks = project.write("""
        @app.lifespan
        def slow():
            if released("second"):
                mark("starting")
                hold()
            yield

        @app.task
        def plain(): ...

        @app.task(limit=Limit(rate="1/h"))
        async def paced():
            mark()
    """)
    project.worker()
    tasks.plain.enqueue().result(30)
    project.release("second")
    *expired, live = project.app.enqueue_many([tasks.paced.job().options(expires=0.001)] * 3 + [tasks.paced.job()])
    project.wait_for_marks(1, "starting")
    assert project.app.store.scan("limit:") == []
    project.release()
    project.wait_for(live, "succeeded")
    assert [project.wait_for(handle, "cancelled").attempts for handle in expired] == [[]] * 3
