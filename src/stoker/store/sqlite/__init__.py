"""The SQLite store: one file, shared by the processes of one machine."""

from stoker.store.sqlite.store import SqliteStore

__all__ = ["SqliteStore"]
