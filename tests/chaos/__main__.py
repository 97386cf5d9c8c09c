"""Runs mixed jobs under seeded faults, on one store set-up or each in turn, and checks the promises."""

import argparse
import functools
import pickle
import random
import shutil
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.chaos import faults
from tests.chaos.checker import check
from tests.chaos.run import names_of, run_chaos
from tests.support.stores import KINDS

WORKERS = 4
LEASE = 10  # the default
SHOWN = 5  # of each kind of problem

say = functools.partial(print, flush=True)


def _tally(things):
    return ", ".join(f"{count:,} {name}" for name, count in Counter(things).most_common()) or "none"


def report(evidence, problems):
    jobs = evidence.jobs.values()
    say(f"jobs: {len(jobs):,} ({_tally(job.state for job in jobs)}), with {len(evidence.flows):,} flows")
    say(f"faults: {len(evidence.faults)} ({_tally(fault.kind for fault in evidence.faults)})")
    say(f"attempts: {_tally(attempt.outcome for job in jobs for attempt in job.attempts)}")
    twice = sum(sum(run.how == "returned" for run in runs) > 1 for runs in evidence.runs.values())
    say(f"leases lost: {len(evidence.losses)}; jobs that ran to their end more than once: {twice:,}")
    say(f"ticks: {sum(job.task == 'tick' for job in jobs):,}; once effects: {len(evidence.effects):,}")
    shown = Counter()
    for problem in problems:
        shown[kind := problem.partition(":")[0]] += 1
        if shown[kind] <= SHOWN:
            say(f"  {problem}")
    say(f"problems: {_tally(shown.elements())}")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--store", choices=KINDS, help="default: each in turn")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a random one")
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--break", dest="broken", choices=("fencing", "acknowledgement"), help="to see the run fail")
    options, failed = parser.parse_args(), False
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that servers and namespaces are removed
    for store in [options.store] if options.store else KINDS:
        folder = Path(tempfile.mkdtemp(prefix=f"stoker-chaos-{store}-"))
        say(f"\n{store}, seed {options.seed}, in {folder}")
        plan = faults.draw(store, options.seed, options.faults, names_of(WORKERS), LEASE)
        evidence = run_chaos(store, folder, options.seed, options.jobs, plan, WORKERS, LEASE, options.broken or "", say)
        report(evidence, problems := check(evidence))
        if problems:
            (folder / "evidence.pickle").write_bytes(pickle.dumps(evidence))
            say(f"FAILED; the logs and the evidence are kept in {folder}")
            failed = True
        else:
            shutil.rmtree(folder)
    return failed


if __name__ == "__main__":
    sys.exit(main())
