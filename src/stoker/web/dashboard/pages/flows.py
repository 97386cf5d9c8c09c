"""Flows: the listing, and one flow as a graph above its jobs."""

from itertools import islice

from stoker.client.handle import FlowInfo
from stoker.engine import control, flow_tree
from stoker.model.errors import InvalidInput
from stoker.model.ids import is_id
from stoker.model.values import brief
from stoker.web.dashboard import graph
from stoker.web.dashboard.rows import PAGE, rows
from stoker.web.dashboard.visit import Page, Visit

FLOWS = 25
WIDTH, UNFOLDED_WIDTH = 6, 40


def listing(visit: Visit) -> Page:
    found = list(islice(flow_tree.flows(visit.store, visit.cursor("before")), FLOWS + 1))
    flows = [(id, flow, flow_tree.first_task(visit.store, id), flow_tree.counts_of(flow)) for id, flow in found[:FLOWS]]
    return Page("flows", flows=flows, before=visit["before"], older=flows[-1][0] if found[FLOWS:] else "")


def detail(visit: Visit) -> Page:
    store, after, unfolded = visit.store, visit["after"], bool(visit["unfold"])
    if not (after.isascii() and after.isprintable() and len(after) < 200):
        raise InvalidInput(f"after= takes the place of a job in the flow, not {brief(after)}")
    # get_flow would first do the workers' part and bring the flow up to date, which can take a while.
    stored = control.read_flow(store, visit["id"]) if is_id(visit["id"]) else None
    flow = FlowInfo(visit.app, visit["id"], stored) if stored else visit.app.get_flow(visit["id"])
    root = flow_tree.tree(store, flow.id, UNFOLDED_WIDTH if unfolded else flow_tree.SHOWN)
    members = store.members(f"{flow.id}/", after, PAGE + 1)
    ids = [*([] if after else [flow.id]), *(id for _, id in members[:PAGE])]
    return Page(
        "flow",
        flow=flow,
        task=flow_tree.first_task(store, flow.id),
        shape=root and graph.draw(store, root, WIDTH, unfolded),
        unfolded=unfolded,
        foldable=sum(flow.counts.values()) > WIDTH,
        rows=rows(store, sorted(store.get(ids, bodies=False), key=lambda job: job.id), visit.now),
        after=after,
        more=members[PAGE - 1][0] if members[PAGE:] else "",
    )
