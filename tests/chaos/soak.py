"""A steady load on all four set-ups at once. It fails unless memory, threads, descriptors and store size level off."""

import argparse
import contextlib
import json
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import psutil

from stoker import chain, group
from tests.chaos.site import Site
from tests.chaos.soak_app import KEEP
from tests.support.proxy import FaultProxy
from tests.support.stores import KINDS
from tests.support.waiting import wait_until

ROUND = 2.0
SAMPLE_EVERY = 5  # rounds, as are the next two
RECONNECT_EVERY = 20
CYCLE_EVERY = 45
KEYS = 200  # a key lasts a day, so the load reuses a fixed set
MB = 1 << 20
# What the last third's median may exceed the middle third's by: a share of it, plus an amount.
SLACK = {"memory": (0.02, MB), "threads": (0, 2), "descriptors": (0, 3), "size": (0.1, MB)}


def growth(samples):
    """Rows of (measure, the medians of the run's thirds, whether it levelled off)."""
    third = len(samples) // 3
    rows = []
    for name in samples[0]:
        first, middle, last = (
            median(sample[name] for sample in part)
            for part in (samples[:third], samples[third:-third], samples[-third:])
        )
        share, amount = SLACK[name.split()[-1]]
        rows.append((name, (first, middle, last), last <= middle * (1 + share) + amount))
    return rows


def _usage(who, processes):
    rows = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            rows.append((process.memory_info().rss, process.num_threads(), process.num_fds()))
    # A worker starts and retires children as it needs them, so the largest one stands for all.
    return {
        f"{who} {name}": max((row[place] for row in rows), default=0)
        for place, name in enumerate(("memory", "threads", "descriptors"))
    }


def _sample(site, worker):
    sample = _usage("supervisor", [psutil.Process(worker.pid)]) | _usage("child", worker.descendants())
    sample |= _usage("producer", [psutil.Process()])
    # The proxies share this process, and their threads come and go with the workers' connections.
    sample["producer threads"] = sum(thread.name.startswith("stoker") for thread in threading.enumerate())
    if site.postgres:
        sample["PostgreSQL size"] = site.postgres.sql("SELECT pg_database_size(current_database())")[0][0]
    if site.redis:
        with site.redis.client() as client:
            sample["Redis size"] = client.info("memory")["used_memory"]
    if not site.servers:
        sample["SQLite size"] = sum(path.stat().st_size for path in site.folder.glob("jobs.db*"))
    return sample


def _load(app, turn):
    """Returns how many jobs it made."""

    def jobs(task, count):
        return [app.job(task, number=turn) for _ in range(count)]

    work = [*jobs("quick", 14), *jobs("plain", 6), *jobs("large", 2), *jobs("flaky", 3), *jobs("doomed", 1)]
    work += [*jobs("limited", 3), app.job("quick").options(key=f"key-{turn % KEYS}")]
    work += [chain(*jobs("plain", 1), group(jobs("quick", 3)), *jobs("limited", 1))]
    return sum(handle.created for handle in app.enqueue_many(work)) + 4


def soak(kind, folder, minutes):
    """Returns the number of jobs, the samples and any other problems."""
    with Site(kind, folder) as site:
        proxies = {name: site.enter_context(FaultProxy(server.port)) for name, server in site.servers.items()}
        urls = site.urls | {name: proxy.route(site.urls[name]) for name, proxy in proxies.items()}

        def start():
            return site.start("worker", "tests.chaos.soak_app", "--processes", 1, "--log-level", "warning", env=urls)

        app = site.app(urls, keep=KEEP, timeout=60)
        old = app.enqueue(app.job("nobody.serves.this"))
        steady, cycled = start(), start()
        wait_until(lambda: len(app.workers()) == 2, 120, "the workers")
        made, samples, problems, began = 0, [], [], time.monotonic()
        for turn in range(1, round(minutes * 60 / ROUND) + 1):
            made += _load(app, turn)
            if turn % SAMPLE_EVERY == 0:
                app.delete_many(state="dead")  # they would stay for ever
                samples.append(_sample(site, steady))
                with open(site.folder / "samples.jsonl", "a") as file:
                    print(json.dumps(samples[-1]), file=file)
            if turn % RECONNECT_EVERY == 0:
                app.close()
                for proxy in proxies.values():
                    proxy.cut()
            if turn % CYCLE_EVERY == 0:
                if turn % (2 * CYCLE_EVERY):
                    cycled.stop()
                else:
                    cycled.kill()
                cycled = start()
            time.sleep(max(0.0, began + turn * ROUND - time.monotonic()))
        if app.get(old.id).state != "ready":
            problems.append("the old, unfinished job was disturbed")
        if (left := sum(app.counts()["default"].values())) > KEYS + 1000:
            problems.append(f"{left} jobs are still stored")
        if steady.stop():
            problems.append(f"the long-lived worker failed:\n{steady.log[-2000:]}")
        return made, samples, problems


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    minutes = parser.parse_args().minutes
    if minutes * 60 < 3 * SAMPLE_EVERY * ROUND:
        parser.error("--minutes must be at least 0.5, to give three samples")
    folder, failed = Path(tempfile.mkdtemp(prefix="stoker-soak-")), False
    print(f"soaking for {minutes:g} minutes; logs and samples are in {folder}", flush=True)
    with ProcessPoolExecutor(len(KINDS), get_context("spawn")) as pool:
        runs = {kind: pool.submit(soak, kind, folder / kind, minutes) for kind in KINDS}
        for kind, run in runs.items():
            made, samples, problems = run.result()
            print(f"\n{kind}: {made:,} jobs; medians of each third of the run")
            for name, medians, level in growth(samples):
                unit, scale = ("MiB", MB) if name.endswith(("memory", "size")) else ("", 1)
                figures = "".join(f"{value / scale:9.1f}" for value in medians)
                print(f"  {name:24}{figures} {unit:4}{'level' if level else 'GROWING'}")
                failed = failed or not level
            for problem in problems:
                print(f"  {problem}")
            failed = failed or bool(problems)
    return failed


if __name__ == "__main__":
    sys.exit(main())
