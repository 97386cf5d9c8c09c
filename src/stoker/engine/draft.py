"""A change in the making, with the records that it was decided from."""

from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec

from stoker.model.details import to_json
from stoker.model.ids import new_token
from stoker.model.stored import Change, Record, Write
from stoker.store.contract import Store

T = TypeVar("T")


class Draft:
    """Each record is read once and written only if nobody else has written it since."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.change = Change(version=new_token())
        self._records: dict[str, Record | None] = {}
        self._values: dict[str, Any] = {}
        self._dues: dict[str, float] = {}

    def load(self, names: Iterable[str]) -> None:
        """Fetches in one round trip what `get` would fetch one by one."""
        if unread := list({name for name in names if name not in self._records}):
            found = self.store.read(unread)
            self._records.update({name: found.get(name) for name in unread})

    def adopt(self, records: Iterable[Record]) -> list[str]:
        """Takes in records that were read another way, and returns their names."""
        names = []
        for record in records:
            self._records.setdefault(record.name, record)
            names.append(record.name)
        return names

    def assume_absent(self, name: str) -> None:
        """Saves a read where the record is nearly always absent. The commit finds out if it isn't."""
        self._records.setdefault(name, None)

    def get(self, name: str, kind: type[T]) -> T | None:
        if name not in self._values:
            if name not in self._records:
                self.load([name])
            record = self._records[name]
            self._values[name] = record and msgspec.json.decode(record.data, type=kind)
        value: T | None = self._values[name]
        return value

    def put(self, name: str, value: object, due: float = 0.0) -> None:
        """The value is encoded at the commit, so later changes to it count. None deletes the record."""
        if name not in self._records:
            self.load([name])
        self._values[name], self._dues[name] = value, due

    def commit(self) -> None:
        change = self.change
        for name, due in self._dues.items():
            record, value = self._records[name], self._values[name]
            if record or value is not None:
                data = None if value is None else to_json(value)
                change.writes.append(Write(name, record.version if record else "", data, due))
        if change.jobs or change.moves or change.writes or change.handled or change.signal:
            self.store.commit(change)
