"""Other queues to run beside Stoker. They are optional, and live in the folder that BENCH_PEERS names.

Each is tuned for speed: batching on, no log line for each job, and the better of one or two worker commands.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import ROOT

FOLDER = Path(os.environ.get("BENCH_PEERS") or ROOT / ".venv-peers").absolute()
PROGRAMS = FOLDER / "py/bin"
PYTHON = PROGRAMS / "python"
PRODUCE = [PYTHON, "-m", "benchmarks.peers.produce"]
NODE = ["node", Path(__file__).with_name("node.cjs")]


@dataclass(frozen=True)
class Queue:
    name: str
    store: str | None
    produce: Sequence  # takes a mode and a count, and prints the seconds spent
    work: Sequence
    jobs: int  # a backlog that lasts it two seconds or so
    copies: Sequence = (1,)
    setup: Sequence = ()


PEERS = [
    Queue(
        "Huey",
        "sqlite",
        [*PRODUCE, "huey"],
        [PROGRAMS / "huey_consumer", "benchmarks.peers.with_huey.huey", "--quiet", "-w", "2", "-k", "process"],
        jobs=15_000,
    ),
    Queue(
        "PgQueuer",
        "postgres",
        [*PRODUCE, "pgqueuer"],
        [PYTHON, "-m", "benchmarks.peers.with_pgqueuer"],
        jobs=40_000,
        copies=(1, 2),
        setup=[PROGRAMS / "pgq", "--pg-dsn", "{url}", "install"],
    ),
    Queue("Graphile", "postgres", [*NODE, "graphile"], [*NODE, "graphile", "work"], jobs=60_000, copies=(1, 2)),
    Queue("BullMQ", "redis", [*NODE, "bullmq"], [*NODE, "bullmq", "work"], jobs=50_000, copies=(1, 2)),
    Queue(
        "Taskiq",
        "redis",
        [*PRODUCE, "taskiq"],
        [PROGRAMS / "taskiq", "worker", "benchmarks.peers.with_taskiq:broker", "--workers=2", "--log-level=ERROR"],
        jobs=15_000,
    ),
]
