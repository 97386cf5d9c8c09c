"""Empty throwaway stores, and what each has used."""

import sqlite3
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psutil
import psycopg

from tests.support.redis import RedisServer


def cpu_seconds(*pids):
    """Of these processes and all their descendants, living or ended."""
    total = 0.0
    for root in map(psutil.Process, pids):
        for process in root, *root.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
    return total


@dataclass
class EmptyStore:
    url: str
    size: Any  # gives the bytes in use
    connect: Any = None  # opens a connection, as a caller's own code would
    port: int | None = None
    pid: int | None = None


@contextmanager
def sqlite_store(folder):
    def connect():
        connection = sqlite3.connect(folder / "jobs.db")
        connection.execute("PRAGMA synchronous = FULL")
        return connection

    def size():
        with closing(connect()) as connection:
            return connection.execute(
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            ).fetchone()[0]

    yield EmptyStore(f"sqlite:///{folder}/jobs.db", size, connect)


@contextmanager
def postgres_store(server, name):
    """A database of its own on a shared server, which is quicker to make than a server."""
    url = f"{server.url.rpartition('/')[0]}/{name}"

    def size():
        return server.sql("SELECT pg_database_size(%s)", [name])[0][0]

    server.sql(f"CREATE DATABASE {name}")
    try:
        yield EmptyStore(url, size, lambda: psycopg.connect(url), server.port, server.process.pid)
    finally:
        with suppress(psycopg.OperationalError):  # Ctrl-C reaches the server too, and must still end the run
            server.sql(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def redis_store():
    with RedisServer() as server, server.client() as client:
        pid = client.info("server")["process_id"]
        yield EmptyStore(server.url, lambda: client.info("memory")["used_memory"], None, server.port, pid)
