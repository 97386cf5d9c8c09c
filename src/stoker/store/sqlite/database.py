"""This process's connections to the file: their settings, locks, checkpoints and closing before a fork."""

import contextlib
import os
import random
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from typing import Final, TypeVar

from stoker.model.errors import StoreError
from stoker.store.sqlite import location, schema
from stoker.store.sqlite.session import Session

T = TypeVar("T")

OLDEST_LIBRARY: Final = (3, 35, 0)
WAL_LIMIT: Final = 4 * 2**20
_READERS: Final = 3
_SETTINGS: Final = (
    "PRAGMA page_size = 2048",  # for a new file: a commit writes whole pages
    "PRAGMA synchronous = FULL",
    "PRAGMA fullfsync = ON",
    "PRAGMA wal_autocheckpoint = 0",
    f"PRAGMA journal_size_limit = {WAL_LIMIT}",
    "PRAGMA secure_delete = OFF",
    "PRAGMA temp_store = MEMORY",
)
# The WAL's size is looked at after so many writes or seconds, whichever comes first.
_LOOK_WRITES: Final = 16
_LOOK_SECONDS: Final = 0.005

# The system's randomness neither disturbs an application's seeded `random` nor repeats itself after a fork.
_jitter = random.SystemRandom()


class _Slot:
    """A connection, opened on first use, and the lock of whoever is using it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.session: Session | None = None

    def close(self) -> None:
        session, self.session = self.session, None
        if session:
            session.connection.close()


class Database:
    """Writers queue for one connection. Readers have their own, so they never wait behind a write."""

    def __init__(self, path: str, namespace: str, timeout: float) -> None:
        self.path = path
        self.namespace = namespace
        self.migrated = False
        self._timeout = timeout
        self._writer = _Slot()
        self._readers = [_Slot() for _ in range(_READERS)]
        self.slots = [self._writer, *self._readers]
        self._writes = 0
        self._looked = 0.0
        self._checkpoint_asked = False
        with _registry_lock:
            _databases.add(self)

    def read(self, work: Callable[[Session], T]) -> T:
        return self._use(self._reader(), work, self.prepare())

    def write(self, work: Callable[[Session], T]) -> T:
        """Run `work` in a transaction of its own."""
        return self._use(self._writer, work, self.prepare())

    def write_one(self, statement: Callable[[Session], T]) -> T:
        """Run a lone statement, which is its own transaction. The caller limits how many run between checkpoints."""
        return self._use(self._writer, statement, self.prepare(), lone=True)

    def checkpoint_soon(self) -> None:
        """Have the next `write` start the WAL afresh. Overwriting a file takes less flushing than extending it."""
        self._checkpoint_asked = True

    def prepare(self) -> float:
        """Bring the schema up to date on first use. Returns the deadline of a call that starts now."""
        deadline = time.monotonic() + self._timeout
        if not self.migrated:
            if self._use(self._reader(), schema.installed, deadline) < schema.VERSION:
                self._use(self._writer, schema.migrate, deadline)
            self.migrated = True
        return deadline

    def close(self) -> None:
        self.migrated = False
        for slot in self.slots:
            with slot.lock:
                slot.close()

    def _reader(self) -> _Slot:
        return next((slot for slot in self._readers if not slot.lock.locked()), self._readers[0])

    def _use(self, slot: _Slot, work: Callable[[Session], T], deadline: float, lone: bool = False) -> T:
        writing = slot is self._writer
        if not (slot.lock.acquire(False) or slot.lock.acquire(timeout=max(deadline - time.monotonic(), 0))):
            raise location.locked(self.path)
        try:
            while True:
                try:
                    session = slot.session = slot.session or self._connect()
                    return self._transact(session, work, deadline) if writing and not lone else work(session)
                except sqlite3.Error as error:
                    if not location.is_locked(error) or time.monotonic() > deadline:
                        raise location.explain(error, self.path, writing) from error
                # SQLite's own wait backs off to 100 ms, and so loses every race with a busy writer.
                time.sleep(_jitter.uniform(0.0001, 0.002))
        finally:
            slot.lock.release()

    def _transact(self, session: Session, work: Callable[[Session], T], deadline: float) -> T:
        connection = session.connection
        try:
            session.run("BEGIN IMMEDIATE")
            if self._checkpoint_asked or self._wal_is_long():
                self._checkpoint_asked = False
                self._checkpoint(deadline)
                # Only a transaction that starts after a checkpoint goes back to the start of the WAL.
                session.run("ROLLBACK")
                session.run("BEGIN IMMEDIATE")
            result = work(session)
            session.run("COMMIT")
            return result
        finally:
            if connection.in_transaction:
                connection.rollback()

    def _wal_is_long(self) -> bool:
        """SQLite cuts the file back to its limit when it starts over, so the size tells when that is due."""
        self._writes += 1
        now = time.monotonic()
        if self._writes < _LOOK_WRITES and now < self._looked + _LOOK_SECONDS:
            return False
        self._writes, self._looked = 0, now
        try:
            return os.stat(f"{self.path}-wal").st_size > WAL_LIMIT
        except OSError:
            return False

    def _checkpoint(self, deadline: float) -> None:
        """Runs under the write lock: before 3.51.3, a checkpoint beside another's write could corrupt the file."""
        # On a full disk this fails, while the write, which may be a purge, can still fit.
        with contextlib.suppress(StoreError):
            self._use(self._reader(), lambda session: session.one("PRAGMA wal_checkpoint(PASSIVE)"), deadline)

    def _connect(self) -> Session:
        require_library()
        connection = sqlite3.connect(self.path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            for setting in _SETTINGS:
                connection.execute(setting).fetchall()
            if connection.execute("PRAGMA journal_mode = WAL").fetchall() != [("wal",)]:
                raise StoreError(f"{self.path} can't use SQLite's WAL mode; keep it on a local disk")
        except BaseException:
            connection.close()
            raise
        return Session(connection, self.namespace)


def require_library() -> None:
    if sqlite3.sqlite_version_info < OLDEST_LIBRARY:
        found, needed = (".".join(map(str, version)) for version in (sqlite3.sqlite_version_info, OLDEST_LIBRARY))
        raise StoreError(f"this Python has SQLite {found}, and Stoker needs {needed} or later")


_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_registry_lock = threading.Lock()
_held: list[_Slot] = []


def _before_fork() -> None:
    """SQLite tracks its file locks in memory. A child would inherit that record, but not the locks."""
    _registry_lock.acquire()
    for database in list(_databases):
        for slot in database.slots:
            slot.lock.acquire()
            _held.append(slot)
            slot.close()


def _after_fork() -> None:
    while _held:
        _held.pop().lock.release()
    _registry_lock.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
