"""Stoker with its defaults."""

from benchmarks.app import app


async def senders():
    task = app.tasks["async"]
    app.counts()  # connects, as the others do before the clock starts
    return task.enqueue, lambda jobs: app.enqueue_many(map(task.job, jobs))
