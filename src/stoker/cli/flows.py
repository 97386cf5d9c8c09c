"""`stoker flows`."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import click

from stoker.cli import output
from stoker.cli.common import Listing, Source, json_option, limit_option, store_options
from stoker.cli.output import Styled
from stoker.client.app import Stoker
from stoker.engine import control, flow_tree
from stoker.engine.flow_tree import Node
from stoker.model.errors import InvalidInput, NotFound
from stoker.model.values import moment
from stoker.policy.flows import Flow

Line = list[str | Styled]


@click.group("flows", cls=Listing)
def command() -> None:
    """List, show, cancel and retry flows."""


@command.command("list")
@click.option("--state", type=click.Choice(["running", "succeeded", "dead", "cancelled"], case_sensitive=False))
@limit_option(20)
@json_option
@store_options
def list_flows(source: Source, state: str | None, limit: int | None, as_json: bool) -> None:
    """List flows, newest first."""
    app = source.open()
    matching = ((id, flow) for id, flow in flow_tree.flows(app.store) if state in (None, flow.state))
    flows = (_summary(app, id, flow) for id, flow in islice(matching, limit))
    if as_json:
        output.print_json_list(flows)
        return
    now = app.store.now()
    rows = [
        (
            flow["id"],
            output.state(flow["state"]),
            flow["task"],
            f"{flow['counts']['succeeded']:,}/{sum(flow['counts'].values()):,}",
            output.relative(flow["created"], now),
            output.tallies(flow["tallies"]) or None,
        )
        for flow in flows
    ]
    if not rows:
        output.say("No flows match." if state else "There are no flows.")
        return
    output.table(["id", "state", "task", "done", "created", "tallies"], rows, right=["done"])
    if next(matching, None):
        output.note(f"These are the newest {len(rows):,}. For more, raise --limit.")


def _summary(app: Stoker, id: str, flow: Flow) -> dict[str, Any]:
    return {
        "id": id,
        "state": flow.state,
        "task": flow_tree.first_task(app.store, id),
        "key": flow.key,
        "counts": flow_tree.counts_of(flow),
        "tallies": flow.tallies,
        "created": moment(flow.created),
        "ended": moment(flow.ended) if flow.ended else None,
    }


@command.command()
@click.argument("id")
@limit_option(flow_tree.SHOWN, "The most members of each group to show")
@json_option
@store_options
def show(source: Source, id: str, limit: int | None, as_json: bool) -> None:
    """Show a flow as a tree. A large group is folded to its dead and running jobs, then its first ones."""
    app = source.open()
    flow = app.get_flow(id)
    root = flow_tree.tree(app.store, id, limit)
    if root is None:
        raise NotFound(f"flow {id} has just passed its time to keep")
    if as_json:
        output.print_json(root)
        return
    now = app.store.now()
    output.fields(
        {
            "id": id,
            "state": output.state(root.state),
            "key": flow.key,
            "created": output.timestamp(flow.created, now),
            "ended": output.timestamp(flow.ended, now),
            "size": _counts(root),
            "tallies": output.tallies(root.tallies) or None,
        }
    )
    output.say()
    # Most flows are one chain, whose own line would only repeat the heading.
    alone = len(root.children) == 1 and root.children[0].kind == "chain" and not root.folded
    for line in _branches(root.children[0] if alone else root, ""):
        output.say(*line)


def _counts(node: Node) -> str:
    if node.size == node.counts.get(node.state, node.counts["unfinished"]):  # its state says the rest
        return output.count(node.size, "job")
    return ", ".join(f"{number:,} {state}" for state, number in node.counts.items() if number)


def _branches(node: Node, indent: str) -> Iterator[Line]:
    for number, child in enumerate(node.children, 1):
        last = number == len(node.children) and not node.folded
        title = child.name
        if child.kind == "stage" and len(child.children) == 1 and not child.folded:
            child = child.children[0]
            title = f"{title}: {child.name}"
        details = child.id or _counts(child), output.tallies(child.tallies), output.shorten(child.error or "", 100)
        yield [
            indent + ("└─ " if last else "├─ "),
            Styled(f"{title}  ", bold=True),
            output.state(child.state),
            *(f"  {output.one_line(detail)}" for detail in details if detail),
        ]
        yield from _branches(child, indent + ("   " if last else "│  "))
    if node.folded and node.children:
        yield [f"{indent}└─ and {output.count(node.folded, 'more job')}"]


@command.command()
@click.argument("id")
@store_options
def cancel(source: Source, id: str) -> None:
    """Cancel every unfinished job of a flow."""
    app = source.open()
    if (state := app.get_flow(id).state) != "running":
        raise InvalidInput(f"flow {id} has already ended: its state is {state}")
    with output.progress("Cancelling"):
        control.cancel_flow(app.catalog, id)
    output.say(f"Cancelled flow {id}.")


@command.command()
@click.argument("id")
@store_options
def retry(source: Source, id: str) -> None:
    """Resume a flow from where it failed or was cancelled."""
    app = source.open()
    counts = app.get_flow(id).counts
    if not (counts["dead"] or counts["cancelled"]):
        raise InvalidInput(f"flow {id} has no dead or cancelled job to retry")
    with output.progress("Resuming"):
        control.retry_flow(app.catalog, id)
    output.say(f"Resumed flow {id}.")
