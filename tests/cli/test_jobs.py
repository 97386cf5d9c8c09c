"""The jobs, queues, workers, schedules and migrate commands."""

import pytest

from tests.support.waiting import wait_until

sqlite = pytest.mark.stores("sqlite")


def add(app, count, task="mail", **options):
    return [one.id for one in app.enqueue_many(app.job(task, n=n).options(**options) for n in range(count))]


def states(app):
    return {(queue, state): n for queue, counts in app.counts().items() for state, n in counts.items() if n}


def test_listing_filters_and_pages(cli, app):
    ids, later = add(app, 25), add(app, 2, "report", queue="slow", delay=600)
    shown = cli.run("jobs")
    assert [line.split()[0] for line in shown.stdout.splitlines()[1:]] == (ids + later)[::-1][:20]
    assert f"20 of 27. For more, raise --limit or add --before {ids[7]}" in shown.stderr
    assert [job["id"] for job in cli.json("jobs", "--before", ids[7])] == ids[:7][::-1]
    assert len(cli.json("jobs", "list", "--limit", 0)) == 27
    for flags in ["--state", "scheduled"], ["--queue", "slow"], ["--task", "report"]:
        assert [job["id"] for job in cli.json("jobs", *flags)] == later[::-1]
    assert cli.json("jobs", "--state", "dead") == []
    assert cli.json("jobs", "--namespace", app.location.namespace, "show", ids[3])["args"] == {"n": 3}


def test_acting_on_all_that_match(cli, app):
    add(app, 600, queue="a"), add(app, 3, queue="a", delay=600), add(app, 2, queue="b")
    assert cli("jobs", "cancel", "--queue", "a") == "Cancelled 603 jobs.\n"
    assert cli("jobs", "retry", "--all") == "Retried 0 jobs.\n"  # only dead ones, unless a state is named
    assert cli("jobs", "retry", "--state", "cancelled") == "Retried 603 jobs.\n"
    assert cli("jobs", "delete", "--queue", "a", "--task", "mail") == "Deleted 603 jobs.\n"
    assert states(app) == {("b", "ready"): 2}


@sqlite
def test_no_filter_acts_on_nothing(cli, app):
    (job_id,) = add(app, 1)
    for action in "retry", "cancel", "delete":
        assert "say which jobs" in cli.error("jobs", action)
        assert "not both" in cli.error("jobs", action, job_id, "--queue", "other")
        assert " 0 jobs" in cli("jobs", action, "--queue", "")
    assert states(app) == {("default", "ready"): 1}
    assert cli("jobs", "delete", "--all") == "Deleted 1 job.\n"


@sqlite
def test_acting_on_ids(cli, app):
    first, second = add(app, 2)
    assert "24 hex digits" in cli.error("jobs", "cancel", "nonsense", first)
    assert (app.get(first).state, app.get(second).state) == ("cancelled", "ready")
    assert "its state is ready" in cli.error("jobs", "retry", second)
    assert cli("jobs", "retry", first) == f"Retried {first}.\n"
    cli("jobs", "delete", first, second)
    assert f"there is no job {first}" in cli.error("jobs", "show", first)


@sqlite
def test_a_live_worker_and_its_jobs_are_shown_as_text(cli, project):
    tasks = project.write(
        r"""
        ODD = "\x1b[2J\x9b[red]x[/red]\u202e\r"

        @app.task(retry=Retry(delays=[0]))
        def fail(text: str):
            logging.getLogger("mine").info("working on %s", ODD)
            raise ValueError(ODD)

        @app.task
        def wait():
            current_job().progress(41, 234, "converting")
            hold()
        """
    )
    failing, waiting = tasks.fail.enqueue(tasks.ODD), tasks.wait.enqueue()
    worker = project.worker("--processes", 2)
    project.wait_for(failing, "dead")
    wait_until(lambda: project.app.get(waiting.id).progress and project.app.workers()[0].running == 1)
    shown = cli("jobs", "show", failing.id)
    assert shown.count("Traceback") == shown.count("working on") == 2 and "Attempt 2: failed" in shown
    for text in shown, cli("jobs"), cli("jobs", "--json"):
        assert "[red]x[/red]" in text and text.isascii() and all(line.isprintable() for line in text.split("\n"))
    assert cli.json("jobs", "show", failing.id)["args"] == {"text": tasks.ODD}
    assert "41 of 234 converting" in cli("jobs", "show", waiting.id)
    (listed,) = cli.json("workers")
    assert listed["pid"] == worker.pid and listed["lease_left"] <= 10
    assert listed["id"] in cli("workers") and " MiB  all" in cli("workers")


def test_queues(cli, app):
    add(app, 2, queue="média")
    assert cli("queues", "pause", "média") == "Paused média.\n"
    assert "No job is in a queue of that name" in cli("queues", "pause", "typo")
    listed = cli.json("queues")
    assert [(one["name"], one["paused"], one["counts"]["ready"]) for one in listed] == [
        ("média", True, 2),
        ("typo", True, 0),
    ]
    assert listed[0]["oldest_wait"] >= 0 and listed[1]["oldest_wait"] is None
    assert "média (paused)" in cli("queues")
    assert cli("queues", "resume", "média", "typo", "other") == "Resumed média.\nResumed typo.\nother was not paused.\n"
    assert [one["paused"] for one in cli.json("queues", "list")] == [False]


def test_schedules(cli, app):
    words = ["schedules", "add", "nightly", "report", "--args", '{"n": 1}', "--queue", "slow"]
    assert "either --cron or --every" in cli.error(*words)
    assert "not a cron line" in cli.error(*words, "--cron", "61 * * * *")
    assert "next run is at" in cli(*words, "--cron", "0 2 * * *", "--tz", "Asia/Tokyo")
    (listed,) = cli.json("schedules")
    assert "T17:00:00" in listed["next_run"] and listed["last_run"] is None
    job = app.get(cli("schedules", "run", "nightly").strip())
    assert (job.task, job.queue, job.args) == ("report", "slow", {"n": 1})
    cli("schedules", "pause", "nightly")
    assert "0 2 * * * Asia/Tokyo  paused" in cli("schedules")
    assert "next run is at" in cli("schedules", "resume", "nightly")
    cli(*words, "--every", "90s")
    assert "every 1m30s" in cli("schedules", "list")
    cli("schedules", "remove", "nightly")
    assert "there is no schedule" in cli.error("schedules", "run", "nightly")


def test_migrate_can_be_repeated(cli):
    assert cli("migrate") == cli("migrate")
    assert cli("jobs") == "There are no jobs.\n"
