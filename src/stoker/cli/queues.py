"""`stoker queues`."""

import click

from stoker.cli import output
from stoker.cli.common import Listing, Source, json_option, store_options
from stoker.client.app import Stoker
from stoker.model.stored import STATES, split_lane


@click.group("queues", cls=Listing)
def command() -> None:
    """List, pause and resume queues."""


@command.command("list")
@json_option
@store_options
def list_queues(source: Source, as_json: bool) -> None:
    """List the queues with their jobs by state, and how long the oldest ready job has waited."""
    app = source.open()
    counts, survey, now = app.counts(), app.store.survey(), app.store.now()
    waits: dict[str, float] = {}
    for head in survey.heads:
        queue = split_lane(head.lane)[0]
        waits[queue] = max(waits.get(queue, 0.0), now - head.due)
    queues = {name: counts.get(name) or dict.fromkeys(STATES, 0) for name in sorted({*counts, *survey.paused})}
    if as_json:
        output.print_json_list(
            {"name": name, "paused": name in survey.paused, "counts": states, "oldest_wait": waits.get(name)}
            for name, states in queues.items()
        )
    elif not queues:
        output.say("No queue has any jobs.")
    else:
        rows = [
            (
                output.Styled(f"{name} (paused)", "yellow") if name in survey.paused else name,
                *states.values(),
                output.span(waits[name]) if name in waits else None,
            )
            for name, states in queues.items()
        ]
        output.table(["queue", *STATES, "wait"], rows)


@command.command()
@click.argument("names", nargs=-1, required=True, metavar="QUEUE...")
@store_options
def pause(source: Source, names: tuple[str, ...]) -> None:
    """Stop workers from starting a queue's jobs. It still takes new ones."""
    app = source.open()
    known = _known(app)
    for name in names:
        app.pause(name)
        output.say(f"Paused {name}." + ("" if name in known else " No job is in a queue of that name yet."))


def _known(app: Stoker) -> set[str]:
    return {*app.counts(), *app.queue_rules, *(rules.queue for rules in app.task_rules.values())}


@command.command()
@click.argument("names", nargs=-1, required=True, metavar="QUEUE...")
@store_options
def resume(source: Source, names: tuple[str, ...]) -> None:
    """Let workers start a paused queue's jobs again."""
    app = source.open()
    paused = app.store.survey().paused
    for name in names:
        app.resume(name)
        output.say(f"Resumed {name}." if name in paused else f"{name} was not paused.")
