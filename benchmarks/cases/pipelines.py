"""Roles, flows, limits and schedules."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from benchmarks import figures
from benchmarks.bench import WHOLE
from benchmarks.evidence import batches, make
from benchmarks.tasks import RATE_LIMIT
from stoker import chain, group
from stoker.policy.limits import BURST


def roles(bench):
    """Small jobs' latency and the lease left, while renders pin every child of the media role."""
    with bench.site("render", "async", "def") as site, ThreadPoolExecutor(1) as thread:
        site.fill(2, "render")
        site.workers()
        site.wait_for_starts(2)
        for task in "async", "def":
            trickle, left = thread.submit(site.trickle, bench.size(150), task), []
            while not (left and trickle.done()):
                left += [worker.lease_left for worker in site.app.workers()] or [0.0]
                time.sleep(0.1)
            bench.report(f"small {task} jobs", **trickle.result(), least_lease_left_s=min(left))


def fan_in(bench):
    """A group with one job after it, at two sizes; timed from the first member's start to that job's."""
    for size in bench.size(25_000), bench.size(100_000):
        with bench.site() as site:
            job, start = site.app.tasks["async"].job, time.perf_counter()
            members = size - 1  # the job after them counts towards a flow's limit too
            site.app.enqueue(chain(group(job(make(number)) for number in range(members)), job(make(members))))
            stored = time.perf_counter() - start
            drain = site.drain(size, window=WHOLE)
        first, last = drain.starts[0], drain.starts[-1]
        assert last.number == members, "the job after the group started before one of its members"
        took = last.time - first.time
        bench.report(
            f"{size:,} jobs",
            per_s=size / took,
            of_plain=size / took / bench.plain,
            seconds=took,
            enqueue_seconds=stored,
            last_hop_ms=1000 * (last.time - drain.starts[-2].time),
            peak_mb=max(drain.memory),
        )


def hops(bench):
    """The time from one job's start to the next, along a chain."""
    count = bench.size(500)
    with bench.site() as site:
        site.app.enqueue(chain(*(site.app.tasks["async"].job(make(number)) for number in range(count))))
        times = [start.time for start in site.drain(count).starts]
    gaps = [later - earlier for earlier, later in pairwise(times)]
    bench.report(f"{len(gaps)} hops", mean_ms=1000 * sum(gaps) / len(gaps), **figures.percentiles(gaps))


def rate_limit(bench):
    """Four workers under 100/s: the rate achieved, and the worst excess over rate * t in any span."""
    with bench.site("paced") as site:
        drain = site.release(site.workers(count=4), bench.size(500), "paced", window=10)
    excess = figures.worst_excess([start.time for start in drain.starts], RATE_LIMIT)
    bench.report(f"{RATE_LIMIT}/s", per_s=drain.rate, worst_excess=excess, stated_burst=1 + BURST * RATE_LIMIT)


def per_value(bench):
    """Drain under a concurrency limit with 10,000 distinct `per` values."""
    count, tenants = bench.size(30_000), bench.size(10_000)
    with bench.site("tenant") as site:
        for numbers in batches(count):
            site.app.enqueue_many([site.app.tasks["tenant"].job(make(n), n % tenants) for n in numbers])
        bench.report(f"{tenants:,} values", **site.drain(count).figures(bench.plain))


def schedules(bench):
    """From their tick to the handler's start, for 1,000 schedules that fall due together."""
    count = bench.size(1000)
    with bench.site(schedules=count) as site:
        site.workers()
        starts = site.wait_for_starts(2 * count)
    worst = 1000 * max(start.time - start.sent for start in starts)
    fired = len({start.number for start in starts})
    bench.report(f"{count:,} schedules", **figures.latency(starts), worst_ms=worst, fired=fired)
