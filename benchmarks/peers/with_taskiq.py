"""Taskiq on Redis Streams, keeping no results."""

import os

from taskiq_redis import RedisStreamBroker

from benchmarks.evidence import record

# From the stream's beginning, since the backlog is there before the worker.
broker = RedisStreamBroker(os.environ["BENCH_URL"], consumer_id="0")


@broker.task(task_name="record")
async def task(job):
    record(job)


async def senders():
    await broker.startup()
    return task.kiq, None
