"""What Stoker costs in time, CPU and bytes."""

import statistics
import subprocess
import sys
import time

import psutil

from benchmarks.bench import WHOLE
from benchmarks.figures import MEGABYTE
from benchmarks.stores import cpu_seconds

IMPORT = "import time; start = time.perf_counter(); import stoker; print(time.perf_counter() - start)"


def import_time(bench):
    """`import stoker` in a new interpreter; the median of five."""
    times = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(5)]
    bench.report("import stoker", ms=1000 * statistics.median(times))


def idle(bench):
    """The CPU and memory of a worker that has run one job and has no more."""
    with bench.site("echo") as site:
        [worker] = site.workers()
        site.app.tasks["echo"].enqueue(1).result(timeout=60)
        time.sleep(bench.seconds(1))
        cpu, start = cpu_seconds(worker.pid), time.monotonic()
        time.sleep(bench.seconds(5))
        share = (cpu_seconds(worker.pid) - cpu) / (time.monotonic() - start)
        memory = psutil.Process(worker.pid).memory_info().rss / MEGABYTE
        bench.report("supervisor and children", percent_of_core=100 * share, supervisor_mb=memory)


def sizing(bench):
    """The store's CPU and bytes for each job, enqueued in bulk and then run."""
    count = bench.size(50_000)
    with bench.site() as site:
        store = site.store

        def used():
            return cpu_seconds(store.pid) if store.pid else 0.0, store.size()

        def report(label, before, after, **inside):
            # SQLite runs inside its callers, so their CPU is the nearest figure.
            cpu = {"server_cpu_us": 1e6 * (after[0] - before[0]) / count} if store.pid else inside
            bench.report(label, **cpu, bytes_each=(after[1] - empty[1]) / count)

        empty, start = used(), time.process_time()
        site.fill(count)
        filled = used()
        report("enqueued", empty, filled, producer_cpu_us=1e6 * (time.process_time() - start) / count)
        drain = site.drain(count, window=WHOLE)
        site.wait(lambda: site.count("succeeded") == count, "every job to be settled")
        report("run and kept", filled, used(), worker_cpu_us=drain.worker_cpu_us)
