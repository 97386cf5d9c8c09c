"""Wake-up hints on a short Redis stream: the Redis store's own, and those of PostgreSQL with `dispatch=`."""

import logging
from collections.abc import Callable, Sequence
from threading import Event
from time import monotonic, sleep

from msgspec import DecodeError, msgpack

from stoker.model.errors import StoreError
from stoker.model.stored import Finding, Head
from stoker.store.bell import Bell
from stoker.store.contract import RING_GAP
from stoker.store.redis.codec import encode
from stoker.store.redis.pool import Pool
from stoker.store.redis.scripts import RING
from stoker.store.redis.url import Target, parse

_RING_TIMEOUT = 0.25
_QUIET = 3.0  # how long a producer leaves Redis alone after a failure
_LISTEN_TIMEOUT = 0.9  # short enough to notice `stop` within a second
_BLOCK_MS = 400
_YIELD = 0.0005  # after a hint, the claim that it prompts gets the interpreter and the server first
_CHECK_TIMEOUT = 2.0
_MEANWHILE = "Jobs are safe in PostgreSQL, but start later until dispatch= works."

log = logging.getLogger("stoker")

_decode_heads = msgpack.Decoder(list[Head]).decode


def dispatch_bell(url: str, namespace: str) -> Bell:
    return _DispatchBell(parse(url), namespace)


class _DispatchBell:
    def __init__(self, target: Target, namespace: str) -> None:
        self._target = target
        self._namespace = namespace
        self._pool = Pool(target, namespace, _RING_TIMEOUT)
        self._rung: dict[tuple[str, int], float] = {}
        self._quiet_until = 0.0
        self._reported = False

    def ring(self, heads: Sequence[Head] = ()) -> None:
        now = monotonic()
        fresh = [head for head in heads if now - self._rung.get((head.lane, head.priority), -RING_GAP) >= RING_GAP]
        if now < self._quiet_until or (heads and not fresh):
            return
        self._rung.update({(head.lane, head.priority): now for head in fresh})
        try:
            self._pool.run(RING, encode(fresh))
        except StoreError as error:
            self._quiet_until = monotonic() + _QUIET
            self._report(error)

    def listen(self, on_hint: Callable[[list[Head]], None], stop: Event) -> None:
        failing = False

        def on_error(error: StoreError) -> None:
            nonlocal failing
            failing = True
            self._report(error)

        def relay(heads: list[Head]) -> None:
            nonlocal failing
            if failing:
                failing = self._reported = False
                log.info("dispatch through %s works again", self._target.label)
            on_hint(heads)

        listen(self._target, self._namespace, relay, stop, on_error)

    def _report(self, error: StoreError) -> None:
        if not self._reported:
            self._reported = True
            log.warning("dispatch is down: %s. %s", error, _MEANWHILE)

    def check(self) -> list[Finding]:
        pool = Pool(self._target, self._namespace, _CHECK_TIMEOUT)
        try:
            pool.run(RING, encode([]))
        except StoreError as error:
            self._reported = True  # whoever asked passes it on
            return [Finding("warning", f"dispatch is down: {error}", _MEANWHILE)]
        finally:
            pool.close()
        return [Finding("ok", f"dispatch goes through {self._target.label}")]

    def close(self) -> None:
        self._pool.close()


def listen(
    target: Target,
    namespace: str,
    on_hint: Callable[[list[Head]], None],
    stop: Event,
    on_error: Callable[[StoreError], None],
) -> None:
    pool = Pool(target, namespace, _LISTEN_TIMEOUT)
    try:
        while not stop.is_set():
            try:
                _follow(pool, on_hint, stop)
            except StoreError as error:
                on_error(error)
            except DecodeError:  # not Stoker's entry; following afresh starts after it
                pass
            stop.wait(0.2)
    finally:
        pool.close()


def _follow(pool: Pool, on_hint: Callable[[list[Head]], None], stop: Event) -> None:
    key = pool.prefix + "bell"

    def newest() -> bytes:
        entries = pool.read("XREVRANGE", key, "+", "-", "COUNT", 1)
        return bytes(entries[0][0]) if entries else b"0-0"

    cursor = newest()
    on_hint([])
    while not stop.is_set():
        if reply := pool.read("XREAD", "BLOCK", _BLOCK_MS, "STREAMS", key, cursor):
            entries = reply[0][1]
            cursor = entries[-1][0]
            hints = [_decode_heads(fields[1]) for _, fields in entries]
            if any(hints):
                on_hint([head for heads in hints for head in heads])
            if not all(hints):
                on_hint([])
            sleep(_YIELD)
        elif not stop.is_set() and _order(latest := newest()) < _order(cursor):
            # The stream was flushed or restored, and its new ids may lie below the cursor.
            cursor = latest
            on_hint([])


def _order(entry_id: bytes) -> list[int]:
    return [int(part) for part in entry_id.split(b"-")]
