"""The store contract on Redis. Each operation is one Lua script."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from threading import Event
from time import monotonic
from typing import Any

from stoker.model.errors import QueueFull, StoreError, StoreUnavailable
from stoker.model.stored import STATES, Change, Finding, Head, Job, Move, NewJob, Note, Record, State, Survey
from stoker.store.contract import RING_GAP, Conflict, Store
from stoker.store.plain import plain_job
from stoker.store.redis import bell, health, plan, scripts
from stoker.store.redis.codec import INLINE, decode_time, encode, pack_fixed, track_of, unpack_jobs, unpack_record
from stoker.store.redis.pool import Pool
from stoker.store.redis.url import parse

_CLOCK_LIFE = 30.0  # seconds for which one reading of the server's clock is trusted


class RedisStore(Store):
    def __init__(self, url: str, namespace: str = "default", timeout: float = 10.0) -> None:
        self._target = parse(url)
        self._namespace = namespace
        self.label = self._target.label
        self.timeout = timeout
        self._pool = Pool(self._target, namespace, timeout, health.greeting, partial(health.vet, self.label))
        self._offset = 0.0  # the server's clock less the monotonic one; 0 until measured
        self._offset_expires = 0.0
        self._rung: dict[tuple[str, int], float] = {}

    def now(self) -> float:
        if (sent := monotonic()) >= self._offset_expires:
            try:
                self._set_clock(sent, self._read("time"))
            except StoreUnavailable:
                if not self._offset:
                    raise
                self._offset_expires = monotonic() + _CLOCK_LIFE
        return monotonic() + self._offset

    def _set_clock(self, sent: float, packed_time: bytes) -> None:
        """Keeps the tightest upper bound on the offset, unless the reply proves it wrong."""
        time, received = decode_time(packed_time), monotonic()
        if received >= self._offset_expires or not time - received <= self._offset <= time - sent:
            self._offset, self._offset_expires = time - sent, received + _CLOCK_LIFE

    # Writes

    def commit(self, change: Change) -> None:
        if job := plain_job(change, INLINE):
            self._insert(job)
            return
        script = scripts.WRITE_IF_ROOM if change.jobs and not change.handled else scripts.WRITE
        now = monotonic() + self._offset if self._offset else float("inf")
        outcome, *details = self._pool.run(script, *plan.arguments(change, True, now))
        if outcome == b"conflict":
            raise Conflict
        if outcome == b"full":
            queue = details[0].decode()
            raise QueueFull(f"queue {queue!r} is full: it may hold {change.caps[queue]} pending jobs")

    def _insert(self, job: NewJob) -> None:
        place, sent = (job.lane, job.priority), monotonic()
        quiet_until = self._rung.get(place, 0.0) + RING_GAP
        must_ring = b"1" if sent >= quiet_until else b"0"
        outcome = self._pool.run(scripts.INSERT, job.id, job.lane, job.priority, pack_fixed(job), must_ring)
        if not outcome:
            raise Conflict
        if outcome == 1:
            self._rung[place] = sent
        elif monotonic() >= quiet_until:  # the job may have landed after the survey that follows the last hint
            self._rung[place] = monotonic()
            self.ring([Head(job.lane, job.priority, 0.0)])

    def settle(self, moves: Sequence[Move], signal: bytes = b"") -> list[str]:
        _, refused = self._pool.run(scripts.WRITE, *plan.arguments(Change(moves=list(moves), signal=signal), False))
        if not refused:
            return []
        ids = set(_texts(refused))
        return [move.job.id for move in moves if move.job.id in ids]

    def claim(self, worker: str, token: str, quotas: Sequence[tuple[Head, int]]) -> list[Job]:
        asked = [part for head, count in quotas if count > 0 for part in (track_of(head.lane, head.priority), count)]
        sent = monotonic()
        time, bodies, states = self._pool.run(scripts.CLAIM, worker, token, *asked)
        self._set_clock(sent, time)
        jobs, large = unpack_jobs(bodies, states)
        if not large:
            return jobs
        try:
            payloads = self._pool.read("HMGET", self._pool.prefix + "payloads", *(job.id for job in large))
        except StoreUnavailable as error:
            raise StoreUnavailable(str(error), in_doubt=True) from None
        deleted = set()
        for job, payload in zip(large, payloads, strict=True):
            job.payload = payload
            if payload is None:
                deleted.add(job.id)
        return [job for job in jobs if job.id not in deleted]

    def promote(self, limit: int) -> int:
        return int(self._pool.run(scripts.PROMOTE, limit))

    def purge(self, limit: int) -> int:
        return int(self._pool.run(scripts.PURGE, limit, *STATES))

    def annotate(self, entries: Sequence[tuple[str, str | None, Sequence[Note]]]) -> list[str]:
        jobs = [(job_id, token is not None and token, [name for name, _ in notes]) for job_id, token, notes in entries]
        values = [value for _, _, notes in entries for _, value in notes]
        return _texts(self._pool.run(scripts.ANNOTATE, encode(jobs), *values))

    # Reads

    def _read(self, name: str, *args: object, bounds: Sequence[bytes] = ()) -> Any:
        return self._pool.run(scripts.READS, name, encode(args), *bounds)

    def survey(self) -> Survey:
        sent = monotonic()
        time, tracks, pauses, next_job, kinds, times, signals = self._pool.run(scripts.SURVEY)
        self._set_clock(sent, time)
        heads = []
        for track, due in zip(tracks[::2], tracks[1::2], strict=True):
            lane, _, priority = track.decode().rpartition("\t")
            heads.append(Head(lane, int(priority), float(due)))
        paused = [name.removeprefix("pause:") for name in _texts(pauses)]
        next_record = dict(zip(_texts(kinds), map(float, times), strict=True))
        return Survey(heads, paused, float(next_job), next_record, bool(signals))

    def held(self, worker: str) -> dict[str, str]:
        ids, tokens = self._read("held", worker)
        return dict(zip(_texts(ids), _texts(tokens), strict=True))

    def holders(self) -> list[str]:
        return sorted(_texts(self._read("holders")))

    def get(self, ids: Sequence[str], bodies: bool = True) -> list[Job]:
        stored, states, payloads, results = self._read("get", list(ids), bodies)
        jobs, _ = unpack_jobs(list(filter(None, stored)), list(filter(None, states)))
        if not bodies:
            return _without_bodies(jobs)
        if payloads or results:
            for job, index in zip(jobs, (index for index, body in enumerate(stored) if body), strict=True):
                job.payload = (payloads and payloads[index]) or job.payload
                job.result = (results and results[index]) or job.result
        return jobs

    def notes(self, ids: Sequence[str], prefixes: Sequence[str]) -> dict[str, dict[str, bytes]]:
        found = self._read("notes", list(ids), list(prefixes))
        return {job_id.decode(): dict(sorted(zip(_texts(names), notes, strict=True))) for job_id, names, notes in found}

    def page(self, groups: Sequence[tuple[str, State]], before: str, limit: int) -> list[str]:
        indexes = [part for lane, state in set(groups) for part in (state, lane)]
        merged, running = self._pool.run(scripts.PAGE, f"({before}" if before else "+", limit, *indexes)
        ids = [job_id for group in (merged, *running) for job_id in _texts(group) if not before or job_id < before]
        return sorted(ids, reverse=True)[:limit]

    def members(self, prefix: str, after: str, limit: int) -> list[tuple[str, str]]:
        # The vertical tab sorts just after the newline that ends a member.
        found = self._read("members", limit, bounds=_bounds(prefix, after and f"{after}\v", False))
        return [(member, job_id) for member, _, job_id in (text.partition("\n") for text in _texts(found))]

    def lines(self, wanted: Mapping[str, int]) -> dict[str, list[Job]]:
        jobs, _ = unpack_jobs(*self._read("lines", {hold: count for hold, count in wanted.items() if count > 0}))
        lines: dict[str, list[Job]] = {}
        for job in _without_bodies(jobs):
            lines.setdefault(job.hold, []).append(job)
        return lines

    def counts(self) -> dict[tuple[str, State], int]:
        return {(lane.decode(), state.decode()): count for lane, state, count in self._read("counts", STATES)}

    def read(self, names: Sequence[str]) -> dict[str, Record]:
        found = zip(names, self._read("records", list(names)), strict=True)
        return {name: unpack_record(name, stored) for name, stored in found if stored}

    def scan(self, prefix: str, after: str = "", limit: int = 1000, reverse: bool = False) -> list[Record]:
        names, stored = self._read("scan", limit, reverse, bounds=_bounds(prefix, after, reverse))
        return list(map(unpack_record, _texts(names), stored))

    def due(self, kind: str, limit: int) -> list[Record]:
        names, stored = self._read("due", kind, limit)
        return list(map(unpack_record, _texts(names), stored))

    def signals(self, limit: int) -> list[tuple[str, bytes]]:
        ids, signals = self._read("signals", limit)
        return list(zip(_texts(ids), signals, strict=True))

    # Hints

    def listen(self, on_hint: Callable[[list[Head]], None], stop: Event) -> None:
        bell.listen(self._target, self._namespace, on_hint, stop, lambda _: None)  # the next call will report it

    def ring(self, heads: Sequence[Head] = ()) -> None:
        with suppress(StoreError):
            self._pool.run(scripts.RING, encode(list(heads)))

    # Lifecycle

    def migrate(self) -> int:
        self._pool.close()  # a new connection stamps the layout and checks it
        self._read("time")
        return health.LAYOUT

    def schema(self) -> str:
        return f"-- Redis needs no schema. Stoker makes its keys under {self._pool.prefix} as it needs them.\n"

    def check(self) -> list[Finding]:
        found: list[Finding] = []

        def judge(replies: list[Any]) -> None:
            found[:] = health.findings(replies)

        Pool(self._target, self._namespace, self.timeout, health.greeting, judge).read("PING")
        return found

    def close(self) -> None:
        self._pool.close()


def _texts(values: list[bytes]) -> list[str]:
    return [value.decode() for value in values]


def _without_bodies(jobs: list[Job]) -> list[Job]:
    for job in jobs:
        job.payload = job.result = b""
    return jobs


def _bounds(prefix: str, after: str, reverse: bool) -> tuple[bytes, bytes]:
    """Where a lexical range starts and ends. No UTF-8 text holds the byte 0xff."""
    low, past = prefix.encode(), after.encode()
    high = low + b"\xff"
    if reverse:
        return b"(" + min(past or high, high), b"[" + low
    return (b"(" + past if past and past >= low else b"[" + low), b"(" + high
