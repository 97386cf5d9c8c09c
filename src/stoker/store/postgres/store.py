"""The store contract, as calls of the schema's functions."""

import copy
import importlib
import random
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import starmap
from operator import itemgetter
from threading import Event
from typing import TYPE_CHECKING

from stoker.model.errors import QueueFull
from stoker.model.stored import Change, Finding, Head, Job, Move, Note, Record, State, Survey
from stoker.store.bell import Bell
from stoker.store.contract import Conflict, Store
from stoker.store.postgres import changes, checks, schema
from stoker.store.postgres.clock import Clock
from stoker.store.postgres.database import Database
from stoker.store.postgres.hints import NotifyBell, Ringer

if TYPE_CHECKING:
    from stoker.store.postgres.joined import Transaction

_FOLD_AFTER = 2000  # about how many rows of counters may pile up
_LAST = chr(sys.maxunicode)
_random = random.SystemRandom().random  # the shared generator is the application's, to seed as it likes


def _past(prefix: str) -> str:
    """The first string that sorts after all those that start with the prefix."""
    stem = prefix.rstrip(_LAST)
    if not stem:
        return _LAST * 601
    following = ord(stem[-1]) + 1
    return stem[:-1] + chr(0xE000 if following == 0xD800 else following)  # UTF-8 has no surrogates


