"""`stoker jobs`."""

import json
import sys
from collections.abc import Callable, Sequence
from typing import Any

import click

from stoker.cli import output
from stoker.cli.common import F, Listing, Source, json_option, limit_option, store_options
from stoker.cli.output import Styled
from stoker.client.app import Stoker
from stoker.engine import control, reads
from stoker.engine.catalog import Catalog
from stoker.model.details import Progress
from stoker.model.errors import InvalidInput, NotFound
from stoker.model.ids import is_id
from stoker.model.info import JobInfo
from stoker.model.stored import FINAL, STATES, Job

LONGEST_VALUE = 2000


@click.group("jobs", cls=Listing)
def command() -> None:
    """List, show, retry, cancel and delete jobs."""


def _filters(function: F) -> F:
    click.option("--task", metavar="NAME", help="Only this task's jobs.")(function)
    click.option("--queue", metavar="NAME", help="Only this queue's jobs.")(function)
    click.option("--state", type=click.Choice(STATES, case_sensitive=False))(function)
    return function


def _selection(function: F) -> F:
    click.option("--all", "everything", is_flag=True, help="Needed when no id or filter is given.")(function)
    return click.argument("ids", nargs=-1, metavar="[ID]...")(_filters(function))


@command.command("list")
@_filters
@limit_option(20)
@click.option("--before", metavar="ID", help="Start after this job, for the next page.")
@json_option
@store_options
def list_jobs(source: Source, limit: int | None, before: str | None, as_json: bool, **filters: str | None) -> None:
    """List jobs, newest first."""
    app = source.open()
    jobs = app.jobs(limit=limit, before=before, **filters)
    if as_json:
        output.print_json_list(jobs)
        return
    now = app.store.now()
    rows = [
        (job.id, output.state(job.state), job.task, job.queue, output.relative(job.created, now), _gist(job, now))
        for job in jobs
    ]
    if not rows:
        output.say("No jobs match." if before or any(filters.values()) else "There are no jobs.")
        return
    output.table(["id", "state", "task", "queue", "created", "detail"], rows)
    if len(rows) == limit and (total := _total(app, reads.Filter(**filters))) > len(rows):
        output.note(f"{len(rows):,} of {total:,}. For more, raise --limit or add --before {rows[-1][0]}")


def _total(app: Stoker, where: reads.Filter) -> int:
    return sum(where.counts(app.store).values())


def _gist(job: JobInfo, now: float) -> str:
    if job.state == "running" and job.progress:
        gist = _progress(job.progress)
    elif job.state == "scheduled":
        gist = f"{output.relative(job.due, now)}: {job.error or _value(job.args)}"
    else:
        gist = job.error if job.error and job.state in ("dead", "cancelled") else _value(job.args)
    return output.shorten(gist[:400], 100)


def _value(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _progress(progress: Progress) -> str:
    total = "" if progress.total is None else f" of {output.amount(progress.total)}"
    return f"{output.amount(progress.done)}{total} {progress.message}".rstrip()


@command.command()
@click.argument("id")
@json_option
@store_options
def show(source: Source, id: str, as_json: bool) -> None:
    """Show a job with its attempts, tracebacks and logs."""
    app = source.open()
    try:
        job = app.get(id)
    except NotFound:
        if is_id(id) and control.read_flow(app.store, id):
            raise NotFound(f"{id} is a flow; use `stoker flows show {id}`") from None
        raise
    if as_json:
        output.print_json(job)
        return
    now = app.store.now()
    output.fields(
        {
            "id": job.id,
            "state": output.state(job.state),
            "task": job.task,
            "queue": job.queue,
            "priority": job.priority or None,
            "key": job.key,
            "flow": job.flow_id,
            "created": output.timestamp(job.created, now),
            "due": output.timestamp(job.due, now) if job.state == "scheduled" else None,
            "ended": output.timestamp(job.ended, now),
            "args": _within_reason(job.args),
            "result": _within_reason(job.result) if job.state == "succeeded" else None,
            "progress": job.progress and _progress(job.progress),
            "tallies": output.tallies(job.tallies) or None,
            "error": job.error,
        }
    )
    for number, attempt in enumerate(job.attempts, 1):
        took = output.span((attempt.end.timestamp() if attempt.end else now) - attempt.start.timestamp())
        how = f" {'after' if attempt.end else 'for'} {took} on {output.one_line(attempt.worker)}"
        output.say("\n", Styled(f"Attempt {number}: ", bold=True), output.state(attempt.outcome), how)
        output.say(f"  Started {output.timestamp(attempt.start, now)}")
        for title, text in ("Error", attempt.traceback or attempt.error), ("Log", attempt.log):
            if text:
                output.say(f"  {title}:")
                output.block(text)


def _within_reason(value: Any) -> str:
    text = _value(value)
    return text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]}... (--json has all of it)"


