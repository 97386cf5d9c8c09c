"""Wake-up hints: when to send them, and LISTEN/NOTIFY to carry them."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from threading import Event
from typing import TYPE_CHECKING

import msgspec

from stoker.model.errors import StoreError
from stoker.model.stored import Finding, Head
from stoker.store.bell import Bell
from stoker.store.contract import RING_GAP
from stoker.store.postgres.database import Database

if TYPE_CHECKING:
    from stoker.store.postgres.wire import Wire

_LONGEST_PAYLOAD = 7999
_POLL = 0.05
_PING = 5.0
_RECONNECT = 0.25
_MOST_REMEMBERED = 10_000

_decode = msgspec.json.Decoder(list[Head]).decode


class Ringer:
    """Leaves out hints that were sent a moment ago."""

    def __init__(self, bell: Bell) -> None:
        self._bell = bell
        self._rung: dict[tuple[str, int] | None, float] = {}

    def ring(self, ready: Mapping[tuple[str, int], float], survey: bool) -> None:
        """`ready` has the earliest due time of each lane and priority."""
        if heads := [Head(*key, due) for key, due in ready.items() if self._turn(key)]:
            self._bell.ring(heads)
        if survey and self._turn(None):
            self._bell.ring()

    def _turn(self, key: tuple[str, int] | None) -> bool:
        now = time.monotonic()
        if now - self._rung.get(key, -RING_GAP) < RING_GAP:
            return False
        if len(self._rung) > _MOST_REMEMBERED:
            self._rung.clear()
        self._rung[key] = now
        return True


class NotifyBell:
    """NOTIFY holds a server-wide lock until its commit is flushed, so it gets a transaction with nothing to flush."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def ring(self, heads: Sequence[Head] = ()) -> None:
        payload = msgspec.json.encode(list(heads))
        hint = payload.decode() if len(payload) <= _LONGEST_PAYLOAD else "[]"
        self._database.attempt("ring", {"channel": self._database.schema, "hint": hint})

    def listen(self, on_hint: Callable[[list[Head]], None], stop: Event) -> None:
        while not stop.is_set():
            with suppress(StoreError), self._database.spare(stop) as wire:
                (self._relay if wire.direct else self._poll)(wire, on_hint, stop)
            stop.wait(_RECONNECT)

    def check(self) -> list[Finding]:
        """It has no server of its own."""
        return []

    def close(self) -> None:
        """It has no connections of its own, other than those that `listen` closes."""

    def _relay(self, wire: Wire, on_hint: Callable[[list[Head]], None], stop: Event) -> None:
        listen = f'LISTEN "{self._database.schema}"'
        wire.execute(listen, self._database.timeout)
        on_hint([])
        pinged = time.monotonic()
        while not stop.is_set():
            for payload in wire.notifications(0.2):
                try:
                    heads = _decode(payload)
                except msgspec.DecodeError:  # anyone may notify the channel
                    heads = []
                on_hint(heads)
            if time.monotonic() - pinged > _PING:  # silence may be a dead connection
                wire.execute(listen, self._database.timeout)
                pinged = time.monotonic()

    def _poll(self, wire: Wire, on_hint: Callable[[list[Head]], None], stop: Event) -> None:
        """Behind a pooler, LISTEN would deliver to whichever client next has that server connection."""
        seen: set[tuple[object, ...]] | None = None
        while not stop.is_set():
            deadline = time.monotonic() + self._database.timeout
            rows = set(self._database.call_on(wire, "survey", {}, deadline, writes=False))
            if seen is None or rows - seen:
                on_hint([])
            seen = rows
            stop.wait(_POLL)
