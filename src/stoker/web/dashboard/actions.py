"""What the buttons do. Each action returns the name of the notice to show, if any."""

from collections.abc import Callable

from stoker.web.dashboard import sweeps
from stoker.web.dashboard.visit import Visit

Action = Callable[[Visit], str]

# A link carries only the name, so nobody can put words of their own on a page.
NOTICES = {
    "retried": "Retried.",
    "cancelled": "Cancelled.",
    "deleted": "The job was deleted.",
    "unchanged": "Nothing changed: it was no longer in a state that allows that.",
    "paused": "The queue is paused. It still takes new jobs, and those running finish.",
    "resumed": "The queue is running again.",
    "schedule-paused": "The schedule is paused.",
    "schedule-resumed": "The schedule is running again.",
    "schedule-run": "The schedule's work was enqueued.",
    "schedule-removed": "The schedule was removed.",
}


def _always(notice: str, act: Callable[[Visit], object]) -> Action:
    def action(visit: Visit) -> str:
        act(visit)
        return notice

    return action


ACTIONS: dict[str, Action] = {
    "retry": lambda visit: "retried" if visit.app.retry(visit["id"]) else "unchanged",
    "cancel": lambda visit: "cancelled" if visit.app.cancel(visit["id"]) else "unchanged",
    "delete": _always("deleted", lambda visit: visit.app.delete(visit["id"])),
    "pause": _always("paused", lambda visit: visit.app.pause(visit["queue"])),
    "resume": _always("resumed", lambda visit: visit.app.resume(visit["queue"])),
    "pause-schedule": _always("schedule-paused", lambda visit: visit.app.pause_schedule(visit["name"])),
    "resume-schedule": _always("schedule-resumed", lambda visit: visit.app.resume_schedule(visit["name"])),
    "run-schedule": _always("schedule-run", lambda visit: visit.app.run_schedule(visit["name"])),
    "remove-schedule": _always("schedule-removed", lambda visit: visit.app.remove_schedule(visit["name"])),
    "sweep": _always("", sweeps.start),
    "end-sweep": _always("", sweeps.end),
}
