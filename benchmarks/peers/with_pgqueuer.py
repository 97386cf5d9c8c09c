"""PgQueuer on asyncpg and uvloop. Run as a program, this is its worker."""

import json
import os

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, PgQueuer, Queries

from benchmarks.evidence import record


async def connect():
    return AsyncpgDriver(await asyncpg.connect(os.environ["BENCH_URL"]))


async def senders():
    enqueue = Queries(await connect()).enqueue

    def many(jobs):
        return enqueue(["record"] * len(jobs), [json.dumps(job).encode() for job in jobs], [0] * len(jobs))

    return lambda job: enqueue("record", json.dumps(job).encode()), many


async def handle(job):
    record(json.loads(job.payload))


async def work():
    worker = PgQueuer(await connect())
    worker.entrypoint("record")(handle)
    await worker.run(batch_size=int(os.environ["BENCH_SLOTS"]))


if __name__ == "__main__":
    uvloop.run(work())
