"""Stoker's benchmarks: `python -m benchmarks --list`.

Each measurement gets an empty store on a throwaway loopback server: SQLite with full sync, PostgreSQL with its default
durability, and Redis with an append-only file. Rates and latencies come from a file that handlers append to.
"""

from pathlib import Path

ROOT = Path(__file__).parent.parent
STORES = ("sqlite", "postgres", "redis")
