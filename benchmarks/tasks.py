"""The tasks that cases choose from. An app has only those that its case names, so none pays for another's features."""

import time

from benchmarks.evidence import record
from stoker import Limit, Retry, current_job

RATE_LIMIT = 100
TICK = 2


def plain(job: dict) -> None:
    record(job)


async def awaited(job: dict) -> None:
    record(job)


async def failing(job: dict) -> None:
    record(job)
    raise ValueError("this job always fails")


async def for_tenant(job: dict, tenant: int) -> None:
    record(job)


async def echo(number: int) -> int:
    return number


async def unrecorded(job: dict) -> None:
    """Fills a store without adding to the evidence."""


async def tick(number: int) -> None:
    record({"number": number, "sent": current_job().scheduled_for.timestamp()})


def render(job: dict) -> None:
    record(job)
    end = time.monotonic() + 600
    while time.monotonic() < end:
        sum(range(10**8))  # one native call, which keeps the GIL as a PDF renderer does


TASKS = {
    "async": (awaited, {}),
    "def": (plain, {}),
    "thread": (plain, {"run_in": "thread"}),
    "failing": (failing, {}),
    "dying": (failing, {"retry": Retry(delays=[]), "queue": "side"}),
    "fleeting": (awaited, {"keep": 0}),
    "echo": (echo, {}),
    "paced": (awaited, {"limit": Limit(rate=f"{RATE_LIMIT}/s")}),
    "tenant": (for_tenant, {"limit": Limit(concurrency=1, per="tenant")}),
    "parked": (unrecorded, {"limit": Limit(rate="1/h")}),
    "render": (render, {"queue": "media"}),
}


def declare(app, tasks=("async",), spread=(0, 1), schedules=0):
    """`spread` adds so many tasks, over so many queues."""
    for name in tasks:
        function, options = TASKS[name]
        app.task(function, name=name, **options)
    for number in range(spread[0]):
        app.task(awaited, name=f"task{number}", queue=f"queue{number % spread[1]}")
    if "render" in tasks:
        app.role("media", queues=["media"], processes=2)
    if schedules:
        task = app.task(tick, name="tick")
        for number in range(schedules):
            app.schedule(f"schedule{number}", task.job(number), every=TICK)
    return app
