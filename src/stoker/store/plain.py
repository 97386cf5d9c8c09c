"""Spots the commonest commits, for which each store has a short path."""

from stoker.model.stored import Change, NewJob


def only_adds(change: Change) -> bool:
    return not (change.moves or change.writes or change.signal or change.handled or change.caps)


def plain_job(change: Change, longest: int) -> NewJob | None:
    """The change's one job, if it is ready now, its bodies are at most so long, and nothing comes with it."""
    if len(change.jobs) != 1 or not only_adds(change):
        return None
    job = change.jobs[0]
    if job.state != "ready" or job.due or job.hold or job.member:
        return None
    return job if len(job.payload) <= longest and len(job.spec) <= longest else None
