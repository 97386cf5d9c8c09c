"""Stoker beside the fastest other queues of each store, on the same work and fed by the same loops."""

import sys

from benchmarks import figures
from benchmarks.bench import Unavailable
from benchmarks.evidence import batch_size
from benchmarks.peers import FOLDER, PEERS, PYTHON, Queue
from benchmarks.site import APP

STOKER = Queue(
    "Stoker",
    None,
    [sys.executable, "-m", "benchmarks.peers.produce", "stoker"],
    [sys.executable, "-m", "stoker", "worker", APP, "--concurrency", "{slots}"],
    jobs=100_000,
)
SWEEP = (10_000, 100), (100_000, 100), (100, 1), (100, 10), (100, 1000)  # payload and slots
MOST_BYTES = 300_000_000


class Trial:
    """One queue on one empty store."""

    def __init__(self, site, queue, payload, slots):
        self.site, self.queue, self._slots = site, queue, slots
        settings = {"URL": site.store.url, "PAYLOAD": payload, "SLOTS": slots, "BATCH": batch_size(payload)}
        site.env |= {f"BENCH_{name}": str(value) for name, value in settings.items()}
        site.env["NODE_PATH"] = str(FOLDER / "node_modules")
        if queue is not STOKER and site.store.url.startswith("sqlite"):
            site.env["BENCH_URL"] = str(site.folder / "peer.db")  # a file that Stoker has not laid out
        if queue.setup:
            site.run(*self._words(queue.setup))

    def _words(self, words):
        return [str(word).format(url=self.site.store.url, slots=self._slots) for word in words]

    def produce(self, mode, count):
        return count / float(self.site.run(*self.queue.produce, mode, count))

    def start(self, copies=1):
        self.site.evidence.clear()
        return [self.site.start(*self._words(self.queue.work)) for _ in range(copies)]


def measure(bench, queue, payload, slots, whole):
    """With `whole`, it adds one by one and latency, and a peer may drain with two worker commands."""
    count, found = bench.size(min(queue.jobs if whole else 30_000, MOST_BYTES // payload)), {}
    for copies in queue.copies if whole else (1,):
        with bench.site() as site:
            trial = Trial(site, queue, payload, slots)
            rates = {"bulk": trial.produce("bulk", count), "drain": site.follow(trial.start(copies), count).rate}
            found = {name: max(rate, found.get(name, 0)) for name, rate in rates.items()}
    if whole:
        with bench.site() as site:
            trial = Trial(site, queue, payload, slots)
            trial.produce("one", 1)  # any schema is made before the worker starts
            workers = trial.start()
            site.wait_for_starts(1)
            site.evidence.clear()
            trial.produce("trickle", count := bench.size(100))
            found |= figures.latency(site.wait_for_starts(count))
            site.kill(workers)
            found["one_by_one"] = trial.produce("one", bench.size(min(3000, MOST_BYTES // payload)))
    return found


def compare(bench, peers, payload, slots, whole):
    if not PYTHON.exists():
        raise Unavailable(f"no peers are in {FOLDER}; `python -m benchmarks.peers` installs them")
    setting = f"{payload:,} B, {slots:,} slots"
    ours = measure(bench, STOKER, payload, slots, whole)
    bench.report(f"Stoker, {setting}", **ours)
    for peer in peers:
        theirs = measure(bench, peer, payload, slots, whole)
        bench.report(f"{peer.name}, {setting}", **theirs)
        bench.report(
            f"  Stoker / {peer.name}", **{name.removesuffix("_ms"): ours[name] / theirs[name] for name in ours}
        )


def peers(bench):
    """Drain, bulk, one by one (jobs/s) and latency beside each store's peers; takes --payload and --slots."""
    chosen = [peer for peer in PEERS if peer.store == bench.store]
    compare(bench, chosen, bench.options.payload, bench.options.slots, whole=True)


def sweep(bench):
    """Drain and bulk against one BullMQ worker at 10 KB and 100 KB, and with 1, 10 and 1,000 slots."""
    for payload, slots in SWEEP:
        compare(bench, [peer for peer in PEERS if peer.name == "BullMQ"], payload, slots, whole=False)
