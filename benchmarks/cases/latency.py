"""How long one job takes to start, or to come back."""

import time
from contextlib import ExitStack

from benchmarks import figures
from benchmarks.cases.draining import open_transaction
from tests.support.postgres import PgBouncer
from tests.support.redis import RedisServer


def result(bench):
    """From enqueue to the handler's start, and from enqueue to holding the result."""
    with bench.site("async", "def", "echo") as site:
        site.workers()
        for task in "async", "def":
            bench.report(f"start, {task}", **site.trickle(bench.size(50), task))
        echo, times, end = site.app.tasks["echo"], [], time.perf_counter() + bench.seconds(1.5)
        while (start := time.perf_counter()) < end or not times:
            echo.enqueue(1).result(timeout=60)
            times.append(time.perf_counter() - start)
        bench.report("result round trip", **figures.percentiles(times), calls=len(times))


def dispatch(bench):
    """Latency of PostgreSQL alone and with dispatch= Redis: direct, behind PgBouncer, and under a long transaction."""
    with RedisServer() as redis, PgBouncer(bench.postgres, pool_size=20) as bouncer:
        for way in "direct", "PgBouncer", "long transaction":
            for label, hints in ("alone", None), ("with Redis", redis.url):
                with bench.site() as site, ExitStack() as stack:
                    port = bouncer.port if way == "PgBouncer" else site.store.port
                    site.use(site.store.url.replace(f":{site.store.port}/", f":{port}/"), hints)
                    site.workers()
                    if way == "long transaction":
                        stack.enter_context(open_transaction(site))
                        site.fill(count := bench.size(50_000))
                        site.wait_for_starts(count)
                    bench.report(f"{way}, {label}", **site.trickle(bench.size(100)))
