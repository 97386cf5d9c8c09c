"""`stoker doctor`."""

import json

import pytest
from click.testing import CliRunner

from stoker.cli import main
from stoker.cli.doctor import ADVICE
from stoker.model.alerts import KINDS
from tests.alerts.helpers import add_dead
from tests.support.programs import free_port
from tests.support.redis import RedisServer


def doctor(*words, env=None):
    return CliRunner().invoke(main, ["doctor", *words], env=env, catch_exceptions=False)


def test_an_open_alert_is_trouble(app, backend):
    app.store.migrate()
    well = doctor(env=backend.env)
    assert well.exit_code == 0 and "schema is at version" in well.output and "no worker is running" in well.output
    [id] = add_dead(app)
    ill = doctor(env=backend.env)
    assert ill.exit_code == 1 and id in ill.output and ADVICE["dead"] in ill.output
    assert set(ADVICE) == set(KINDS)


@pytest.mark.stores("sqlite")
def test_it_suggests_timeouts_and_names_retired_schedules(project):
    tasks = project.write("""
        @app.task
        async def nap():
            await asyncio.sleep(0.7)

        app.schedule("yearly", nap.job(), cron="@yearly")
    """)
    project.app.enqueue_many(tasks.nap.job() for _ in range(25))
    project.drain()
    report = json.loads(doctor("--json", env=project.backend.env).output)
    [timing] = report["tasks"]
    assert report["ok"] and (timing["task"], timing["runs"], timing["timeout"]) == ("tasks.nap", 25, 3600)
    assert 0.64 <= timing["p50"] <= timing["p99"]
    assert 0 <= timing["suggested_timeout"] - 3 * timing["p99"] <= 1
    text = project.run("doctor", "tasks").stdout
    assert "the schedule yearly is retired" in text and "tasks.nap" in text and "SUGGESTED TIMEOUT" in text


def test_a_server_that_may_evict_is_trouble():
    with RedisServer("--maxmemory", "50mb", "--maxmemory-policy", "allkeys-lru") as server:
        result = doctor("--url", server.url)
    assert result.exit_code == 1 and result.output.count("noeviction") == 1


def test_a_store_that_is_away_is_trouble():
    result = doctor("--url", f"redis://:hunter2@127.0.0.1:{free_port()}")
    assert result.exit_code == 1 and "the store can't be used" in result.output and "hunter2" not in result.output
