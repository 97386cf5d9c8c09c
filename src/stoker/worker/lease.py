"""Renews the worker's one lease, and compares the jobs that it holds with the store's view."""

import os
import socket
import time
from collections import deque
from itertools import islice
from pathlib import Path
from queue import SimpleQueue

import psutil

from stoker.engine import reads, recovery
from stoker.model.details import read_past, to_json
from stoker.model.ids import new_token
from stoker.model.info import ChildInfo, WorkerInfo
from stoker.model.stored import Change, Job, Write
from stoker.policy import leases, outcomes
from stoker.policy.schedules import release_of
from stoker.store.contract import Store
from stoker.worker.crew import Crew
from stoker.worker.duties import Duties
from stoker.worker.outbox import Outbox
from stoker.worker.runs import Run

RENEWALS_SHOWN = 30
JOBS_SHOWN = 20
SETTLING_TIME = 0.1  # after a lapse, for results that are waiting in the pipes to be read


def this_machine() -> str:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return ""


class Lease:
    def __init__(self, store: Store, crew: Crew, outbox: Outbox, duties: Duties, length: float) -> None:
        self._store, self._crew, self._outbox, self._duties = store, crew, outbox, duties
        self._period = leases.renewal_period(length)
        host, (queues, others) = socket.gethostname(), crew.served()
        self.info = WorkerInfo(
            id=f"{host[:60]}:{os.getpid()}:{new_token()[:6]}",
            host=host,
            pid=os.getpid(),
            machine=this_machine(),
            started=0.0,
            lease=length,
            writable_since=0.0,
            roles=list(crew.roles),
            queues=queues,
            other_queues=others,
            tasks=list(crew.manifest.tasks),
            release=release_of(crew.manifest.schedules),
        )
        self.claiming = ""  # the token of the claim in flight
        self._usage = psutil.Process()
        self._renewals: deque[float] = deque(maxlen=RENEWALS_SHOWN)
        self._renewed = -length  # monotonic, as are the next two: when the latest renewal that got through was sent
        self._recovered = 0.0
        self._in_flight: list[float] = []
        self._turns: SimpleQueue[None] = SimpleQueue()
        self._threads = 0
        self._suspects: set[tuple[str, str]] = set()
        self._leaving = False

    def left(self) -> float:
        return self._renewed + self.info.lease - time.monotonic()

    def allows_claims(self) -> bool:
        """After a lapse its jobs may be ready again, and its own late results must get there first."""
        if self._recovered and time.monotonic() > self._recovered + SETTLING_TIME and not len(self._outbox):
            self._recovered = 0.0
        return self.left() > 0 and not self._recovered

    def keep(self) -> None:
        """A renewal that hangs, as in a black hole, is overtaken by another on a new connection."""
        while not self._duties.over.wait(self._period) and not self._leaving:
            now, flying = time.monotonic(), list(self._in_flight)
            if len(flying) < 5 and all(now - sent > 1.5 * self._period for sent in flying):
                if len(flying) >= self._threads:
                    self._threads += 1
                    self._duties.repeat("renew", self._take_turn)
                self._turns.put(None)

    def _take_turn(self) -> None:
        self._turns.get()
        if self._leaving:
            return
        sent = time.monotonic()
        self._in_flight.append(sent)
        try:
            self.renew()
        finally:
            self._in_flight.remove(sent)

    def renew(self) -> None:
        info, store, sent = self.info, self._store, time.monotonic()
        now = store.now()
        if not self._renewals:
            info.started = now
            info.writable_since = leases.writable_since([worker for _, worker in reads.workers(store)], now)
        self._describe()
        write = Write(f"worker:{info.id}", None, to_json(info), now + leases.late_after(info.lease))
        store.commit(Change(writes=[write], version=new_token()))
        done = time.monotonic()
        if self._renewals and done - self._renewed > leases.late_after(info.lease):
            info.writable_since = now + done - sent
            if self.left() <= 0:
                self._recovered = done
        if sent > self._renewed:
            self._renewed = sent
            self._renewals.append(round(now, 3))
        self._duties.note_recovery()
        self._crew.has_room.set()

    def _describe(self) -> None:
        """Takes no lock, so that nothing can hold a renewal up. Each copy is one atomic step."""
        info, active = self.info, self._crew.active.copy()
        info.renewals, info.draining, info.running = list(self._renewals), self._crew.draining, len(active)
        info.jobs = [(run.job.id, run.rules.name) for run in islice(active.values(), JOBS_SHOWN)]
        info.cpu, info.memory = _usage(self._usage)
        info.children = [
            ChildInfo(child.pid, pool.role, pool.kind, *_usage(child.usage), min(pool.slots, len(child.runs)))
            for pool in self._crew.pools
            for child in pool.children.copy()
        ]

    def compare(self) -> None:
        """Stops jobs that were cancelled or taken over, and puts back those whose claim's reply was lost."""
        self._duties.over.wait(self._period)
        crew = self._crew
        before = crew.active.copy()
        held = self._store.held(self.info.id)
        with crew.lock:
            gone = [run for id, run in before.items() if held.get(id) != run.job.token and crew.active.get(id) is run]
            gone = [run for run in gone if not run.stop]
            unsettled = self._outbox.ids()
            unknown = {
                (id, token)
                for id, token in held.items()
                if token != self.claiming and id not in unsettled and not _is_run(crew.active.get(id), token)
            }
        # Seen once, it may only have been settled since the read.
        strays, self._suspects = dict(unknown & self._suspects), unknown
        if gone or strays:
            jobs = {job.id: job for job in self._store.get([run.job.id for run in gone] + list(strays), False)}
            with crew.lock:
                for run in gone:
                    self._review(run, jobs.get(run.job.id))
                mine = [job for job in jobs.values() if job.state == "running" and strays.get(job.id) == job.token]
                crew.hand_back([Run(job, crew.manifest.tasks[job.lane.partition("\t")[2]]) for job in mine])

    def _review(self, run: Run, job: Job | None) -> None:
        token = run.job.token
        if job and job.state == "running" and job.token == token:
            return
        if job and run.started and not run.gates:
            reclaimed_here = job.state == "running" and job.worker == self.info.id and read_past(job.past).lost == token
            if reclaimed_here or outcomes.may_still_succeed(job, token):
                return
        self._crew.stop(run, "cancelled" if job is None or job.state == "cancelled" else "stale")

    def give_up(self) -> None:
        """Call once every job is settled."""
        self._leaving = True
        while self._in_flight:
            time.sleep(0.005)
        recovery.hand_back_all(self._store, self.info.id)
        self._store.commit(Change(writes=[Write(f"worker:{self.info.id}", None, None)], version=new_token()))

    def sees_dead(self, other: WorkerInfo) -> bool:
        if not self.info.machine or other.machine != self.info.machine:
            return False
        try:
            return bool(psutil.Process(other.pid).status() == psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            return not psutil.pid_exists(other.pid)  # /proc may hide other users' processes
        except psutil.Error:
            return False


def _is_run(run: Run | None, token: str) -> bool:
    return run is not None and run.job.token == token


def _usage(process: psutil.Process) -> tuple[float, int]:
    try:
        return round(process.cpu_percent() / 100, 3), process.memory_info().rss
    except psutil.Error:
        return 0.0, 0
