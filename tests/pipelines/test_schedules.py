"""Schedules: the rules as plain values, then on real workers."""

import signal
from datetime import UTC, datetime
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

import pytest

from stoker import InvalidInput, NotFound, Stoker
from stoker.model.schedules import Schedule
from stoker.policy.schedules import MAX_CATCH_UP, define, due_ticks, next_tick, ticks
from tests.support.checks import freeze
from tests.support.waiting import wait_until

PACIFIC = ZoneInfo("America/Los_Angeles")
JOB = Stoker("sqlite:///unused.db").job("task")
TICK = """
@app.task(name="tick")
async def tick(name: str):
    mark(name=name, tick=current_job().scheduled_for.timestamp())
"""


def definition(cron=None, every=None, tz="UTC", missed="latest", overlap="skip", work=JOB):
    return define(work, cron, every, tz, missed, overlap)


def fired(cron, start, hours):
    """As a worker fires them: each next tick is worked out afresh from just after the last."""
    timing, now, found = definition(cron, tz="america/los_angeles").timing, start.timestamp(), []
    while (now := next_tick(timing, now + 1)) < start.timestamp() + hours * 3600:
        found.append(datetime.fromtimestamp(now, PACIFIC).strftime("%d %H:%M %Z"))
    return found


def test_both_daylight_saving_changes():
    spring, autumn = datetime(2027, 3, 14, tzinfo=PACIFIC), datetime(2027, 11, 7, tzinfo=PACIFIC)
    assert fired("@hourly", spring, 3.5) == ["14 01:00 PST", "14 03:00 PDT", "14 04:00 PDT"]
    assert fired("@hourly", autumn, 3.5) == ["07 01:00 PDT", "07 01:00 PST", "07 02:00 PST"]
    assert fired("30 1 * * *", spring, 30) == ["14 01:30 PST", "15 01:30 PDT"]
    assert fired("30 2 * * *", spring, 30) == ["14 03:00 PDT", "15 02:30 PDT"]
    assert fired("30 1 * * *", autumn, 30) == ["07 01:30 PDT", "08 01:30 PST"]
    assert fired("30 2 * * *", autumn, 30) == ["07 02:30 PST", "08 02:30 PST"]
    assert fired("30 1 * * *", autumn.replace(hour=1, minute=10, fold=1), 30) == ["08 01:30 PST"]


def test_what_follows_downtime():
    def after(missed, up_since, now):
        return due_ticks(Schedule(definition("@hourly", missed=missed), 3600.0), up_since, now)

    assert [after(rule, 0, 3601) for rule in ("latest", "skip", "all")] == [([3600], False)] * 3
    assert after("latest", 11_000, 11_001) == ([10_800], True)
    assert after("latest", 3610, 3611) == ([3600], False)
    assert after("skip", 3610, 3611) == after("skip", 0, 3700) == ([], True)
    assert after("all", 11_000, 11_001) == ([3600, 7200, 10_800], False)
    fire, dropped = after("all", 1e9, 1e9)
    assert (len(fire), fire[-1], dropped) == (MAX_CATCH_UP, 1e9 // 3600 * 3600, True)
    assert list(islice(ticks(definition(every=60).timing, 120), 2)) == [180, 240]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cron": "61 * * * *"}, r"bad minute.*'0 2 \* \* \*'"),
        ({"cron": "* * * * * *"}, "five fields"),
        ({"cron": "@often"}, "@daily"),
        ({"cron": "0 0 31 2 *"}, "day"),
        ({"cron": "@daily", "tz": "Europe/Berln"}, "'Europe/Berlin'"),
        ({"cron": "@daily", "tz": "../etc"}, "not a time zone"),
        ({"cron": "@daily", "every": 5}, "either"),
        ({"every": 0}, "at least"),
        ({"every": 5, "missed": "some"}, "'latest', 'skip' or 'all'"),
        ({"every": 5, "work": JOB.options(key="k")}, "no key"),
        ({"every": 5, "work": JOB.options(at=datetime.now(UTC))}, "no fixed time"),
    ],
)
def test_a_bad_schedule_says_what_would_be_right(options, cause):
    with pytest.raises(InvalidInput, match=cause):
        definition(**options)


