"""`stoker enqueue`."""

import os
from typing import Any

import click

from stoker.cli import output
from stoker.cli.arguments import check_task, job_from, jobs_from, warn_if_unknown
from stoker.cli.common import DURATION, Parsed, Source, json_option, store_options
from stoker.cli.times import parse_deadline, parse_time
from stoker.client.app import Stoker
from stoker.model.specs import JobSpec


@click.command("enqueue")
@click.argument("task")
@click.option("--args", metavar="JSON", help="""The arguments by name, such as '{"path": "a.png"}'.""")
@click.option(
    "--file",
    "-f",
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
    help="A JSON Lines file with one job's arguments to a line; - for stdin.",
)
@click.option("--queue", metavar="NAME", help="Overrules the task's own queue.")
@click.option("--priority", type=int, metavar="N", help="From -100 to 100, higher first.")
@click.option("--delay", type=DURATION, help="Start no sooner than this from now, such as 30s, 2m or 1h.")
@click.option(
    "--at", type=Parsed("time", parse_time), help="Start no sooner than, say, '2030-03-01 09:00 Europe/Berlin'."
)
@click.option("--expires", type=Parsed("when", parse_deadline), help="Cancel it if unstarted by this duration or time.")
@click.option("--key", metavar="KEY", help="Makes a repeat of this command harmless. A file's jobs get KEY:1, KEY:2...")
@json_option
@store_options
def command(
    source: Source, task: str, args: str | None, file: str | None, key: str | None, as_json: bool, **options: Any
) -> None:
    """Add one job and print its id, or add all of a file's jobs or none.

    With --app or STOKER_APP, the task's name and the arguments' types are checked first.
    """
    if args is not None and file:
        raise click.UsageError("give --args or --file, not both")
    if options["delay"] is not None and options["at"]:
        raise click.UsageError("give --delay or --at, not both")
    app = source.open(create=True)
    check_task(app, task, bool(source.app))
    JobSpec(task, b"").options(key=key, **options)  # a bad option fails before a long file is read
    if file:
        _many(app, task, file, key, options, as_json)
    else:
        handle = app.enqueue(job_from(app, task, "{}" if args is None else args).options(key=key, **options))
        if as_json:
            output.print_json({"id": handle.id, "created": handle.created})
        else:
            output.say(handle.id)
            if not handle.created:
                output.note("An earlier job matched, so no new one was made.")
    if options["at"] and options["at"].timestamp() < app.store.now():
        output.note(f"--at is in the past, so there is no wait: {output.timestamp(options['at'], app.store.now())}.")
    warn_if_unknown(app, task)


def _many(app: Stoker, task: str, path: str, key: str | None, options: dict[str, Any], as_json: bool) -> None:
    name, size = ("stdin", None) if path == "-" else (path, os.path.getsize(path))
    with click.open_file(path, "rb") as file:
        if file.isatty():
            output.note("Type one JSON object to a line, then Ctrl-D.")
        with output.progress(f"Reading {name}", size, hidden=file.isatty()) as advance:
            jobs = [
                job.options(key=key and f"{key}:{number}", **options)
                for number, job in enumerate(jobs_from(app, task, file, name, advance), 1)
            ]
    with output.progress(f"Storing {output.count(len(jobs), 'job')}"):
        handles = app.enqueue_many(jobs)
    if as_json:
        output.print_json_list({"id": handle.id, "created": handle.created} for handle in handles)
        return
    created = sum(handle.created for handle in handles)
    matched = f"; {len(handles) - created:,} matched earlier ones" if created < len(handles) else ""
    output.say(f"Enqueued {output.count(created, 'job')}{matched}.")
