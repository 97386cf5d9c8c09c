"""What Stoker tells users about jobs, flows and workers."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from stoker.model.details import Outcome, Path, Progress, Tallies
from stoker.model.stored import State

FlowState = Literal["running", "succeeded", "dead", "cancelled"]


class Attempt(Struct, frozen=True):
    worker: str
    start: datetime
    end: datetime | None
    outcome: Outcome
    error: str | None = None
    traceback: str | None = None
    log: str = ""


class JobInfo(Struct, frozen=True, kw_only=True):
    id: str
    state: State
    task: str
    queue: str
    priority: int
    args: Any  # by parameter name, as plain JSON; text if the stored payload is corrupt
    result: Any
    error: str | None  # why it died or was cancelled, or why the last attempt failed
    progress: Progress | None
    tallies: Tallies
    attempts: list[Attempt]
    key: str | None
    flow_id: str | None
    stage: Path
    created: datetime
    due: datetime
    ended: datetime | None

    @property
    def logs(self) -> str:
        return "".join(attempt.log for attempt in self.attempts)


class ScheduleInfo(Struct, frozen=True, kw_only=True):
    name: str
    runs: str  # a task's name, or the outline of a flow
    cron: str | None
    tz: str
    every: float | None
    missed: str
    overlap: str
    source: Literal["code", "stored"]
    paused: bool
    retired: bool  # it comes from code, and no live worker declares it
    next_run: datetime | None
    last_run: datetime | None
    last_id: str | None
    last_is_flow: bool
    missed_at: datetime | None  # when a tick was last dropped after downtime
    skipped_at: datetime | None  # when one was last skipped because the run before was unfinished


class ChildInfo(Struct):
    pid: int
    role: str
    kind: str
    cpu: float  # in cores
    memory: int  # resident bytes
    running: int


class WorkerInfo(Struct, kw_only=True):
    """A worker's record, which it rewrites to renew its lease. Times are Unix seconds on the store's clock."""

    id: str
    host: str
    pid: int
    machine: str  # equal only where process ids mean the same; empty where that can't be told
    started: float
    lease: float
    writable_since: float  # the start of the unbroken spell in which the store has taken renewals
    renewals: list[float] = []  # the latest ones before this
    roles: list[str] = []
    queues: list[str] | None = None  # None for all but `other_queues`
    other_queues: list[str] = []
    tasks: list[str] = []
    release: str = ""  # a digest of the schedules that its code declares
    draining: bool = False
    cpu: float = 0.0  # the supervisor's own, as is `memory`
    memory: int = 0
    children: list[ChildInfo] = []
    running: int = 0
    jobs: list[tuple[str, str]] = []  # the id and task of the longest-running few
    # Filled in when it is read:
    renewed: float = 0.0
    lease_left: float = 0.0

    def serves(self, queue: str, task: str) -> bool:
        return task in self.tasks and (queue not in self.other_queues if self.queues is None else queue in self.queues)
