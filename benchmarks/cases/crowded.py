"""With a million jobs stored."""

import http.client
import statistics
import time
from contextlib import closing, contextmanager
from functools import partial

from click.testing import CliRunner

from benchmarks.bench import MILLION, WHOLE
from benchmarks.evidence import make
from stoker import chain, group
from stoker.cli import main as stoker_command

PAGES = """
    / /jobs /jobs?state=ready /jobs?state=dead /jobs?queue=default&task=async /jobs/{job} /find?q={job} /find?q=some-key
    /dead /flows /flows/{flow} /schedules /workers /metrics /v1/jobs /v1/queues
"""
LISTINGS = """
    jobs list, jobs list --state dead, jobs list --queue default --task async, jobs show {job}, queues list,
    workers list, flows list, flows show {flow}, schedules list
"""


def parked(bench):
    """Drain beside a million jobs parked behind a limit."""
    count, plain = bench.size(MILLION), bench.plain
    with bench.site("async", "parked") as site:
        site.fill(count, "parked")
        workers = site.workers()
        site.wait(lambda: site.count("waiting") >= count - 1, "the jobs to be parked", WHOLE, pause=0.25)
        bench.report("other work", **site.release(workers, bench.size(100_000)).figures(plain))


def tomorrow(bench):
    """Drain beside a million jobs scheduled for tomorrow."""
    count, plain = bench.size(MILLION), bench.plain
    with bench.site() as site:
        bench.report("scheduling them", per_s=site.fill(count, delay=86400), jobs=count)
        site.fill(bench.size(100_000))
        bench.report("other work", **site.drain(bench.size(100_000)).figures(plain))


@contextmanager
def passing_worker(site, *flags):
    """Stops gently, so that the shared store is left with no running job."""
    workers = site.workers(*flags)
    try:
        yield workers
    finally:
        workers[0].stop()


def backlog(bench):
    """The first 100,000 jobs of a million, against a backlog of 100,000."""
    plain, site = bench.plain, bench.million()
    with passing_worker(site) as workers:
        bench.report("a million waiting", **site.follow(workers, bench.size(100_000)).figures(plain))


def views(bench):
    """Each dashboard page, /metrics and each CLI listing (less Python's start-up), with a million jobs stored."""
    site, dead = bench.million(), bench.size(2000)
    app, job = site.app, site.app.tasks["async"].job
    flow = app.enqueue(chain(group(job(make(number)) for number in range(bench.size(10_000))), job(make(0))))
    ids = {"flow": flow.id, "job": app.enqueue(job(make(0)).options(key="some-key")).id}
    for number in range(20):
        app.add_schedule(f"yearly{number}", job(make(number)), cron="@yearly")
    site.fill(dead, "dying")

    def measure(label, look):
        times = []
        for _ in range(4):
            start = time.perf_counter()
            look()
            times.append(1000 * (time.perf_counter() - start))
        bench.report(label, first_ms=times[0], then_ms=statistics.median(times[1:]))

    def fetch(path):
        connection.request("GET", path, headers={"Authorization": f"Bearer {site.key}"})
        response = connection.getresponse()
        response.read()
        assert response.status in (200, 303), f"GET {path} gave {response.status}"

    def run(line):
        done = CliRunner().invoke(stoker_command, [*line.split(), "--url", site.store.url], catch_exceptions=False)
        assert done.exit_code == 0, f"stoker {line}: {done.output}"

    with passing_worker(site, "--queues", "side"):
        site.wait(lambda: site.count("dead") >= dead, "the dead letters")
        with site.gateway() as port, closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            for path in PAGES.split():
                measure(f"GET {path}", partial(fetch, path.format(**ids)))
        for line in map(str.strip, LISTINGS.split(",")):
            measure(line, partial(run, line.format(**ids)))


def memory(bench):
    """The supervisor's memory while it drains a million jobs."""
    site = bench.million()
    with passing_worker(site) as workers:
        drain = site.follow(workers, bench.size(MILLION), WHOLE)
    samples = drain.memory
    marks = {f"mb_at_{percent}%": samples[(len(samples) - 1) * percent // 100] for percent in (10, 50, 100)}
    bench.report("supervisor", **marks, peak_mb=max(samples), **drain.figures())
