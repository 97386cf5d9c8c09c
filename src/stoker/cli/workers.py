"""`stoker workers`."""

import click

from stoker.cli import output
from stoker.cli.common import Listing, Source, json_option, store_options
from stoker.model.info import WorkerInfo


@click.group("workers", cls=Listing)
def command() -> None:
    """List the workers."""


@command.command("list")
@json_option
@store_options
def list_workers(source: Source, as_json: bool) -> None:
    """List the workers, with the time left on their leases. CPU and memory include their children's."""
    app = source.open()
    workers, now = app.workers(), app.store.now()
    if as_json:
        output.print_json_list(workers)
    elif not workers:
        output.say("No workers are running. Start one with `stoker worker APP`.")
    else:
        headers = ["worker", "state", "up", "lease", "jobs", "cpu", "memory", "queues"]
        output.table(headers, [_row(worker, now) for worker in workers], right=["up", "lease", "cpu", "memory"])


def _row(worker: WorkerInfo, now: float) -> tuple[object, ...]:
    others = f" but {', '.join(worker.other_queues)}" if worker.other_queues else ""
    return (
        worker.id,
        output.state("lost" if worker.lease_left <= 0 else "draining" if worker.draining else "active"),
        output.span(now - worker.started),
        output.span(worker.lease_left) if worker.lease_left > 0 else None,
        worker.running,
        f"{worker.cpu + sum(child.cpu for child in worker.children):.0%}",
        output.size(worker.memory + sum(child.memory for child in worker.children)),
        f"all{others}" if worker.queues is None else ", ".join(worker.queues),
    )
