import itertools
import sys
from datetime import UTC, datetime

import pytest

from stoker import InvalidInput, Stoker
from stoker.cli.arguments import jobs_from

sqlite = pytest.mark.stores("sqlite")


@pytest.fixture
def tasks(project, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return project.write(
        """
        from decimal import Decimal

        @app.task(queue="money")
        def charge(order: int, amount: Decimal = Decimal(0)):
            return str(amount)
        """
    )


def test_one_job_with_its_options(cli, app):
    words = ["enqueue", "mail", "--args", '{"to": "é"}', "--queue", "q", "--priority", -5, "--key", "k"]
    first = cli.json(*words, "--at", "2130-03-25 14:00 UTC", "--expires", "2131-01-01T00:00Z")
    job = app.get(first["id"])
    assert (job.args, job.queue, job.priority, job.key, job.state) == ({"to": "é"}, "q", -5, "k", "scheduled")
    assert job.due == datetime(2130, 3, 25, 14, tzinfo=UTC)
    assert cli.json(*words) == {"id": job.id, "created": False}
    assert "other arguments" in cli.error("enqueue", "mail", "--key", "k")


@sqlite
def test_bad_options_write_nothing(cli, app):
    for flags, reason in (
        (["--priority", 101], "-100 to 100"),
        (["--delay", "nan"], "not a duration"),
        (["--at", "2130-03-25 14:00"], "no time zone"),
        (["--delay", 1, "--at", "2130-03-25 14:00Z"], "not both"),
        (["--args", "[1]"], "one JSON object"),
        (["--args", ""], "not JSON"),
        (["--file", "missing.jsonl"], "does not exist"),
    ):
        assert reason in cli.error("enqueue", "mail", *flags)
    assert app.counts() == {}


@sqlite
def test_a_task_that_no_worker_has_had_gets_a_warning(cli):
    assert "No worker has had the task 'mial'" in cli.run("enqueue", "mial").stderr


@sqlite
def test_the_app_checks_names_and_types_and_numbers_keep_their_digits(cli, project, tasks):
    assert "did you mean tasks.charge?" in cli.error("enqueue", "charge", "--app", "tasks")
    words = ["enqueue", "tasks.charge", "--app", "tasks"]
    assert "line 2: tasks.charge, argument 'order'" in cli.error(*words, "-f", "-", input='{"order":1}\n{"order":"2"}')
    job_id = cli(*words, "--args", '{"order": 1, "amount": 12345678901234567.10}').strip()
    project.drain()
    assert [(job.id, job.queue, job.result) for job in tasks.app.jobs()] == [(job_id, "money", "12345678901234567.10")]


@sqlite
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\n\n  \n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_is_read_however_it_was_saved(cli, app, tmp_path, ending, encoding):
    (tmp_path / "jobs.jsonl").write_bytes(ending.join(['{"n": "é"}', ' { "n" : "a\u2028b" }\t']).encode(encoding))
    made = cli.json("enqueue", "mail", "--file", tmp_path / "jobs.jsonl")
    assert [app.get(one["id"]).args for one in made] == [{"n": "é"}, {"n": "a\u2028b"}]


@sqlite
def test_a_bad_line_is_named_and_nothing_is_written(cli, app):
    for line, reason in (
        (b"{'n': 1}", "not JSON"),
        (b'{"n": 1} {"n": 2}', "extra data"),
        (b'[{"n": 1}]', "one whole object to a line"),
        (b"7", "one JSON object"),
        (b'{"n": NaN}', "can't hold NaN"),
        (b'{"n": 1e999}', "can't carry"),
        (b'{"n": "\\ud800"}', "can't carry"),
        (b'{"n": 1, "n": 2}', "given twice"),
        (b'{"n": "\xe9"}', "not UTF-8"),
        (b'{"n": "' + b"x" * 2**20 + b'"}', "size limit"),
        (b'{"n": ' + b"[" * 200 + b"]" * 200 + b"}", "nested"),
        (b'{"n": ' + b"[" * 100_000, "nested"),
    ):
        error = cli.error("enqueue", "mail", "--file", "-", input=b'{"n": 0}\n\n' + line + b'\n{"n": 3}\n')
        assert "line 3: " in error and reason in error
    assert app.counts() == {}


def test_a_file_with_a_key_can_be_sent_twice(cli, app):
    words, lines = ["enqueue", "mail", "--file", "-", "--key", "march", "--delay", "1h"], "{}\n{}\n"
    assert cli(*words, input=lines) == "Enqueued 2 jobs.\n"
    assert cli(*words, input=lines + "{}") == "Enqueued 1 job; 2 matched earlier ones.\n"
    assert app.counts()["default"]["scheduled"] == 3


@pytest.mark.parametrize(("content", "reason"), [(b"{}\n", "line 11: the limit is 10 jobs"), (b"x", "line 1: .* size")])
def test_reading_stops_at_the_limit(tmp_path, content, reason):
    (tmp_path / "long").write_bytes(content * 1_000_000)
    app = Stoker(f"sqlite:///{tmp_path}/jobs.db", max_batch=10, max_payload=100)
    read = []
    with open(tmp_path / "long", "rb") as file, pytest.raises(InvalidInput, match=reason):
        list(itertools.islice(jobs_from(app, "mail", file, "long", read.append), 100))
    assert sum(read) < 1000