class PostgresStore(Store):
    def __init__(self, url: str, namespace: str, timeout: float, bell: Bell | None = None) -> None:
        self._database = Database(url, namespace, timeout)
        self._call = self._database.call
        self._joinable: Database | Transaction = self._database  # for what a joined view runs in its transaction
        self._clock = Clock(self._database)
        self._bell = bell or NotifyBell(self._database)
        self._ringer = Ringer(self._bell)
        self.label = self._database.label
        self.timeout = timeout

    def now(self) -> float:
        return self._clock.now()

    def commit(self, change: Change) -> None:
        sent = time.monotonic()
        if arguments := changes.single_job(change):
            [(now,)] = self._joinable.call("add_job", arguments, True)
        elif arguments := changes.alike_jobs(change):
            [(now,)] = self._joinable.call("add_alike", arguments, True)
            change = Change(jobs=change.jobs[:1])  # one calls for the same hints as all
        else:
            [(now, _, full)] = self._joinable.call("apply", changes.any_change(change), True)
            if full is not None:
                raise QueueFull(f"queue {full!r} is full: its max_size is {change.caps[full]}")
        if now is None:
            raise Conflict
        if self._joinable is self._database:
            self._written(change, sent, now)

    def settle(self, moves: Sequence[Move], signal: bytes = b"") -> list[str]:
        change = Change(moves=list(moves), signal=signal)
        arguments = changes.any_change(change)
        sent = time.monotonic()
        [(now, refused, _)] = self._call("apply", {"partial": True, **arguments}, True)
        if refused:
            failed = set(refused)
            refused = [move.job.id for move in moves if move.job.id in failed]
            change.moves = [move for move in moves if move.job.id not in failed]
        self._written(change, sent, now)
        return list(refused)

    def _written(self, change: Change, sent: float, now: float) -> None:
        self._clock.observe(sent, now)
        self._ringer.ring(*changes.hints(change, now))
        # Producers fold too, as no worker may be running; by chance, as a process may make only one commit; and
        # more often under a cap, whose check reads all the counters.
        if _random() * _FOLD_AFTER < len({job.lane for job in change.jobs}) + (20 if change.caps else 0):
            self._database.attempt("fold", {})

    def claim(self, worker: str, token: str, quotas: Sequence[tuple[Head, int]]) -> list[Job]:
        heads = [head for head, _ in quotas]
        arguments = {
            "worker": worker,
            "token": token,
            "lanes": (lanes := [head.lane for head in heads]),
            "priorities": (priorities := [head.priority for head in heads]),
            "dues": [head.due for head in heads],
            "ids": [head.id for head in heads],
            "limits": [limit for _, limit in quotas],
        }
        return [
            Job(id, lanes[n], priorities[n], created, spec, payload, "running", token, due, past, hold, worker, now)
            for n, due, id, created, spec, payload, past, hold, now in sorted(self._call("claim", arguments, True))
        ]

    def promote(self, limit: int) -> int:
        rows = self._call("promote", {"limit": limit}, True)
        self._ringer.ring({(lane, priority): due for lane, priority, due, _ in rows}, survey=False)
        return sum(row[3] for row in rows)

    def purge(self, limit: int) -> int:
        return int(self._call("purge", {"limit": limit}, True)[0][0])

    def annotate(self, entries: Sequence[tuple[str, str | None, Sequence[Note]]]) -> list[str]:
        ordered = sorted(entries, key=itemgetter(0))
        arguments = {"ids": [entry[0] for entry in ordered], "tokens": [entry[1] for entry in ordered]}
        notes = changes.note_columns((job_id, notes) for job_id, _, notes in entries)
        refused = set(self._call("annotate", arguments | notes, True)[0][0])
        return [job_id for job_id, _, _ in entries if job_id in refused]

    def survey(self) -> Survey:
        survey = Survey([], [], 0.0, {}, False)
        for what, name, priority, due, job_id in self._call("survey", {}):
            if what == "head":
                survey.heads.append(Head(name, priority, due, job_id))
            elif what == "record":
                survey.next_record[name] = due
            elif what == "pause":
                survey.paused.append(name)
            elif what == "job":
                survey.next_job = due
            else:
                survey.signals = True
        return survey

    def held(self, worker: str) -> dict[str, str]:
        return dict(self._call("held", {"worker": worker}))

    def holders(self) -> list[str]:
        return sorted(worker for (worker,) in self._call("holders", {}))

    def get(self, ids: Sequence[str], bodies: bool = True) -> list[Job]:
        found = {row[0]: row for row in self._joinable.call("get", {"ids": ids, "bodies": bodies})}
        return [Job(*found[job_id]) for job_id in ids if job_id in found]

    def notes(self, ids: Sequence[str], prefixes: Sequence[str]) -> dict[str, dict[str, bytes]]:
        notes: dict[str, dict[str, bytes]] = {}
        for job_id, name, data in self._call("read_notes", {"ids": ids, "prefixes": prefixes}):
            notes.setdefault(job_id, {})[name] = data
        return notes

    def page(self, groups: Sequence[tuple[str, State]], before: str, limit: int) -> list[str]:
        if not groups:
            return []
        lanes, states = zip(*set(groups), strict=True)
        arguments = {"lanes": lanes, "states": states, "before": before or _LAST, "limit": limit}
        return list(self._call("page", arguments)[0][0])

    def members(self, prefix: str, after: str, limit: int) -> list[tuple[str, str]]:
        return self._call("members", {"from": prefix, "after": after, "before": _past(prefix), "limit": limit})

    def lines(self, wanted: Mapping[str, int]) -> dict[str, list[Job]]:
        lines: dict[str, list[Job]] = {}
        for job in starmap(Job, self._call("lines", {"holds": list(wanted), "limits": list(wanted.values())})):
            lines.setdefault(job.hold, []).append(job)
        return lines

    def counts(self) -> dict[tuple[str, State], int]:
        rows = self._call("counts", {})
        if sum(row[3] - 1 for row in rows) > _FOLD_AFTER:
            self._database.attempt("fold", {})
        return {(lane, state): jobs for lane, state, jobs, _ in rows if jobs}

    def read(self, names: Sequence[str]) -> dict[str, Record]:
        return {row[0]: Record(*row) for row in self._joinable.call("read", {"names": names})}

    def scan(self, prefix: str, after: str = "", limit: int = 1000, reverse: bool = False) -> list[Record]:
        before = _past(prefix)
        if reverse and after:
            after, before = "", min(before, after)
        arguments = {"from": prefix, "after": after, "before": before, "limit": limit, "reverse": reverse}
        return list(starmap(Record, self._call("scan", arguments)))

    def due(self, kind: str, limit: int) -> list[Record]:
        return list(starmap(Record, self._call("due", {"kind": kind, "limit": limit})))

    def signals(self, limit: int) -> list[tuple[str, bytes]]:
        return self._call("read_signals", {"limit": limit})

    def listen(self, on_hint: Callable[[list[Head]], None], stop: Event) -> None:
        self._bell.listen(on_hint, stop)

    def ring(self, heads: Sequence[Head] = ()) -> None:
        self._bell.ring(heads)

    def joined(self, connection: object) -> Store:
        from stoker.store.postgres.joined import Transaction  # it imports psycopg

        view = copy.copy(self)
        view._joinable = Transaction(self._database, connection)
        return view

    def mark(self, job_id: str, name: str) -> bool:
        if self._joinable is self._database:
            return super().mark(job_id, name)
        return bool(self._joinable.call("mark", {"id": job_id, "name": name}, True)[0][0])

    def load_driver(self) -> None:
        importlib.import_module("stoker.store.postgres.wire")

    def migrate(self) -> int:
        with self._database.spare():  # opening a connection checks the schema and brings it up to date
            return max(schema.migrations())

    def schema(self) -> str:
        return schema.script(self._database.schema)

    def check(self) -> list[Finding]:
        return checks.check(self._database, notifies=isinstance(self._bell, NotifyBell)) + self._bell.check()

    def close(self) -> None:
        self._database.close()
        self._bell.close()
