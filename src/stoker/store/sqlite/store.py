"""The store contract, on SQLite."""

import os
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from threading import Event
from typing import Any, Final, TypeVar

from stoker.model.errors import StoreError
from stoker.model.stored import Change, Finding, Head, Job, Move, NewJob, Note, Record, State, Survey
from stoker.store.contract import RING_GAP, Conflict, Store
from stoker.store.plain import plain_job
from stoker.store.sqlite import reads, schema, sql
from stoker.store.sqlite.bell import FifoBell
from stoker.store.sqlite.caller import CallerTransaction
from stoker.store.sqlite.database import Database
from stoker.store.sqlite.location import path_of
from stoker.store.sqlite.session import Kinds, Session, as_json, blobs, render, texts
from stoker.store.sqlite.writes import INLINE, Writer

T = TypeVar("T")

# Well under what the contract allows, since a job whose hint is left out waits for the next survey.
_QUIET_SECONDS: Final = RING_GAP / 10
# How many arrivals one process may add before it files them. Surveys and counts read them all.
_MOST_ARRIVALS: Final = 255


class SqliteStore(Store):
    def __init__(self, url: str, namespace: str, timeout: float) -> None:
        self.path = path_of(url)
        self.label = f"sqlite:///{self.path}"
        self.timeout = timeout
        self.clock: Callable[[], float] = time.time
        self._database = Database(self.path, namespace, timeout)
        self._runner: Database | CallerTransaction = self._database
        self._bell = FifoBell(self.path, namespace)
        self._rung: tuple[float, frozenset[tuple[str, int]]] = (0.0, frozenset())
        self._arrivals_left = self._filer = 0

    def now(self) -> float:
        return self.clock()

    def commit(self, change: Change) -> None:
        job = plain_job(change, INLINE) if self._runner is self._database else None
        if job is None:
            self._write(Writer.commit, change)
        # A process starts with a full write, so that short-lived producers can't pile up arrivals.
        elif self._arrivals_left <= 0 or self._filer != os.getpid() or not self._arrive(job):
            self._write(Writer.commit, change)
            self._arrivals_left, self._filer = _MOST_ARRIVALS, os.getpid()

    def _arrive(self, job: NewJob) -> bool:
        """False if the job's id, or only its key among the arrivals, is taken."""

        def insert(session: Session) -> float | None:
            now = self.clock()
            row = (
                int(job.id[:15], 16),
                job.id,
                job.lane,
                job.priority,
                now,
                bytearray(job.spec),
                bytearray(job.payload),
            )
            return now if session.run(sql.ARRIVE, *row, job.id) else None

        if (due := self._database.write_one(insert)) is None:
            return False
        self._arrivals_left -= 1
        if self._arrivals_left <= 0:
            self._database.checkpoint_soon()
        self._hint_ready({(job.lane, job.priority): due})
        return True

    def settle(self, moves: Sequence[Move], signal: bytes = b"") -> list[str]:
        # Nearly always every fence holds, and then none need be read first.
        try:
            self._write(Writer.move, moves, signal)
        except Conflict:
            return self._write(Writer.settle, moves, signal)
        return []

    def claim(self, worker: str, token: str, quotas: Sequence[tuple[Head, int]]) -> list[Job]:
        return self._write(Writer.claim, worker, token, quotas)

    def promote(self, limit: int) -> int:
        return self._write(Writer.promote, limit)

    def purge(self, limit: int) -> int:
        return self._write(Writer.purge, limit)

    def annotate(self, entries: Sequence[tuple[str, str | None, Sequence[Note]]]) -> list[str]:
        return self._write(Writer.annotate, entries)

    def survey(self) -> Survey:
        return self._runner.read(reads.survey)

    def held(self, worker: str) -> dict[str, str]:
        return dict(self._rows(sql.HELD, (texts, texts), worker))

    def holders(self) -> list[str]:
        return [worker for (worker,) in self._rows(sql.HOLDERS, (texts,))]

    def get(self, ids: Sequence[str], bodies: bool = True) -> list[Job]:
        return self._runner.read(lambda session: reads.get(session, ids, bodies))

    def notes(self, ids: Sequence[str], prefixes: Sequence[str]) -> dict[str, dict[str, bytes]]:
        return self._runner.read(lambda session: reads.notes(session, ids, prefixes))

    def page(self, groups: Sequence[tuple[str, State]], before: str, limit: int) -> list[str]:
        return self._runner.read(lambda session: reads.page(session, groups, before or "~", limit))

    def members(self, prefix: str, after: str, limit: int) -> list[tuple[str, str]]:
        return self._rows(sql.MEMBERS, (texts, texts), max(prefix, after), prefix, after, limit)

    def lines(self, wanted: Mapping[str, int]) -> dict[str, list[Job]]:
        return self._runner.read(lambda session: reads.lines(session, wanted))

    def counts(self) -> dict[tuple[str, State], int]:
        return self._runner.read(reads.counts)

    def read(self, names: Sequence[str]) -> dict[str, Record]:
        return {record.name: record for record in self._records(sql.READ, as_json(names))}

    def scan(self, prefix: str, after: str = "", limit: int = 1000, reverse: bool = False) -> list[Record]:
        if reverse:
            return self._records(sql.SCAN_BACK, prefix, after or None, prefix, limit)
        return self._records(sql.SCAN, max(prefix, after), prefix, after, limit)

    def due(self, kind: str, limit: int) -> list[Record]:
        return self._records(sql.DUE, kind, self.clock(), limit)

    def signals(self, limit: int) -> list[tuple[str, bytes]]:
        return self._rows(sql.SIGNALS, (texts, blobs), limit)

    def listen(self, on_hint: Callable[[list[Head]], None], stop: Event) -> None:
        self._bell.listen(on_hint, stop)

    def ring(self, heads: Sequence[Head] = ()) -> None:
        self._bell.ring(heads)

    def joined(self, connection: object) -> Store:
        return _Joined(self, CallerTransaction(self._database, connection))

    def migrate(self) -> int:
        self._database.migrated = False
        self._database.prepare()
        return schema.VERSION

    def schema(self) -> str:
        return "\n\n".join(f"{render(step, self._database.namespace)};" for step in schema.statements(0)) + "\n"

    def check(self) -> list[Finding]:
        version = self._database.read(schema.installed)
        return [Finding("ok", f"SQLite {sqlite3.sqlite_version} with schema {version}, in WAL mode, synchronous=FULL")]

    def close(self) -> None:
        self._database.close()
        self._bell.close()

    def _rows(self, query: str, kinds: Kinds, *values: object) -> list[Any]:
        return self._runner.read(lambda session: session.rows(query, kinds, *values))

    def _records(self, query: str, *values: object) -> list[Record]:
        return self._runner.read(lambda session: reads.records(session, query, *values))

    def _write(self, step: Callable[..., T], *arguments: object) -> T:
        def work(session: Session) -> tuple[Writer, T]:
            writer = Writer(session, self.clock())
            return writer, step(writer, *arguments)

        writer, result = self._runner.write(work)
        self._hint(writer)
        return result

    def _hint(self, writer: Writer) -> None:
        if writer.survey:
            self.ring()
        elif writer.heads:
            self._hint_ready(writer.heads)

    def _hint_ready(self, heads: dict[tuple[str, int], float]) -> None:
        now, (then, lanes) = time.monotonic(), self._rung
        if now > then + _QUIET_SECONDS or not lanes.issuperset(heads):
            self._rung = (now, frozenset(heads))
            self.ring([Head(lane, priority, due) for (lane, priority), due in heads.items()])


class _Joined(SqliteStore):
    """The same store, working in a caller's transaction."""

    _runner: CallerTransaction

    def __init__(self, store: SqliteStore, transaction: CallerTransaction) -> None:
        vars(self).update(vars(store), _runner=transaction, clock=store.now)

    def mark(self, job_id: str, name: str) -> bool:
        if self._runner.autocommits:
            raise StoreError("once() needs a transaction, and connection= is in autocommit mode; run BEGIN first")
        return self._runner.write(lambda session: session.run(sql.MARK, job_id, name)) == 1

    def _hint(self, writer: Writer) -> None:
        if self._runner.autocommits:
            super()._hint(writer)
