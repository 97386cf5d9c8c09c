"""What every command shares, seen from real processes."""

import subprocess
import sys

import pytest

from stoker import Stoker
from stoker.cli import COMMANDS

pytestmark = pytest.mark.stores("sqlite")

EXTRAS = "starlette uvicorn aiohttp jinja2 watchfiles prometheus_client psycopg redis PIL pypdfium2".split()  # noqa: SIM905


def python(project, code):
    words = [sys.executable, "-c", code]
    return subprocess.run(words, cwd=project.folder, env=project.env, capture_output=True, text=True)


def test_help_needs_no_extras_and_the_demo_names_its_own(project):
    done = python(
        project,
        f"import sys; sys.modules.update(dict.fromkeys({EXTRAS}))\n"
        "from stoker.cli import COMMANDS, main\n"
        "for name in COMMANDS: main([name, '--help'], 'stoker', standalone_mode=False)\n"
        "main(['demo'])",
    )
    assert all(f"Usage: stoker {name}" in done.stdout for name in COMMANDS), done.stderr
    assert done.returncode == 1 and done.stderr.startswith("error: the demo needs the 'demo' extra")


def test_a_supervisor_loads_nothing_heavy(project):
    loaded = python(project, "import sys, stoker.cli.worker; print(*sys.modules)").stdout.split()
    assert "stoker.worker.supervisor" in loaded
    assert not {"rich", *EXTRAS} & set(loaded)


def test_version_and_usage_errors(cli):
    assert cli("--version").startswith("stoker 0.")
    assert "Did you mean 'jobs'?" in cli.error("job")
    assert "not a duration" in cli.error("worker", "tasks", "--lease", "soon")
    assert "--processes" in cli.error("worker", "tasks", "--processes", 0)
    assert "it is empty" in cli.error("worker", "tasks", "--queues", "")
    assert "it is empty" in cli.error("jobs", "delete", "--all", "--url", "")


def test_a_misplaced_url_keeps_its_password(cli):
    for words in ["jobs"], ["jobs", "list"], ["jobs", "show"], ["jobs", "--url"], []:
        assert "hunter2" not in cli.error(*words, "mysql://me:hunter2@localhost/jobs")


@pytest.mark.parametrize("words", [["worker", "broken"], ["jobs", "--app", "broken.py"]])
def test_an_app_that_fails_to_load_shows_its_traceback_once(project, words):
    (project.folder / "broken.py").write_text("1 / 0\n")
    done = project.run(*words)
    assert done.returncode == 1
    assert (done.stderr.count("Traceback"), done.stderr.count('File "'), done.stderr.count("ZeroDivision")) == (1, 1, 1)


def test_reading_makes_no_store(cli, tmp_path, monkeypatch):
    for words in ["jobs"], ["queues"], ["workers"], ["flows"], ["schedules"], ["queues", "pause", "a"]:
        assert "there is no store at" in cli.error(*words)
    assert "CREATE TABLE" in cli("migrate", "--sql").upper()
    assert not list(tmp_path.iterdir())


def test_reading_makes_no_implicit_file(project):
    done = project.run("jobs", env={"STOKER_URL": ""})
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "STOKER_URL" in done.stderr
    assert not list(project.folder.iterdir())


def test_a_closed_pipe_is_quiet(project, app):
    app.enqueue_many(app.job("a", text="x" * 1000) for _ in range(500))
    words = [sys.executable, "-m", "stoker", "jobs", "--json", "--limit", "0"]
    with subprocess.Popen(words, env=project.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"[\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_any_script_prints_in_any_locale(project, app):
    app.enqueue(app.job("変換"))
    assert "\\u5909\\u63db" in project.run("jobs", env={"PYTHONIOENCODING": "latin-1"}).stdout


def test_flags_beat_the_code_and_the_environment(project):
    (project.folder / "own.py").write_text(
        "from stoker import Stoker\napp = Stoker('sqlite:///code.db', namespace='code')\n"
        "@app.task\ndef double(x: int): return 2 * x\n"
    )
    env, flags = {"STOKER_APP": "own"}, ["--url", "sqlite:///flag.db", "--namespace", "flag"]
    job_id = project.run("enqueue", "own.double", "--args", '{"x": 4}', *flags, env=env).stdout.strip()
    worker = project.run("worker", "--until-empty", "--max-memory", "1G", "--grace", "1m", *flags, env=env)
    assert worker.returncode == 0, worker.stderr
    app = Stoker(f"sqlite:///{project.folder}/flag.db", namespace="flag")
    assert app.get(job_id).result == 8
    app.close()
    assert [path.name for path in project.folder.glob("*.db")] == ["flag.db"]


def test_a_worker_without_an_app_says_that_it_is_a_relay(project):
    done = project.run("worker", "--until-empty")
    assert (
        done.returncode == 0 and done.stderr.count("only relays webhooks") == 1 and done.stderr.count("is ready") == 1
    )


@pytest.mark.parametrize("words", [("worker", "broken"), ("jobs", "--app", "broken")])
def test_the_traceback_of_a_broken_app_hides_its_stores_password(project, words):
    source = 'from stoker import Stoker\napp = Stoker("postgresql://me:hunter22@db.invalid/jobs", keep=-1)\n'
    (project.folder / "broken.py").write_text(source)
    done = project.run(*words)
    assert done.returncode == 1 and "me:***@db.invalid" in done.stderr and "hunter22" not in done.stderr
