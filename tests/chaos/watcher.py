"""Looks at the store while the run goes on, for what its end would no longer show. It also cancels some jobs."""

import contextlib
import random
from collections import deque

from stoker import StoreUnavailable
from stoker.engine.reads import plain
from stoker.model.stored import FINAL
from tests.chaos.evidence import pid_of

PERIOD = 0.25
MOST_AT_ONCE = 2000
CANCEL_SHARE = 0.03


class Watcher:
    def __init__(self, app, evidence, seed):
        self._app, self._evidence, self._chance = app, evidence, random.Random(f"cancels {seed}")
        self._open, self._to_cancel = deque(), deque()

    def follow(self, task, id):
        if task not in ("quick", "plain") or self._chance.random() < 0.1:
            self._open.append(id)
        if task == "slow" and self._chance.random() < CANCEL_SHARE:
            self._to_cancel.append(id)

    def watch(self, over):
        while not over.wait(PERIOD):
            with contextlib.suppress(StoreUnavailable):
                self.look()
                self._cancel()

    def look(self):
        store, evidence = self._app.store, self._evidence
        evidence.losses |= {(pid_of(record.name), record.written) for record in store.scan("lost:")}
        ids = [self._open.popleft() for _ in range(min(MOST_AT_ONCE, len(self._open)))]
        try:
            for job in store.get(ids) if ids else ():
                if job.state in FINAL:
                    evidence.first_ends[job.id] = job.state, plain(job.result)
        finally:
            self._open += [id for id in ids if id not in evidence.first_ends]

    def _cancel(self):
        while self._to_cancel:
            id = self._to_cancel.popleft()
            if self._app.store.get([id], False):  # the checker reports one that is missing
                self._evidence.cancels[id] = None
                self._evidence.cancels[id] = self._app.cancel(id)
