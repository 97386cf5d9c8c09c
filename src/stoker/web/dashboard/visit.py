"""What a page or an action is given, and what it gives back."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

from stoker.client.app import Stoker
from stoker.model.errors import InvalidInput
from stoker.model.ids import is_id
from stoker.model.stored import State
from stoker.model.values import brief

T = TypeVar("T")


class Visit:
    """`given` holds the parameters of the path, and of the query or form."""

    def __init__(self, app: Stoker, given: Mapping[str, str]) -> None:
        self.app, self.store, self._given = app, app.store, given

    def __getitem__(self, name: str) -> str:
        return self._given.get(name, "")

    def cursor(self, name: str) -> str:
        if self[name] and not is_id(self[name]):
            raise InvalidInput(f"{name}= takes an id, not {brief(self[name])}")
        return self[name]

    @cached_property
    def now(self) -> float:
        return self.store.now()

    @cached_property
    def counts(self) -> dict[tuple[str, State], int]:
        return self.store.counts()

    @cached_property
    def totals(self) -> Counter[str]:
        totals: Counter[str] = Counter()
        for (_, state), count in self.counts.items():
            totals[state] += count
        return totals


class Page:
    def __init__(self, template: str, /, **context: Any) -> None:
        self.template, self.context = template, context


class Slice(Generic[T]):
    """The part of a long list that ?page= asks for."""

    def __init__(self, visit: Visit, everything: Sequence[T], size: int) -> None:
        asked = visit["page"] or "1"
        if not (asked.isdecimal() and len(asked) < 10):
            raise InvalidInput(f"page= takes a number, not {brief(asked)}")
        self.total = len(everything)
        self.last = max(1, -(-self.total // size))
        self.number = min(max(1, int(asked)), self.last)
        self.start = (self.number - 1) * size
        self.shown = everything[self.start : self.start + size]
