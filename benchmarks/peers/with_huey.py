"""Huey on SQLite, syncing each commit as Stoker does, and keeping no results."""

import os

from huey import SqliteHuey

from benchmarks.evidence import record

huey = SqliteHuey(filename=os.environ["BENCH_URL"], fsync=True, results=False)
task = huey.task()(record)


async def senders():
    return task, None
