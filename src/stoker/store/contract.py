"""What every store does. It checks guards, moves jobs and keeps indexes and counters; Python chooses the moves.

The contract is private to Stoker. All methods block, and are safe to call from many threads at once and after a fork.
Making a store connects to nothing; first use creates the schema, and refuses one from a newer release. Every call ends
within about `timeout` seconds, plus an allowance for its size. It raises `StoreUnavailable` for whatever may pass
(network, lock, full disk, failover) and `StoreError` for the rest, never a driver's own error and never a password.
A store never repeats a write that may have gone through: callers do, and the guards make that safe.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from threading import Event

from stoker.model.errors import StoreError
from stoker.model.stored import Change, Finding, Head, Job, Move, Note, Record, State, Survey

# A store may leave out the hint for a lane and priority that this process rang for less than this long ago,
# because a worker surveys again a little later than this after any hint.
RING_GAP = 0.003


class Conflict(Exception):
    """A guard of a commit failed, so nothing was written: read again and decide again."""


class Store(ABC):
    label: str  # the URL without its password, for people to read
    timeout: float

    @abstractmethod
    def now(self) -> float:
        """The store's clock. Usually costs no round trip; an estimate errs late, so no delay ends early."""

    # Writes. Each that makes jobs ready or scheduled, or stores a signal, sends a hint once it is durable.

    @abstractmethod
    def commit(self, change: Change) -> None:
        """Apply all of the change or none of it.

        Raises `Conflict` if a new job's id exists, a move's fence or a write's `expect` fails, or a handled signal is
        gone; else `QueueFull` if a cap would be passed. The signals of the moves, then the change's own, are joined
        and stored as one. A full Redis refuses only changes that add jobs and handle no signal.
        """

    @abstractmethod
    def settle(self, moves: Sequence[Move], signal: bytes = b"") -> list[str]:
        """Apply each move whose fence holds, in one write, and return the ids of the other jobs.

        No job appears twice. The signals of the applied moves, then `signal`, are joined and stored as one.
        """

    @abstractmethod
    def claim(self, worker: str, token: str, quotas: Sequence[tuple[Head, int]]) -> list[Job]:
        """Take up to so many ready jobs of each lane and priority, in order, unless their queue is paused.

        They become running, with this worker and token and `started` set to now, and come back quota by quota with
        their payloads. A store may skip jobs that lie before the head, which spares it a scan over dead rows.
        """

    @abstractmethod
    def promote(self, limit: int) -> int:
        """Make scheduled jobs that are due ready, earliest first, changing nothing else. Returns how many."""

    @abstractmethod
    def purge(self, limit: int) -> int:
        """Delete final jobs whose `purge_at` has passed, with their notes, and tidy up. Returns how many."""

    @abstractmethod
    def annotate(self, entries: Sequence[tuple[str, str | None, Sequence[Note]]]) -> list[str]:
        """Set notes of each (job id, token, notes), and return the ids refused.

        The job must have that token, or with None merely exist. No job appears twice.
        """

    # Reads of jobs. With `bodies` false, payloads and results come back empty.

    @abstractmethod
    def survey(self) -> Survey: ...

    @abstractmethod
    def held(self, worker: str) -> dict[str, str]:
        """The id and token of each running job of this worker."""

    @abstractmethod
    def holders(self) -> list[str]:
        """The workers that have running jobs."""

    @abstractmethod
    def get(self, ids: Sequence[str], bodies: bool = True) -> list[Job]:
        """Those of the jobs that exist, in the order asked for."""

    @abstractmethod
    def notes(self, ids: Sequence[str], prefixes: Sequence[str]) -> dict[str, dict[str, bytes]]:
        """By job, its notes whose names start with one of the prefixes. Jobs with none are left out."""

    @abstractmethod
    def page(self, groups: Sequence[tuple[str, State]], before: str, limit: int) -> list[str]:
        """The highest job ids below `before` in these (lane, state) groups, highest first. "" sets no bound."""

    @abstractmethod
    def members(self, prefix: str, after: str, limit: int) -> list[tuple[str, str]]:
        """(member, job id) for members that start with `prefix` and sort after `after`, in byte order."""

    @abstractmethod
    def lines(self, wanted: Mapping[str, int]) -> dict[str, list[Job]]:
        """The first so many waiting jobs of each hold, by (-priority, due, id), without bodies. No empty lists."""

    @abstractmethod
    def counts(self) -> dict[tuple[str, State], int]:
        """Jobs by (lane, state), from counters, without zeros."""

    # Reads of records and signals

    @abstractmethod
    def read(self, names: Sequence[str]) -> dict[str, Record]:
        """Those of the records that exist."""

    @abstractmethod
    def scan(self, prefix: str, after: str = "", limit: int = 1000, reverse: bool = False) -> list[Record]:
        """Records whose names start with `prefix` (which includes "kind:"), in byte order or its reverse.

        They start just past the name `after`, in the direction of travel.
        """

    @abstractmethod
    def due(self, kind: str, limit: int) -> list[Record]:
        """Records of this kind whose due time has come, earliest first."""

    @abstractmethod
    def signals(self, limit: int) -> list[tuple[str, bytes]]:
        """The oldest stored signals with their ids. One that was caused by another comes after it."""

    # Hints

    @abstractmethod
    def listen(self, on_hint: Callable[[list[Head]], None], stop: Event) -> None:
        """Pass on hints until `stop` is set, reconnecting for ever. Hints may be lost; a poll lies under them.

        Each head is at or before a job that was just made ready. An empty list means "survey": it stands for a
        scheduled job, a signal or a new connection. `stop` is noticed within a second.
        """

    @abstractmethod
    def ring(self, heads: Sequence[Head] = ()) -> None:
        """Send a hint now, as after a caller's own transaction has committed. Never raises."""

    # The caller's own SQL transaction

    def joined(self, connection: object) -> "Store":
        """A view of this store whose `commit`, `get`, `read` and `mark` run in the caller's transaction.

        It never commits or rolls that transaction back, and a `Conflict` or `QueueFull` leaves it usable and
        unchanged. For an async connection, call this on its event loop and use the view from another thread.
        """
        raise StoreError(f"connection= needs a SQL store, and {self.label} is not one; enqueue after your commit")

    def mark(self, job_id: str, name: str) -> bool:
        """On a joined view: add an empty note unless the job has it, and say whether it was added."""
        raise StoreError("once() needs connection= on a SQL store; use step() or a key instead")

    # Lifecycle

    def load_driver(self) -> None:  # noqa: B027
        """Import now whatever the first call would."""

    @abstractmethod
    def migrate(self) -> int:
        """Create or upgrade the schema, safely beside others who do the same, and return its version."""

    @abstractmethod
    def schema(self) -> str:
        """The SQL that `migrate` would run on an empty store, or a comment where there is none. Needs no server."""

    @abstractmethod
    def check(self) -> list[Finding]:
        """How the store's version, durability and eviction settings stand."""

    @abstractmethod
    def close(self) -> None:
        """Drop this process's connections. The next call opens new ones."""
