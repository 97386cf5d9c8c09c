"""How a worker is asked to run."""

import math
import os
from pathlib import Path

from msgspec import Struct

from stoker.model.errors import InvalidInput
from stoker.model.values import check_count, check_name, seconds
from stoker.worker.logs import LogFormat

DEFAULT_CONCURRENCY = 100
MIN_LEASE = 0.5


class Settings(Struct, frozen=True, kw_only=True):
    app: str
    url: str | None = None
    dispatch: str | None = None
    namespace: str | None = None
    queues: tuple[str, ...] = ()
    roles: tuple[str, ...] = ()
    processes: int | None = None  # None leaves these two to the role, and then to the defaults
    concurrency: int | None = None
    lease: float = 10.0
    grace: float = 25.0
    max_memory: int | None = None  # bytes
    health_port: int | None = None
    until_empty: bool = False
    log_level: str = "info"
    log_format: LogFormat = "text"

    def __post_init__(self) -> None:
        for queue in self.queues:
            check_name(queue, "a queue's name")
        for name, count in ("--processes", self.processes), ("--concurrency", self.concurrency):
            if count is not None:
                check_count(count, name)
        seconds(self.grace, "--grace")
        if seconds(self.lease, "--lease") < MIN_LEASE:
            raise InvalidInput(f"--lease must be at least {MIN_LEASE} s")


def allowed_cpus(root: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")) -> int:
    """A container sees all of its host's CPUs, so the cgroup's quota counts too."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    group = Path(_text(own).rpartition("0::/")[2].strip() if "0::/" in _text(own) else "")
    quotas = [_text(root / folder / "cpu.max") for folder in (group, *group.parents)]
    quotas.append(f"{_text(root / 'cpu/cpu.cfs_quota_us')} {_text(root / 'cpu/cpu.cfs_period_us')}")
    for words in map(str.split, quotas):
        if len(words) == 2 and words[0].isdigit():
            counts.append(math.ceil(int(words[0]) / int(words[1])))
    return max(1, min(counts))


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
