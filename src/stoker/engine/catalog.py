"""The rules of tasks and queues: from this program's code, or else as workers last published them."""

import copy
import time
from typing import Any, TypeVar

import msgspec

from stoker.model.details import to_json
from stoker.model.ids import new_token
from stoker.model.options import DAY, QueueRules, TaskRules
from stoker.model.stored import Change, Job, Write, split_lane
from stoker.store.contract import Store

T = TypeVar("T")

FRESH_FOR = 2.0
MAX_CACHED = 10_000


class Catalog:
    def __init__(
        self, store: Store, tasks: dict[str, TaskRules], queues: dict[str, QueueRules], keep: float | None = DAY
    ) -> None:
        """`tasks` has an entry for each alias too."""
        self.store, self.tasks, self.queues, self._keep = store, tasks, queues, keep
        self._reader = store
        self._cache: dict[str, tuple[float, Any]] = {}

    def reading(self, joined: Store) -> "Catalog":
        """One that reads in the caller's transaction, which on SQLite may hold the lock that first use needs."""
        view = copy.copy(self)
        view._reader = joined
        return view

    def task(self, name: str) -> TaskRules:
        return self.tasks.get(name) or self._published(f"task:{name}", TaskRules) or TaskRules(name, keep=self._keep)

    def rules_of(self, job: Job) -> TaskRules:
        return self.task(split_lane(job.lane)[1])

    def queue(self, name: str, task: str = "") -> QueueRules | None:
        """A program that has the task's code is trusted to have its queue's too, which saves a read."""
        if name in self.queues or task in self.tasks:
            return self.queues.get(name)
        return self._published(f"queue:{name}", QueueRules)

    def publish(self) -> None:
        writes = [Write(f"task:{name}", None, to_json(rules)) for name, rules in self.tasks.items()]
        writes += [Write(f"queue:{name}", None, to_json(rules)) for name, rules in self.queues.items()]
        undeclared = {rules.queue for rules in self.tasks.values()} - self.queues.keys()
        writes += [Write(f"queue:{name}", None, None) for name in undeclared]
        self.store.commit(Change(writes=writes, version=new_token()))

    def _published(self, name: str, kind: type[T]) -> T | None:
        value: T | None
        until, value = self._cache.get(name, (0.0, None))
        if time.monotonic() > until:
            record = self._reader.read([name]).get(name)
            value = msgspec.json.decode(record.data, type=kind) if record else None
            if len(self._cache) > MAX_CACHED:
                self._cache.clear()
            self._cache[name] = time.monotonic() + FRESH_FOR, value
        return value
