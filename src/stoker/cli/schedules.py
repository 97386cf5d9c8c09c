"""`stoker schedules`."""

from typing import Any

import click

from stoker.cli import output
from stoker.cli.arguments import check_task, job_from, warn_if_unknown
from stoker.cli.common import DURATION, Listing, Source, json_option, store_options
from stoker.client.app import Stoker
from stoker.model.info import ScheduleInfo


@click.group("schedules", cls=Listing)
def command() -> None:
    """List, add, pause, run and remove schedules."""


@command.command("list")
@json_option
@store_options
def list_schedules(source: Source, as_json: bool) -> None:
    """List the schedules with their last and next runs."""
    app = source.open()
    schedules, now = app.schedules(), app.store.now()
    if as_json:
        output.print_json_list(schedules)
    elif not schedules:
        output.say("There are no schedules. Those declared in code appear when a worker starts.")
    else:
        output.table(["name", "when", "state", "from", "last", "next", "runs"], [_row(one, now) for one in schedules])


def _row(schedule: ScheduleInfo, now: float) -> tuple[object, ...]:
    return (
        schedule.name,
        f"every {output.span(schedule.every)}" if schedule.every else f"{schedule.cron} {schedule.tz}",
        output.state("retired" if schedule.retired else "paused" if schedule.paused else "active"),
        schedule.source,
        output.relative(schedule.last_run, now),
        output.relative(schedule.next_run, now),
        schedule.runs,
    )


def _next_run(app: Stoker, name: str) -> str:
    when = next((one.next_run for one in app.schedules() if one.name == name), None)
    return f"Its next run is at {output.timestamp(when, app.store.now())}." if when else "It is paused or retired."


@command.command()
@click.argument("name")
@click.argument("task")
@click.option("--cron", metavar="LINE", help="Such as '0 2 * * *' or @daily.")
@click.option("--tz", default="UTC", show_default=True, metavar="ZONE", help="The cron line's time zone.")
@click.option("--every", type=DURATION, help="An interval in place of --cron, such as 30s or 5m.")
@click.option("--args", default="{}", metavar="JSON", help="The arguments by name.")
@click.option("--queue", metavar="NAME", help="Overrules the task's own queue.")
@click.option("--priority", type=int, metavar="N", help="From -100 to 100, higher first.")
@click.option(
    "--missed",
    type=click.Choice(["latest", "skip", "all"]),
    default="latest",
    show_default=True,
    help="Which ticks to fire after downtime.",
)
@click.option(
    "--overlap",
    type=click.Choice(["skip", "allow"]),
    default="skip",
    show_default=True,
    help="What a tick does while the last run is unfinished.",
)
@store_options
def add(
    source: Source, name: str, task: str, args: str, queue: str | None, priority: int | None, **timing: Any
) -> None:
    """Store a schedule that runs TASK until it is removed. It replaces one of the same name."""
    if (timing["cron"] is None) == (timing["every"] is None):
        raise click.UsageError("give either --cron or --every")
    app = source.open(create=True)
    check_task(app, task, bool(source.app))
    app.add_schedule(name, job_from(app, task, args).options(queue=queue, priority=priority), **timing)
    output.say(f"Saved {name}. {_next_run(app, name)}")
    warn_if_unknown(app, task)


@command.command()
@click.argument("name")
@store_options
def pause(source: Source, name: str) -> None:
    """Stop a schedule from firing."""
    source.open().pause_schedule(name)
    output.say(f"Paused {name}.")


@command.command()
@click.argument("name")
@store_options
def resume(source: Source, name: str) -> None:
    """Let a paused schedule fire again, from its next tick."""
    app = source.open()
    app.resume_schedule(name)
    output.say(f"Resumed {name}. {_next_run(app, name)}")


@command.command()
@click.argument("name")
@store_options
def run(source: Source, name: str) -> None:
    """Run a schedule now, besides its ticks, and print the job's or flow's id."""
    output.say(source.open().run_schedule(name).id)


@command.command()
@click.argument("name")
@store_options
def remove(source: Source, name: str) -> None:
    """Remove a schedule that no live worker's code declares."""
    source.open().remove_schedule(name)
    output.say(f"Removed {name}.")
