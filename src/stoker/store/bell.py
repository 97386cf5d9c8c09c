"""The channel that carries wake-up hints from writers to workers."""

from collections.abc import Callable, Sequence
from threading import Event
from typing import Protocol

from stoker.model.stored import Finding, Head


class Bell(Protocol):
    """The methods are as described on `Store`."""

    def ring(self, heads: Sequence[Head] = ()) -> None: ...

    def listen(self, on_hint: Callable[[list[Head]], None], stop: Event) -> None: ...

    def check(self) -> list[Finding]: ...

    def close(self) -> None: ...
