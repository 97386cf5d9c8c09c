"""`stoker doctor`: what is wrong, and what to do about it."""

import math
import sys
from collections.abc import Iterator

import click
from msgspec import Struct

from stoker.cli import output
from stoker.cli.common import Source, app_argument, json_option
from stoker.client.app import Stoker
from stoker.engine import notices, stats
from stoker.engine.draft import Draft
from stoker.model.alerts import ALERT_QUEUE, CALLBACK, Alert, Kind
from stoker.model.errors import InvalidInput, StoreError
from stoker.model.options import TaskRules
from stoker.model.stored import Finding
from stoker.policy.alerts import P99_NEEDS

ADVICE: dict[Kind, str] = {
    "silent": "See the stack. Cancel the job if it is stuck; if it is only slow, report progress or raise silence=.",
    "blocked": "Make the task a plain def, or move the blocking call into asyncio.to_thread.",
    "empty": "Find out why there was nothing to do. If that is normal, give the task allow_empty=True.",
    "backlog": "Add workers or processes, or allow a longer wait with app.queue(backlog=...).",
    "unserved": "Start a worker that has these tasks and serves this queue, or cancel the jobs.",
    "dead": "See `stoker jobs list --state dead`, mend the cause, then retry or delete the jobs.",
    "looping": "See the job's history with `stoker jobs show`; cancel it if what it waits for won't come.",
    "worker_lost": "Look for a kill, a lack of memory or a network fault there. Other workers rerun its jobs.",
    "schedule": "Keep a worker running, and make each run shorter than the interval or set overlap='allow'.",
}


class Timing(Struct):
    """Of a task's recent successes, in seconds."""

    task: str
    runs: int
    p50: float
    p99: float
    timeout: float | None
    suggested_timeout: int


class Diagnosis(Struct):
    ok: bool = True
    findings: list[Finding] = []
    alerts: list[Alert] = []
    tasks: list[Timing] = []


@click.command("doctor")
@app_argument
@click.option("--app", "-A", "named_app", hidden=True)
@json_option
def command(source: Source, named_app: str | None, as_json: bool) -> None:
    """Check the store's settings and the open alerts, and suggest timeouts. Exits with 1 on trouble."""
    app = Source(named_app or source.app, source.url, source.dispatch, source.namespace).open()
    diagnosis = diagnose(app)
    if as_json:
        output.print_json(diagnosis)
    else:
        _show(app.store.label, diagnosis)
    sys.exit(0 if diagnosis.ok else 1)


def diagnose(app: Stoker) -> Diagnosis:
    found = Diagnosis()
    try:
        found.findings += app.store.check()
        found.findings.append(Finding("ok", f"the schema is at version {app.store.migrate()}"))
        found.findings += _check_fleet(app)
        found.alerts, found.tasks = app.alerts(), _timings(app)
    except StoreError as error:
        # A store that was found unfit refuses every call for the same reason.
        if not any(one.level == "trouble" and one.message in str(error) for one in found.findings):
            advice = "Check the URL, and that the store is running and can be reached from here."
            found.findings.append(Finding("trouble", f"the store can't be used: {error}", advice))
    found.findings += [*_check_timeouts(found.tasks), *_check_alert_url()]
    found.ok = not found.alerts and all(one.level != "trouble" for one in found.findings)
    return found


def _check_fleet(app: Stoker) -> Iterator[Finding]:
    if live := sum(worker.lease_left > 0 for worker in app.workers()):
        yield Finding("ok", f"{output.count(live, 'worker')} running")
    else:
        yield Finding("warning", "no worker is running", "Start one with `stoker worker APP`.")
    for queue in sorted(app.store.survey().paused):
        effect = "@app.on_alert is not called" if queue == ALERT_QUEUE else "its jobs wait, and raise no alert"
        yield Finding("warning", f"the queue {queue} is paused, so {effect}", "Resume it with `stoker queues resume`.")
    for schedule in app.schedules():
        if schedule.retired:
            message = f"the schedule {schedule.name} is retired, as no live worker declares it"
            yield Finding("warning", message, "Start a worker that does, or drop it with `stoker schedules remove`.")


def _check_alert_url() -> Iterator[Finding]:
    try:
        notices.alert_url()
    except InvalidInput as error:
        yield Finding("trouble", str(error), "Correct it, or workers and servers won't start.")


def _timings(app: Stoker) -> list[Timing]:
    measured = {task: one.recent for task, one in stats.by_task(app.store).items() if not task.startswith(CALLBACK)}
    published = Draft(app.store)
    published.load(f"task:{task}" for task in measured)
    timings = []
    for task, runs in measured.items():
        if (p50 := runs.p50) is not None and (p99 := runs.p99) is not None:
            rules = app.task_rules.get(task) or published.get(f"task:{task}", TaskRules) or TaskRules(task)
            suggested = max(1, math.ceil(3 * p99))
            timings.append(Timing(task, runs.count, round(p50, 6), round(p99, 6), rules.timeout, suggested))
    return timings


def _check_timeouts(timings: list[Timing]) -> Iterator[Finding]:
    for one in timings:
        if one.runs >= P99_NEEDS and one.timeout and one.timeout < 1.5 * one.p99:
            message = (
                f"{one.task} has a timeout of {output.span(one.timeout)}, close to its p99 of {output.span(one.p99)}"
            )
            yield Finding("warning", message, f"Give it timeout={one.suggested_timeout}.")


def _show(label: str, diagnosis: Diagnosis) -> None:
    output.say(output.Styled(label, bold=True))
    for finding in diagnosis.findings:
        _show_finding(finding)
    for alert in diagnosis.alerts:
        job = f" (job {alert.job_id})" if alert.job_id else ""
        _show_finding(Finding("trouble", f"{alert.kind} alert: {alert.message}{job}", ADVICE[alert.kind]), alert.stack)
    if diagnosis.tasks:
        output.say()
        headers = "task", "runs", "p50", "p99", "timeout", "suggested timeout"
        output.table(headers, map(_row, diagnosis.tasks), right=headers[2:])
    troubles = len(diagnosis.alerts) + sum(one.level == "trouble" for one in diagnosis.findings)
    output.say("\n", f"Found {output.count(troubles, 'problem')}." if troubles else "All is well, with no open alerts.")


def _show_finding(finding: Finding, stack: str | None = None) -> None:
    output.say("  ", output.state(finding.level), " " * (9 - len(finding.level)), output.one_line(finding.message))
    for line in (stack or "").splitlines() + finding.advice.splitlines():
        output.say(" " * 11, line)


def _row(one: Timing) -> list[object]:
    spans = one.p50, one.p99, one.timeout, one.suggested_timeout
    return [one.task, one.runs, *(None if span is None else output.span(span) for span in spans)]
