"""Schedules, with their last and next runs."""

from stoker.engine import control
from stoker.web.dashboard.visit import Page, Slice, Visit

SCHEDULES = 50


def listing(visit: Visit) -> Page:
    text = visit["name"].strip()
    matching = [one for one in visit.app.schedules() if text.casefold() in f"{one.name}\n{one.runs}".casefold()]
    part = Slice(visit, matching, SCHEDULES)
    last = [one.last_id for one in part.shown if one.last_id]
    states: dict[str, str] = {job.id: job.state for job in visit.store.get(last, bodies=False)}
    flows = [one.last_id for one in part.shown if one.last_id and one.last_is_flow]
    states |= {id: flow.state for id in flows if (flow := control.read_flow(visit.store, id))}
    return Page("schedules", part=part, states=states, text=text)
