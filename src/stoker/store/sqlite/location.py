"""Finds the file that a URL names, and says what is wrong when it can't be used."""

import os
import sqlite3

from stoker.model.errors import InvalidInput, StoreError, StoreUnavailable
from stoker.model.urls import redact

_LOCKED = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


def path_of(url: str) -> str:
    """The real path, so that a later change of directory, or a link, leads to the same file and listeners."""
    host, _, path = url.partition("://")[2].partition("/")
    if ":memory:" in (host, path):
        raise InvalidInput("workers can't reach an in-memory SQLite store; name a file, as in sqlite:///jobs.db")
    if host or not path or path.endswith("/") or min(path) < " ":
        raise InvalidInput(f"{redact(url)!r} names no file; use sqlite:///jobs.db or sqlite:////absolute/jobs.db")
    if "?" in path:
        raise InvalidInput(f"a SQLite URL takes no options; remove the '?' and what follows from {redact(url)!r}")
    return os.path.realpath(os.path.expanduser(path))


def _code(error: sqlite3.Error) -> int:
    """SQLite's primary result code. Errors raised by the Python module have none."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_locked(error: sqlite3.Error) -> bool:
    return _code(error) in _LOCKED


def locked(path: str) -> StoreUnavailable:
    return StoreUnavailable(f"{path} is locked by another writer")


def explain(error: sqlite3.Error, path: str, writing: bool) -> StoreError:
    code, folder = _code(error), os.path.dirname(path)
    if code in _LOCKED:
        return locked(path)
    if code == sqlite3.SQLITE_FULL:
        return StoreUnavailable(f"the disk that holds {path} is full")
    if code == sqlite3.SQLITE_NOTADB:
        return StoreError(f"{path} is not a SQLite database; name another file")
    if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
        if not os.path.isdir(folder):
            return StoreError(f"can't open {path}: the folder {folder} doesn't exist")
        if os.path.isdir(path):
            return StoreError(f"{path} is a folder; name a file")
        for place in (folder, path):
            if os.path.exists(place) and not os.access(place, os.R_OK | os.W_OK):
                return StoreError(f"can't use {path}: this user may not write to {place}")
    if code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
        in_doubt = writing and code == sqlite3.SQLITE_IOERR
        return StoreUnavailable(f"can't use {path}: {error}; check the disk's free space", in_doubt)
    return StoreError(f"can't use {path}: {error}")
