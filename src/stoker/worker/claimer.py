"""Follows which lanes have ready jobs, and claims as many as there is room for."""

import math
import random
import time
from collections import deque
from itertools import groupby

from stoker.engine import limits
from stoker.engine.catalog import Catalog
from stoker.model.errors import StoreError
from stoker.model.ids import new_token
from stoker.model.stored import Head, Job, Survey, split_lane
from stoker.policy.limits import gates_of
from stoker.policy.outcomes import has_expired
from stoker.policy.turns import Turns
from stoker.store.contract import RING_GAP, Conflict
from stoker.worker.crew import Crew, Route
from stoker.worker.lease import Lease
from stoker.worker.outbox import Outbox
from stoker.worker.pool import Pool
from stoker.worker.runs import Run
from stoker.worker.upkeep import Chores, Engine

POLL = 0.25
MAX_CLAIM = 1000
MAX_UNSETTLED = 4000
PROMOTE_BATCH = 1000
ADMISSION_TRIES = 8
LOOK_BACK = 1.0  # a write may commit this long after the time that it gave its jobs; surveys find any that took longer


class Claimer:
    def __init__(
        self, catalog: Catalog, crew: Crew, lease: Lease, outbox: Outbox, engine: Engine, chores: Chores
    ) -> None:
        self._store, self._crew, self._lease, self._outbox = catalog.store, crew, lease, outbox
        self._engine, self._chores = engine, chores
        self._hints: deque[list[Head]] = deque()
        self._heads: dict[tuple[str, int], Head] = {}
        self._turns: dict[Pool, Turns] = {pool: Turns() for pool in crew.pools}
        self._parking: dict[Pool, int] = {}  # how many to claim while most are only being parked
        self.survey = Survey([], [], 0.0, {}, False)
        self.surveyed = 0.0  # monotonic, as is the next
        self._next_survey = 0.0
        self._survey_cost = 0.0
        self.busy = False

    def hint(self, heads: list[Head]) -> None:
        self._hints.append(heads)
        self._crew.has_room.set()

    def step(self) -> None:
        crew = self._crew
        crew.has_room.clear()
        self._take_hints()
        if time.monotonic() >= self._next_survey:
            self._look()
        with crew.lock:
            quotas, rooms = self._plan()
            self.busy = bool(quotas)
        if not quotas:
            crew.has_room.wait(self._next_survey - time.monotonic())
            return
        token = self._lease.claiming = new_token()
        try:
            self._start(self._claim(token, quotas), rooms)
        finally:
            self._lease.claiming, self.busy = "", False

    def _take_hints(self) -> None:
        if not self._hints:
            return
        floor = self.surveyed + self._crew.clock - LOOK_BACK
        while self._hints:
            for head in self._hints.popleft():
                known = self._heads.get((head.lane, head.priority))
                if (known is None or head.due <= known.due) and self._serves(head.lane):
                    self._heads[head.lane, head.priority] = Head(head.lane, head.priority, min(head.due, floor))
        soon = time.monotonic() + max(1.2 * RING_GAP, 10 * self._survey_cost)
        self._next_survey = min(self._next_survey, soon)

    def _serves(self, lane: str) -> bool:
        return self._crew.route(lane) is not None and split_lane(lane)[0] not in self.survey.paused

    def _look(self) -> None:
        crew, store = self._crew, self._store
        crew.clock = store.now() - time.monotonic()
        start = time.monotonic()
        promoted = store.promote(PROMOTE_BATCH) if 0 < self.survey.next_job <= start + crew.clock else 0
        before = time.monotonic()
        self.survey = survey = store.survey()
        now = time.monotonic()
        self.surveyed, self._survey_cost = start, min(now - before, 0.2)
        self._heads = {(head.lane, head.priority): head for head in survey.heads if self._serves(head.lane)}
        next_job = max(survey.next_job - crew.clock, now + (0 if promoted else 0.002)) if survey.next_job else math.inf
        self._next_survey = min(now + max(POLL, 10 * self._survey_cost), next_job)
        self._engine.notice(survey.signals, survey.next_record)
        self._chores.notice(survey.next_record, crew.clock)

    def _plan(self) -> tuple[list[tuple[Head, int]], dict[Pool, int]]:
        crew = self._crew
        if not self._heads or crew.draining or len(self._outbox) > MAX_UNSETTLED or not self._lease.allows_claims():
            return [], {}
        by_pool: dict[Pool, list[Head]] = {}
        limited = set()
        for head in self._heads.values():
            if route := crew.route(head.lane):
                by_pool.setdefault(route.pool, []).append(head)
                if route.limited:
                    limited.add(head.lane)
        quotas, rooms, now = [], {}, time.monotonic()
        for pool, heads in by_pool.items():
            short = all(pool.pace.is_short(one.lane) for one in heads)
            room = pool.room(short, now)
            if limited and not limited.isdisjoint(head.lane for head in heads):
                # Jobs admitted while a child was starting would all begin together, past their rate.
                if (at_once := pool.room(short, now, at_once=True)) > 0:
                    room = at_once
                else:
                    pool.warm_up(now)
                    heads = [head for head in heads if head.lane not in limited]
            room = rooms[pool] = min(MAX_CLAIM, room)
            if room > 0 and heads:
                extra = self._parking.get(pool, 0)
                shares = self._turns[pool].share(heads, room)
                quotas += [(head, max(count, extra) if head.lane in limited else count) for head, count in shares]
        return quotas, rooms

    def _claim(self, token: str, quotas: list[tuple[Head, int]]) -> dict[str, list[Job]]:
        jobs = self._store.claim(self._lease.info.id, token, quotas)
        got = {key: list(some) for key, some in groupby(jobs, lambda job: (job.lane, job.priority))}
        by_lane = {}
        for head, count in quotas:
            key = head.lane, head.priority
            some = got.get(key, [])
            if len(some) < count:
                del self._heads[key]
            else:
                self._heads[key] = Head(*key, some[-1].due, some[-1].id)
            if some:
                by_lane[head.lane] = some
        return by_lane

    def _start(self, by_lane: dict[str, list[Job]], rooms: dict[Pool, int]) -> None:
        crew, now = self._crew, time.monotonic() + self._crew.clock
        limited: dict[Pool, list[tuple[Route, Run]]] = {}
        with crew.lock:
            for lane, jobs in by_lane.items():
                route = crew.route(lane)
                assert route
                route.pool.pace.job_size = max(len(jobs[0].payload), len(jobs[-1].payload), 1)
                if route.limited:  # an expired job won't run, so it mustn't spend a limit
                    if live := [(route, Run(job, route.rules)) for job in jobs if not has_expired(job, now)]:
                        limited.setdefault(route.pool, []).extend(live)
                    jobs = [job for job in jobs if has_expired(job, now)]
                else:
                    rooms[route.pool] = rooms.get(route.pool, 0) - len(jobs)
                crew.start(route, [Run(job, route.rules) for job in jobs])
        for pool, entries in limited.items():
            for route, run in entries:
                run.gates = gates_of(route.rules, route.queue, run.job.payload)
            self._admit(pool, entries, max(1, rooms.get(pool, 1)))

    def _admit(self, pool: Pool, entries: list[tuple[Route, Run]], room: int) -> None:
        crew, claims = self._crew, [(run.job, run.gates) for _, run in entries]
        for attempt in range(ADMISSION_TRIES):
            try:
                with self._engine.turn:
                    admission = limits.admit(self._store, self._lease.info.id, claims, room)
                break
            except Conflict:
                time.sleep(random.uniform(0, 0.001 * attempt))
            except StoreError:
                admission = None
                break
        else:
            admission = None
        with crew.lock:
            if admission is None:  # this also frees any permit from a commit whose reply was lost
                return crew.hand_back([run for _, run in entries])
            for route, some in groupby(entries, lambda entry: entry[0]):
                crew.start(route, [run for _, run in some if run.job.id in admission.admitted])
        put_back = len(entries) - admission.parked - len(admission.admitted)
        self._parking[pool] = min(MAX_CLAIM, 2 * admission.parked) if not put_back else 0
        self._engine.notice(False, {"limit": admission.due})
        if put_back:
            self.hint([Head(job.lane, job.priority, job.due) for job, _ in claims])
        return None