@command.command()
@_selection
@store_options
def retry(source: Source, ids: tuple[str, ...], everything: bool, **filters: str | None) -> None:
    """Run dead or cancelled jobs again, or scheduled ones now.

    Without ids or --state, it takes only dead jobs.
    """
    if filters["state"] not in (None, "dead", "cancelled", "scheduled"):
        raise click.UsageError("only dead, cancelled and scheduled jobs can be retried")
    app = _open_for(source, ids, everything, filters)
    if ids:
        _each(app, ids, app.retry, "Retried")
    else:
        _all(app, _wanted(filters, ["dead"]), control.retry, "Retrying", "Retried")


@command.command()
@_selection
@store_options
def cancel(source: Source, ids: tuple[str, ...], everything: bool, **filters: str | None) -> None:
    """Cancel jobs, stopping any that are running."""
    if filters["state"] in FINAL:
        raise click.UsageError(f"{filters['state']} jobs have ended; to remove them, use `stoker jobs delete`")
    app = _open_for(source, ids, everything, filters)
    if ids:
        _each(app, ids, app.cancel, "Cancelled")
    else:
        # In the order in which jobs pass through them, so that none slips past.
        unfinished = [state for state in STATES if state not in FINAL]
        _all(app, _wanted(filters, unfinished), control.cancel, "Cancelling", "Cancelled")


@command.command()
@_selection
@click.option("--yes", "-y", is_flag=True, help="Don't ask first, as it does on a terminal.")
@store_options
def delete(source: Source, ids: tuple[str, ...], everything: bool, yes: bool, **filters: str | None) -> None:
    """Remove jobs for good, stopping any that are running."""
    app, where = _open_for(source, ids, everything, filters), reads.Filter(**filters)

    def remove(id: str) -> bool:
        app.delete(id)
        return True

    if ids:
        _each(app, ids, remove, "Deleted")
        return
    total = _total(app, where)
    if total and not yes and sys.stdin.isatty():
        click.confirm(f"Delete {output.count(total, 'job')} for good?", abort=True, err=True)
    if _all(app, [where], control.delete, "Deleting", "Deleted") < total and _total(app, where):
        output.note("Jobs of flows that are still running were kept; cancel those flows first.")


def _open_for(source: Source, ids: Sequence[str], everything: bool, filters: dict[str, str | None]) -> Stoker:
    filtered = everything or any(value is not None for value in filters.values())
    if ids and filtered:
        raise click.UsageError("give ids or filters, not both")
    if not ids and not filtered:
        raise click.UsageError("say which jobs: give ids, or --state, --queue or --task, or else --all")
    return source.open()


def _wanted(filters: dict[str, str | None], states: Sequence[str]) -> list[reads.Filter]:
    return [reads.Filter(**filters | {"state": state}) for state in states if not filters["state"]] or [
        reads.Filter(**filters)
    ]


def _each(app: Stoker, ids: Sequence[str], act: Callable[[str], bool], done: str) -> None:
    """One id that can't be acted on doesn't hold up the others."""
    problems = []
    for id in dict.fromkeys(ids):
        try:
            if act(id):
                output.say(f"{done} {id}.")
            else:
                found = app.store.get([id], bodies=False)
                state = found[0].state if found else app.get_flow(id).state
                problems.append(f"{id} was not {done.lower()}: its state is {state}")
        except (NotFound, InvalidInput) as error:
            problems.append(str(error))
    if problems:
        raise InvalidInput(problems[0] + (f" (and {len(problems) - 1:,} more failed)" if problems[1:] else ""))


def _all(
    app: Stoker, wanted: list[reads.Filter], act: Callable[[Catalog, list[Job]], int], doing: str, done: str
) -> int:
    changed = 0
    with output.progress(doing, sum(_total(app, where) for where in wanted)) as advance:
        for where in wanted:
            for page in reads.pages(app.store, where):
                changed += act(app.catalog, page)
                advance(len(page))
    output.say(f"{done} {output.count(changed, 'job')}.")
    return changed
