"""A real Django project, driven through its manage.py."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.project import Command

MANAGE = Path(__file__).parent / "django_site" / "manage.py"


class Site:
    def __init__(self, folder):
        self.folder, self.stoker = folder, {}
        self.databases = {"default": self.sqlite("site"), "other": self.sqlite("other")}

    def sqlite(self, name):
        engine = "django.db.backends.sqlite3"
        return {"ENGINE": engine, "NAME": f"{self.folder}/{name}.db", "OPTIONS": {"transaction_mode": "IMMEDIATE"}}

    def use_postgres(self, server):
        name = f"site {os.urandom(6).hex()}"
        server.sql(f'CREATE DATABASE "{name}"')
        login = {"USER": "postgres", "PASSWORD": "s3cret@/?", "HOST": "127.0.0.1", "PORT": server.port}
        self.databases["default"] = {"ENGINE": "django.db.backends.postgresql", "NAME": name, **login}
        return f"postgresql://postgres@127.0.0.1:{server.port}/{name.replace(' ', '%20')}"

    @property
    def env(self):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("STOKER_", "DJANGO_"))}
        return inherited | {"SITE_DATABASES": json.dumps(self.databases), "SITE_STOKER": json.dumps(self.stoker)}

    def manage(self, *words, status=0):
        """Runs from another folder, as a service would."""
        command = [sys.executable, MANAGE, *words]
        done = subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=110)
        assert done.returncode == status, done.stdout + done.stderr
        assert "s3cret" not in done.stdout + done.stderr
        return done


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_the_projects_own_tests_pass(site, request, database):
    if database == "postgres":
        site.use_postgres(request.getfixturevalue("postgres_server"))
    assert "Ran 18 tests" in site.manage("test", "shop", "--noinput").stderr
    assert not (site.folder / "site.db-wal").exists()


@pytest.mark.parametrize("setup", ["sqlite", "postgres", "postgres by url", "redis"])
def test_transactions_and_a_real_worker(site, request, setup):
    if setup.startswith("postgres"):
        url = site.use_postgres(request.getfixturevalue("postgres_server"))
        site.stoker = {"url": url} if setup == "postgres by url" else {}
    elif setup == "redis":
        site.stoker = {"url": request.getfixturevalue("redis_server").url, "namespace": f"t{os.urandom(6).hex()}"}
    report = json.loads(site.manage("shell", "-v0", "-c", "import scenario").stdout)
    assert report["joined"] == (setup != "redis")
    log = site.manage("stoker", "worker", "--until-empty", "--processes", "1", "--log-format", "json").stderr
    assert [json.loads(line)["message"] for line in log.splitlines()].count("paying") == 1
    code = "from stoker.contrib.django import app; print({job.id: job.result for job in app.jobs()})"
    results = site.manage("shell", "-v0", "-c", code).stdout
    expected = zip(report["ids"], [1, True, 1, False, False, False, False], strict=True)
    assert results == f"{dict(sorted(expected, reverse=True))}\n"


def test_the_worker_is_the_ordinary_one_and_leaves_on_sigterm(site):
    words = [sys.executable, MANAGE, "stoker", "worker", "--settings=settings"]
    worker = Command(words, site.folder, site.env, site.folder / "log")
    try:
        worker.wait_for_log(" is ready")
        code = "from django.core.management import call_command; call_command('stoker', 'workers', '--json')"
        assert [one["pid"] for one in json.loads(site.manage("shell", "-v0", "-c", code).stdout)] == [worker.pid]
        assert worker.stop() == 0
    finally:
        worker.kill(children_too=True)


def test_unfit_databases_are_named(site):
    del site.databases["default"]["OPTIONS"]
    assert "stoker.W001" in site.manage("check").stderr
    site.databases["default"]["NAME"] = ":memory:"
    assert "set STOKER['url'] or STOKER_URL" in site.manage("stoker", "worker", status=1).stderr
