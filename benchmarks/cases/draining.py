"""How fast a backlog drains, with one thing changed at a time."""

import statistics
from contextlib import closing, contextmanager

from benchmarks import figures
from benchmarks.evidence import batches, make
from tests.support.proxy import FaultProxy

PAYLOADS = {100: 30_000, 10_000: 15_000, 100_000: 3000, 1_000_000: 400}  # bytes: jobs, enough for many claims


def handlers(bench):
    """Drain with `def` and thread handlers, against `async def`."""
    for task in "def", "thread":
        bench.report(task, **bench.drain(30_000, task=task).figures(bench.plain))


def slots(bench):
    """Drain with 1, 10 and 1,000 slots."""
    for count in 1, 10, 1000:
        bench.report(f"--concurrency {count}", **bench.drain(30_000, "--concurrency", count).figures(bench.plain))


def payloads(bench):
    """Bulk enqueue and drain with payloads from 100 B to 1 MB."""
    for payload, count in PAYLOADS.items():
        with bench.site() as site:
            bulk = site.fill(bench.size(count), payload=payload)
            drain = site.drain(bench.size(count))
        flow = drain.rate * payload / figures.MEGABYTE
        bench.report(f"{payload:,} B", **drain.figures(), mb_per_s=flow, bulk_per_s=bulk, peak_mb=max(drain.memory))


def queues(bench):
    """Drain with jobs spread evenly over 10 and 100 queues, and over 500 tasks."""
    count = bench.size(30_000)
    for tasks, queues in (10, 10), (100, 100), (500, 1), (500, 100):
        with bench.site(spread=(tasks, queues)) as site:
            for numbers in batches(count):
                site.app.enqueue_many([site.app.tasks[f"task{n % tasks}"].job(make(n)) for n in numbers])
            bench.report(f"{tasks} tasks in {queues} queues", **site.drain(count).figures(bench.plain))


def workers(bench):
    """Drain with 1 to 16 workers, all started before the backlog is released."""
    with bench.site() as site:
        fleet = []
        for count in 1, 2, 4, 16:
            fleet += site.workers(count=count - len(fleet))
            drain = site.release(fleet, bench.size(40_000))
            bench.report(f"{count} workers", **drain.figures(bench.plain))
            site.wait_for_starts(bench.size(40_000))


def round_trip(bench):
    """Drain and latency with 1 ms added to each round trip, against the same proxy adding none."""
    for delay in 0, 0.001:
        with bench.site() as site, FaultProxy(site.store.port) as proxy:
            site.fill(count := bench.size(30_000))
            site.use(proxy.route(site.store.url))
            proxy.delay(delay)
            drain = site.drain(count)
            site.wait_for_starts(count)
            bench.report(f"{1000 * delay:g} ms added", **drain.figures(bench.plain), **site.trickle(bench.size(50)))


def failing(bench):
    """Drain when every job raises, is logged, and is scheduled for a retry."""
    bench.report("all jobs fail", **bench.drain(20_000, task="failing").figures(bench.plain))


def retention(bench):
    """Drain while the worker purges each job as soon as it has ended."""
    count = bench.size(150_000)
    with bench.site("fleeting") as site:
        site.fill(count, "fleeting")
        drain = site.drain(count, window=6)
        purged = count - sum(site.app.store.counts().values())
        bench.report("keep=0", **drain.figures(bench.plain), purged=purged)


@contextmanager
def open_transaction(site):
    """While it lasts, PostgreSQL can clear away no dead row."""
    with closing(site.store.connect()) as connection:
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        connection.execute("SELECT pg_current_xact_id()")
        yield


def long_transaction(bench):
    """Drain on PostgreSQL while another transaction stays open, and dead rows pile up."""
    with bench.site() as site, open_transaction(site):
        site.fill(count := bench.size(150_000))
        drain = site.drain(count, window=8)
        last = figures.rate(drain.starts[-len(drain.starts) // 5 :])
        bench.report("open throughout", **drain.figures(bench.plain), last_fifth_per_s=last)


def watch(bench):
    """What alerts and metrics cost: drains with them on, off, off and on."""
    drains = {"stoker": [], "benchmarks.unwatched": []}
    for program in *drains, *reversed(drains):
        drains[program].append(drain := bench.drain(100_000, program=program))
        bench.report("on" if program == "stoker" else "off", **drain.figures())
    on, off = (statistics.mean(drain.rate for drain in pair) for pair in drains.values())
    bench.report("cost", percent_of_rate=100 * (1 - on / off))
