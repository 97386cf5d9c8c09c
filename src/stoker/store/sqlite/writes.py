"""The steps of each write. They run inside a transaction, which is undone if they raise."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Final

from stoker.model.errors import QueueFull
from stoker.model.stored import FINAL, Change, Head, Job, Move, NewJob, Note, State, Write, lane_of, split_lane
from stoker.store.contract import Conflict
from stoker.store.sqlite import reads, sql
from stoker.store.sqlite.reads import CODES, MOST_BODIES
from stoker.store.sqlite.session import Session, as_json, blobs, numbers, texts, times

# A search of a WITHOUT ROWID table loads the whole of each long row that it passes, so long bodies lie elsewhere.
INLINE: Final = 400


class Writer:
    """One write. It gathers changes to counters and notes, and what listeners should hear."""

    __slots__ = ("_counts", "_notes", "_session", "heads", "now", "survey")

    def __init__(self, session: Session, now: float) -> None:
        self._session = session
        self._counts: defaultdict[tuple[str, State], int] = defaultdict(int)
        self._notes: list[object] = []
        self.now = now
        self.heads: dict[tuple[str, int], float] = {}
        self.survey = False

    def commit(self, change: Change) -> None:
        if change.jobs or change.moves or change.caps:
            self._file_arrivals()
        if change.writes:
            self._write(change.writes, change.version)
        if change.handled and self._session.run(sql.DROP_SIGNALS, as_json(change.handled)) < len(change.handled):
            raise Conflict("a signal has been handled already")
        if change.jobs:
            self._add(change.jobs)
        self.move(change.moves, change.signal)
        for queue, cap in change.caps.items():
            if self._session.one(sql.PENDING, lane_of(queue, ""), f"{queue}\n")[0] > cap:
                raise QueueFull(f"queue {queue!r} is full: it holds at most {cap} jobs")

    def move(self, moves: Sequence[Move], signal: bytes) -> None:
        """Apply every move or raise `Conflict`, as it also does for a job that is still among the arrivals."""
        if moves:
            self._lift(moves)
            self._put(moves)
            signal = b"".join([move.signal for move in moves]) + signal
        if signal:
            self._session.run(sql.ADD_SIGNAL, signal)
            self.survey = True
        self._flush()

    def settle(self, moves: Sequence[Move], signal: bytes) -> list[str]:
        self._file_arrivals()
        fences = reads.fences(self._session, [move.job.id for move in moves])
        refused = {move.job.id: None for move in moves if fences.get(move.job.id) != (move.job.state, move.job.token)}
        self.move([move for move in moves if move.job.id not in refused], signal)
        return list(refused)

    def claim(self, worker: str, token: str, quotas: Sequence[tuple[Head, int]]) -> list[Job]:
        self._file_arrivals()
        jobs: list[Job] = []
        for head, wanted in quotas:
            for left in range(wanted, 0, -MOST_BODIES):
                taken = self._take(head.lane, head.priority, min(left, MOST_BODIES), worker, token)
                jobs += taken
                if len(taken) < MOST_BODIES:
                    break
        self._flush()
        return jobs

    def promote(self, limit: int) -> int:
        ripe = self._session.rows(sql.RIPE, (texts, numbers, times), self.now, limit)
        self._session.run(sql.PROMOTE, self.now, limit)
        for lane, priority, due in ripe:
            self._counts[lane, "scheduled"] -= 1
            self._arrive(lane, priority, "ready", due)
        self._flush()
        return len(ripe)

    def purge(self, limit: int) -> int:
        states, lanes, ids = self._session.columns(sql.EXPIRED, (reads.states, texts, texts), self.now, limit)
        self._session.run(sql.DROP_EXPIRED, self.now, limit)
        self._delete(ids)
        for group, count in Counter(zip(lanes, states, strict=True)).items():
            self._counts[group] -= count
        self._flush()
        self._session.run(sql.DROP_ZEROS)
        return len(ids)

    def annotate(self, entries: Sequence[tuple[str, str | None, Sequence[Note]]]) -> list[str]:
        self._file_arrivals()
        fences = reads.fences(self._session, [job_id for job_id, _, _ in entries])
        refused = []
        for job_id, token, notes in entries:
            if job_id in fences and token in (None, fences[job_id][1]):
                self._note(job_id, notes)
            else:
                refused.append(job_id)
        self._flush()
        return refused

    def _file_arrivals(self) -> None:
        if self._session.run(sql.FILE_JOBS):
            for step in (sql.FILE_STATES, sql.FILE_COUNTS, sql.DROP_ARRIVALS):
                self._session.run(step)

    def _take(self, lane: str, priority: int, limit: int, worker: str, token: str) -> list[Job]:
        kinds = (texts, times, blobs, blobs, times, blobs, texts)
        pause = f"pause:{split_lane(lane)[0]}"
        ids, created, specs, payloads, dues, pasts, holds = self._session.columns(
            sql.FRONT, kinds, lane, priority, pause, limit
        )
        if not ids:
            return []
        self._session.run(sql.START, worker, token, self.now, lane, priority, len(ids))
        self._session.run(sql.DROP_READY, lane, as_json(ids))
        self._counts[lane, "ready"] -= len(ids)
        self._counts[lane, "running"] += len(ids)
        fixed = (ids, repeat(lane), repeat(priority), created, specs, payloads)
        changing = (repeat("running"), repeat(token), dues, pasts, holds, repeat(worker), repeat(self.now))
        return list(map(Job, *fixed, *changing))

    def _add(self, jobs: Sequence[NewJob]) -> None:
        fixed: list[object] = []
        changing: list[object] = []
        now, body = self.now, self._body
        for job in jobs:
            job_id, lane, due = job.id, job.lane, job.due or now
            spec = body(job_id, "\tspec", job.spec) if job.spec else ""
            fixed += (job_id, lane, now, job.member, spec, body(job_id, "\tpayload", job.payload))
            changing += (CODES[job.state], lane, job_id, job.priority, due, job.hold)
            self._arrive(lane, job.priority, job.state, due)
        if self._session.insert(sql.ADD_JOBS, 6, fixed) < len(jobs):
            raise Conflict("a job with that id exists")
        self._session.insert(sql.ADD_STATES, 6, changing)

    def _lift(self, moves: Sequence[Move]) -> None:
        """Take jobs out of their old states, which checks their fences."""
        groups = defaultdict(list)
        for move in moves:
            job = move.job
            groups[job.state, job.lane, job.token].append(job.id)
        for (state, lane, token), ids in groups.items():
            if self._session.run(sql.DROP_STATES, CODES[state], lane, token, as_json(ids)) < len(ids):
                raise Conflict("a job has moved on")
            self._counts[lane, state] -= len(ids)

    def _put(self, moves: Sequence[Move]) -> None:
        rows: list[object] = []
        deleted = []
        body = self._body
        for move in moves:
            job, state = move.job, move.state
            if state is None:
                deleted.append(job.id)
                continue
            past = body(job.id, "\tpast", move.past) if move.past else ""
            rows += (CODES[state], job.lane, job.id, job.priority, move.due, move.hold, move.token, past)
            if state in FINAL:
                result = body(job.id, "\tresult", move.result) if move.result else ""
                rows += (move.worker, move.started, move.ended, move.purge_at, result)
                self._counts[job.lane, state] += 1
            else:
                rows += ("", 0, 0, 0, "")
                self._arrive(job.lane, job.priority, state, move.due)
            if move.notes:
                self._note(job.id, move.notes)
        self._session.insert(sql.PUT_STATES, 13, rows)
        self._delete(deleted)

    def _delete(self, ids: Sequence[str]) -> None:
        if ids:
            listed = as_json(ids)
            self._session.run(sql.DROP_JOBS, listed)
            self._session.run(sql.DROP_NOTES, listed)

    def _write(self, writes: Sequence[Write], version: str) -> None:
        if expected := {write.name: write.expect for write in writes if write.expect is not None}:
            versions = dict(self._session.rows(sql.VERSIONS, (texts, texts), as_json(list(expected))))
            if any(versions.get(name, "") != expect for name, expect in expected.items()):
                raise Conflict("a record has changed")
        rows: list[object] = []
        for write in writes:
            if write.data is not None:
                rows += (write.name, write.name.partition(":")[0], version, write.due, self.now, bytearray(write.data))
        self._session.insert(sql.PUT_RECORDS, 6, rows)
        if deleted := [write.name for write in writes if write.data is None]:
            self._session.run(sql.DROP_RECORDS, as_json(deleted))

    def _arrive(self, lane: str, priority: int, state: State, due: float) -> None:
        self._counts[lane, state] += 1
        if state == "ready":
            if due < self.heads.setdefault((lane, priority), due):
                self.heads[lane, priority] = due
        elif state == "scheduled":
            self.survey = True

    def _body(self, job_id: str, name: str, data: bytes) -> bytearray | None:
        """What to store in a body's column. `sqlite3` binds a bytearray faster than bytes."""
        if len(data) <= INLINE:
            return bytearray(data)
        self._notes += (job_id, name, data)
        return None

    def _note(self, job_id: str, notes: Iterable[Note]) -> None:
        for name, data in notes:
            self._notes += (job_id, name, data)

    def _flush(self) -> None:
        if self._notes:
            self._session.insert(sql.PUT_NOTES, 3, self._notes)
        rows: list[object] = []
        for (lane, state), count in self._counts.items():
            rows += (lane, CODES[state], count)
        self._session.insert(sql.COUNT, 3, rows)
