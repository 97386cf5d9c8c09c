"""Small questions that tests ask about jobs and processes."""

import signal
import sqlite3
from contextlib import closing

import psutil

from tests.support.waiting import wait_until


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def outcomes(job):
    return [attempt.outcome for attempt in job.attempts]


def freeze(project, worker):
    """SIGSTOPs a supervisor. One frozen in mid-write would hold SQLite's only lock, so that moment is avoided."""
    if project.backend.kind != "sqlite":
        worker.signal(signal.SIGSTOP)
        return
    with closing(sqlite3.connect(project.app.store.path, timeout=30, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        worker.signal(signal.SIGSTOP)
        wait_until(lambda: psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED)


def most_at_once(marks):
    """The highest number of runs that lay between their "start" and "end" marks together."""
    now = most = 0
    for mark in marks:
        now += {"start": 1, "end": -1}.get(mark.event, 0)
        most = max(most, now)
    return most