def test_one_job_per_tick_while_workers_are_killed_and_frozen(project):
    project.write(TICK + 'app.schedule("often", tick.job("a"), every=0.25, overlap="allow", missed="all")')
    workers = [project.worker("--lease", "2", wait=False) for _ in range(4)]
    for fault in (lambda one: one.kill()), (lambda one: freeze(project, one)), (lambda one: one.stop()):
        worker = workers.pop().wait_for_log(" is ready")
        project.wait_for_marks(len(project.marks()) + 3)
        fault(worker)
    project.wait_for_marks(len(project.marks()) + 3)
    project.app.pause_schedule("often")
    wait_until(lambda: all(job.state == "succeeded" for job in project.app.jobs(task="tick")), what="every tick's job")
    made = sorted({mark.id: mark.tick for mark in project.marks()}.values())
    assert {later - earlier for earlier, later in pairwise(made)} == {0.25}


def test_a_rolling_deploy_switches_once_and_a_deleted_line_retires(project):
    project.write(TICK + 'app.schedule("s", tick.job("old"), every=0.2, overlap="allow")')
    project.write(TICK + 'app.schedule("s", tick.job("new"), every=0.3, overlap="allow")', name="newer")
    project.write(TICK, name="newest")
    app = project.app

    def names(more):
        project.wait_for_marks(len(project.marks()) + more)
        return [job.args["name"] for job in app.jobs(task="tick")][::-1]

    old = project.worker()
    names(1)
    new = project.worker(app="newer")
    assert old.stop() == 0
    old = project.worker()  # an old worker restarts in the middle of the deploy
    seen = names(4)
    assert seen == sorted(seen, reverse=True) and seen[-1] == "new"
    with pytest.raises(InvalidInput, match="live worker's code"):
        app.remove_schedule("s")
    assert new.stop() == 0  # a rollback
    wait_until(lambda: names(1)[-1] == "old", what="the old version to be back")

    project.worker(app="newest")
    old.signal(signal.SIGTERM)
    assert old.wait() == 0
    wait_until(lambda: b"retired" in app.store.read(["schedule:s"])["schedule:s"].data, what="the tick that retires it")
    (schedule,) = app.schedules()
    assert (schedule.retired, schedule.next_run, schedule.source) == (True, None, "code")


def test_stored_schedules_and_overlap(project):
    tasks = project.write(
        TICK
        + """
@app.task
async def prepare():
    current_job().then(slow.job())

@app.task
async def slow():
    mark("slow")
    await ahold()
"""
    )
    app = project.app
    app.add_schedule("grows", tasks.prepare.job(), every=0.2)
    app.add_schedule("yearly", tasks.chain(tasks.tick.job("x"), tasks.tick.job("y")), cron="@yearly", tz="Asia/Tokyo")
    project.worker()
    project.wait_for_marks(1, "slow")
    seen = datetime.now(UTC)
    wait_until(lambda: (app.schedules()[0].skipped_at or seen) > seen, what="a skipped tick")
    assert len(list(app.jobs(task="tasks.prepare"))) == 1
    project.release()
    project.wait_for_marks(2, "slow")
    app.remove_schedule("grows")

    app.pause_schedule("yearly")
    flow = app.run_schedule("yearly")
    flow.result(30)
    (yearly,) = app.schedules()
    assert (yearly.runs, yearly.paused, yearly.next_run, yearly.last_id) == ("chain(tick, tick)", True, None, flow.id)
    app.resume_schedule("yearly")
    assert app.schedules()[0].next_run.strftime("%m-%d %H") == "12-31 15"
    with pytest.raises(NotFound):
        app.pause_schedule("grows")
