"""One empty store with an app on it, the processes that run there, and the ways to time them."""

import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

from benchmarks import ROOT, figures
from benchmarks.evidence import TRICKLE_GAP, Evidence, batches, make
from benchmarks.stores import cpu_seconds
from benchmarks.tasks import declare
from stoker import Stoker
from tests.support.programs import free_port
from tests.support.project import Command

APP = "benchmarks.app:app"
WINDOW = 3.0  # a slow drain is judged on its first seconds
PATIENCE = 60.0


@dataclass
class Drain:
    starts: list
    worker_cpu_us: float  # for each job, over all the workers' processes
    memory: list  # the first worker's main process, in megabytes, sampled throughout

    @property
    def rate(self):
        return figures.rate(self.starts)

    def figures(self, plain=None):
        found = {"per_s": self.rate, "jobs": len(self.starts), "worker_cpu_us": self.worker_cpu_us}
        return found | ({"of_plain": self.rate / plain} if plain else {})


class Site:
    def __init__(self, folder, store, **shape):
        self.folder, self.store, self._shape = folder, store, shape
        self.evidence = Evidence(folder / "evidence")
        self.key = secrets.token_hex(16)
        self.env = {"BENCH_EVIDENCE": str(self.evidence.path), "BENCH_APP": json.dumps(shape)}
        self.env["STOKER_API_KEY"] = self.key
        self.app = None
        self._commands = []
        self.use(store.url)

    def use(self, url, dispatch=None):
        """Sets the way to the store, for the app here and for processes yet to start."""
        if self.app:
            self.app.close()
        self.env |= {"STOKER_URL": url, "STOKER_DISPATCH_URL": dispatch or ""}
        self.app = declare(Stoker(url, dispatch=dispatch), **self._shape)

    def close(self):
        self.kill(self._commands)
        self.app.close()

    # Processes

    def start(self, *words):
        log = self.folder / f"{len(self._commands)}.log"
        self._commands.append(Command(list(map(str, words)), ROOT, os.environ | self.env, log))
        return self._commands[-1]

    def run(self, *words):
        """Runs a command to its end, and returns its last line."""
        words = list(map(str, words))
        done = subprocess.run(words, cwd=ROOT, env=os.environ | self.env, capture_output=True, text=True, timeout=180)
        if done.returncode:
            raise RuntimeError(f"{' '.join(words)} exited with {done.returncode}\n{done.stderr[-2000:]}")
        return done.stdout.strip().rpartition("\n")[2]

    @staticmethod
    def kill(commands):
        for command in commands:
            command.kill(children_too=True)

    def workers(self, *flags, count=1, program="stoker"):
        workers = [self.start(sys.executable, "-m", program, "worker", APP, *flags) for _ in range(count)]
        return [worker.wait_for_log(" is ready") for worker in workers]

    @contextmanager
    def gateway(self):
        """Runs `stoker serve`, and gives its port."""
        port = free_port()
        command = self.start(sys.executable, "-m", "stoker", "serve", APP, "--port", port)
        try:
            command.wait_for_log(" is ready")
            yield port
        finally:
            self.kill([command])

    # Work

    def fill(self, count, task="async", payload=100, **options):
        """Enqueues in bulk, and returns the rate."""
        job, start = self.app.tasks[task].job, time.perf_counter()
        for numbers in batches(count, payload):
            jobs = [job(make(number, payload)) for number in numbers]
            self.app.enqueue_many([one.options(**options) for one in jobs] if options else jobs)
        return count / (time.perf_counter() - start)

    def count(self, state):
        return sum(states[state] for states in self.app.counts().values())

    def wait(self, condition, what, patience=PATIENCE, pause=0.02):
        deadline = time.monotonic() + patience
        while not condition():
            crashed = [command for command in self._commands if (command.process.poll() or 0) > 0]
            if crashed or time.monotonic() > deadline:
                logs = "".join(command.log[-1500:] for command in crashed or self._commands[-2:])
                why = "a process failed" if crashed else f"gave up after {patience:g} s"
                seen = f"{len(self.evidence)} starts\n{self.app.counts()}"
                raise RuntimeError(f"{why} while waiting for {what}, with {seen}\n{logs}")
            time.sleep(pause)

    def wait_for_starts(self, count):
        self.wait(lambda: len(self.evidence) >= count, f"{count} starts")
        return self.evidence.read()

    def follow(self, workers, count, window=WINDOW):
        """Watches until `count` jobs have started, or for `window` seconds from the first."""
        pids, memory = [worker.pid for worker in workers], []
        first_worker = psutil.Process(pids[0])
        self.wait(lambda: len(self.evidence), "the first start")
        cpu, seen, end = cpu_seconds(*pids), len(self.evidence), time.monotonic() + window

        def over():
            memory.append(first_worker.memory_info().rss / figures.MEGABYTE)
            return len(self.evidence) >= (count if time.monotonic() < end else min(count, 20))

        self.wait(over, f"{count} starts", window + PATIENCE)
        cpu, seen = cpu_seconds(*pids) - cpu, len(self.evidence) - seen
        return Drain(self.evidence.read(), 1e6 * cpu / seen if seen else float("nan"), memory)

    def drain(self, count, *flags, window=WINDOW, program="stoker"):
        """Starts a worker on the jobs that are stored."""
        return self.follow(self.workers(*flags, program=program), count, window)

    def release(self, workers, count, task="async", window=WINDOW):
        """Gives a backlog all at once to workers that are running already."""
        self.app.pause("default")
        self.fill(count, task)
        self.evidence.clear()
        self.app.resume("default")
        return self.follow(workers, count, window)

    def trickle(self, count, task="async"):
        """From the enqueue call to the handler's first line, for jobs sent one at a time to a warm worker."""
        enqueue = self.app.tasks[task].enqueue
        enqueue(make(0)).result(timeout=PATIENCE)
        self.evidence.clear()
        for number in range(count):
            time.sleep(TRICKLE_GAP)
            enqueue(make(number))
        return figures.latency(self.wait_for_starts(count))
