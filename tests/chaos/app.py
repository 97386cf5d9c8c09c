"""What the chaos workers run. Every run writes its start and end to a file, and returns its own name."""

import asyncio
import contextlib
import itertools
import json
import os
import sqlite3
import time

from stoker import Limit, Retry, Stoker, StoreUnavailable, current_job, group

CONCURRENCY = 2  # for each account
RATE, PACED_AT_ONCE = 20, 3
BROOD = 3
FAILURE = "on purpose"

app = Stoker()
_supervisor, _numbers = os.getppid(), itertools.count()


def now():
    """The machine's clock, which the skew leaves alone."""
    return time.clock_gettime(time.CLOCK_REALTIME)


def _write(*row):
    file = os.open(f"evidence-{os.getpid()}.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    try:
        os.write(file, json.dumps(row).encode() + b"\n")
    finally:
        os.close(file)


@contextlib.contextmanager
def _run(saw=None):
    job, start = current_job(), now()
    name = f"{os.getpid()}-{next(_numbers)}"
    _write("start", name, job.id, job.attempt, _supervisor, start, saw)
    try:
        yield name
    except BaseException as error:
        _write("end", name, now(), "failed" if str(error) == FAILURE else "stopped")
        raise
    _write("end", name, now(), "returned")


@app.task(name="plain")
def plain(label: str, seconds: float = 0):
    with _run() as name:
        if seconds:
            time.sleep(seconds)
        return name


@app.task(name="quick")
async def quick(label: str):
    with _run() as name:
        return name


@app.task(name="slow")
async def slow(label: str, seconds: float):
    with _run() as name:
        await asyncio.sleep(seconds)
        return name


@app.task(name="flaky", retry=Retry([0.2]))
def flaky(label: str):
    with _run() as name:
        if current_job().attempt == 1:
            raise ValueError(FAILURE)
        return name


@app.task(name="doomed", retry=Retry([0.1]))
async def doomed(label: str):
    with _run():
        raise ValueError(FAILURE)


@app.task(name="limited", limit=Limit(concurrency=CONCURRENCY, per="account"))
async def limited(label: str, account: int, seconds: float):
    with _run() as name:
        await asyncio.sleep(seconds)
        return name


@app.task(name="paced", limit=Limit(rate=f"{RATE}/s", concurrency=PACED_AT_ONCE))
async def paced(label: str):
    with _run() as name:
        return name


@app.task(name="gather")
async def gather(label: str):
    with _run(await current_job().ainputs()) as name:
        return name


def brood_of(label):
    return [f"{label}/{number}" for number in range(BROOD)]


@app.task(name="parent")
async def parent(label: str):
    with _run() as name:
        current_job().then(group(quick.job(child) for child in brood_of(label)))
        return name


@app.task(name="tick")
async def tick(schedule: str):
    with _run(current_job().scheduled_for.timestamp()) as name:
        return name


def connect(url):
    """A connection to the SQL store, and the errors that mean that it is away."""
    if url.startswith("sqlite"):
        return lambda: sqlite3.connect(url.removeprefix("sqlite:///"), timeout=5), sqlite3.OperationalError
    import psycopg

    return lambda: psycopg.connect(url, connect_timeout=5), psycopg.OperationalError


@app.task(name="charge")
def charge(label: str):
    job, (open_connection, away) = current_job(), connect(os.environ["CHAOS_SQL"])
    with _run() as name:
        while True:
            with contextlib.suppress(away, StoreUnavailable), contextlib.closing(open_connection()) as connection:
                if job.once("charge", connection=connection):
                    connection.execute(f"INSERT INTO effects VALUES ('{job.id}')")
                connection.commit()
                break
            time.sleep(0.1)
        time.sleep(0.1)  # room for a fault to strike between the effect and the job's success
        return name
