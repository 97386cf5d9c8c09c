"""Finds the running jobs that have gone quiet, and where each is stuck."""

import re
import time

from stoker.engine import stats
from stoker.model.alerts import Report
from stoker.model.details import to_json
from stoker.model.ids import new_token
from stoker.model.stored import Change, Write
from stoker.model.values import printable
from stoker.policy import alerts
from stoker.store.contract import Store
from stoker.worker.crew import Crew
from stoker.worker.runs import Run

MAX_STACK = 8000
DUMP_PAUSE = 0.1
DUMP_TRIES = 20
REFRESH = 60.0

_WAITING = re.compile(r"Jobs ([\d ]+) wait at:\n")
_PLUMBING = re.compile(r'/stoker/(worker|model)/|<frozen runpy>|/asyncio/(events|base_events)\.py"')


class Silences:
    def __init__(self, store: Store, crew: Crew, worker: str) -> None:
        self._store, self._crew, self._name = store, crew, f"report:silent:{worker}"
        self._defaults: dict[str, tuple[float, float]] = {}  # task: its allowance, and when to work that out again
        self._stacks: dict[tuple[Run, float], str] = {}  # by run and by when it was last heard
        self._told: list[tuple[Run, int]] = []
        self._retell = 0.0

    def check(self) -> bool:
        """True if the store had to be told of a change."""
        now = time.monotonic()
        quiet: dict[str, list[Run]] = {}
        for run in self._crew.active.copy().values():
            if run.started and not run.stop and self._is_silent(run, now):
                quiet.setdefault(run.rules.name, []).append(run)
        firsts = [(min(runs, key=_last_heard), len(runs)) for runs in quiet.values()]
        # Told again now and then, since the record is deleted if this worker is taken for lost.
        if firsts == self._told and (not firsts or now < self._retell):
            return False
        heard = {run: _last_heard(run) for run, _ in firsts}
        self._stacks = {key: stack for key, stack in self._stacks.items() if heard.get(key[0]) == key[1]}
        unseen = [run for run in heard if (run, heard[run]) not in self._stacks]
        self._stacks |= {(run, heard[run]): stack for run, stack in self._dump(unseen).items()}
        reports: list[Report] = []
        for run, count in firsts:
            allowed = self._allowed(run, now)
            since, stack = heard[run] + allowed + self._crew.clock, self._stacks.get((run, heard[run]), "")
            reports.append(alerts.silence(run.rules.name, allowed, since, count, run.job.id, stack))
        write = Write(self._name, None, to_json(reports) if reports else None)
        self._store.commit(Change(writes=[write], version=new_token()))
        self._told, self._retell = firsts, now + REFRESH
        return True

    def _is_silent(self, run: Run, now: float) -> bool:
        quiet = now - _last_heard(run)
        return quiet >= (run.rules.silence or alerts.LEAST_SILENCE) and quiet >= self._allowed(run, now)

    def _allowed(self, run: Run, now: float) -> float:
        if run.rules.silence:
            return run.rules.silence
        task = run.rules.name
        if task not in self._defaults or now > self._defaults[task][1]:
            self._defaults[task] = alerts.default_silence(stats.of_task(self._store, task).recent), now + REFRESH
        return self._defaults[task][0]

    def _dump(self, runs: list[Run]) -> dict[Run, str]:
        with self._crew.lock:
            asked = {run: run.child for run in runs if run.child}
            for child in set(asked.values()):
                child.ask_for_stack()
        stacks: dict[Run, str] = {}
        for _ in range(DUMP_TRIES):
            if not asked:
                break
            time.sleep(DUMP_PAUSE)
            with self._crew.lock:  # a child's dump is closed only after its runs have ended
                dumps = {run: child.stack() for run, child in asked.items() if run.child is child}
            stacks |= {run: stack_of(run, dump) for run, dump in dumps.items() if dump}
            asked = {run: asked[run] for run, dump in dumps.items() if not _shows_handler(run, dump)}
        return stacks


def _last_heard(run: Run) -> float:
    return max(run.started, run.heard)


def _shows_handler(run: Run, text: str) -> bool:
    function = run.rules.code[1]
    return f" in {function}\n" in text or f" in {ascii(function)[1:-1]}\n" in text


def stack_of(run: Run | None, dump: str) -> str:
    """The part of a child's dump that is about this job, innermost call first; or else all of it."""
    parts = [part.strip("\n") + "\n" for part in dump.split("\n\n")]
    threads = [part for part in parts if not _WAITING.match(part)]
    if run:
        waits = [part for part in parts if (match := _WAITING.match(part)) and str(run.number) in match[1].split()]
        if own := next((part for part in waits + threads if _shows_handler(run, part)), None):
            frames = [line for line in own.splitlines()[1:] if not _PLUMBING.search(line)]
            threads = ["\n".join(["Most recent call first:", *frames])]
    return printable("\n".join(threads).rstrip(), MAX_STACK)
