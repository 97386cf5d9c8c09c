"""Enqueueing from Python and from the command line, with no worker running."""

import asyncio
import itertools
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from benchmarks.evidence import make
from benchmarks.site import APP


def enqueue(bench):
    """Sync, async, 100 coroutines, 8 threads, keyed, in the caller's transaction, and in bulk."""
    with bench.site() as site:
        app, task, numbers = site.app, site.app.tasks["async"], itertools.count()

        def measure(label, produce):
            before, cpu, start = site.count("ready"), time.process_time(), time.perf_counter()
            produce(start + bench.seconds(1))
            took, cpu = time.perf_counter() - start, time.process_time() - cpu
            stored = site.count("ready") - before
            bench.report(label, per_s=stored / took, producer_cpu_us=1e6 * cpu / stored)

        def jobs(end):
            yield task.job(make(next(numbers)))
            while time.perf_counter() < end:
                yield task.job(make(next(numbers)))

        def one_by_one(end):
            for job in jobs(end):
                app.enqueue(job)

        def keyed(end):
            for job in jobs(end):
                app.enqueue(job.options(key=f"key{next(numbers)}"))

        def threaded(end):
            with ThreadPoolExecutor(8) as threads:
                list(threads.map(one_by_one, [end] * 8))

        async def awaiting(end):
            for job in jobs(end):
                await app.aenqueue(job)

        async def concurrent(end):
            await asyncio.gather(*(awaiting(end) for _ in range(100)))

        def joined(end):
            with closing(site.store.connect()) as connection:
                for job in jobs(end):
                    app.enqueue(job, connection=connection)
                    connection.commit()

        task.enqueue(make(0))
        measure("sync", one_by_one)
        measure("async, one at a time", lambda end: asyncio.run(awaiting(end)))
        measure("async, 100 at once", lambda end: asyncio.run(concurrent(end)))
        measure("8 threads sharing an app", threaded)
        measure("keyed", keyed)
        if site.store.connect:
            measure("connection=, a commit each", joined)
        measure("enqueue_many", lambda _: site.fill(bench.size(30_000)))


def from_file(bench):
    """`stoker enqueue --file`, from the start of the command to its exit."""
    count = bench.size(50_000)
    with bench.site() as site:
        path = site.folder / "jobs.jsonl"
        path.write_text("".join(json.dumps({"job": make(number)}) + "\n" for number in range(count)))
        start = time.perf_counter()
        site.run(sys.executable, "-m", "stoker", "enqueue", "async", "--app", APP, "--file", path)
        took = time.perf_counter() - start
        bench.report("--file", per_s=site.count("ready") / took, jobs=site.count("ready"))
