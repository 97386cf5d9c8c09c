"""A claimed job, as the supervisor follows it."""

from collections import deque
from typing import TYPE_CHECKING

from msgspec import Struct

from stoker.model.details import LOG, PROGRESS, Outcome, ProgressNote, read_past, to_json
from stoker.model.options import TaskRules
from stoker.model.stored import Job, Note
from stoker.policy.limits import Gates
from stoker.policy.outcomes import RETURNS_KEPT

if TYPE_CHECKING:
    from stoker.worker.process import Child

MAX_LOG = 64 << 10
DROPPED = "[older lines were dropped]\n"


class Diary:
    """An attempt's log and progress."""

    def __init__(self) -> None:
        self.progress: ProgressNote | None = None
        self._lines: deque[bytes] = deque()
        self._size = 0
        self._dropped = False

    def write(self, text: str) -> None:
        self._lines.append(text.encode())
        self._size += len(self._lines[-1])
        while self._size > MAX_LOG - len(DROPPED):
            self._size -= len(self._lines.popleft())
            self._dropped = True

    def notes(self, job: Job) -> list[Note]:
        notes = [(PROGRESS, to_json(self.progress))] if self.progress else []
        if self._lines:
            past = read_past(job.past)
            text = DROPPED * self._dropped + b"".join(self._lines.copy()).decode()
            # Named so that the logs of a job that snoozes for ever replace one another, as its attempts do.
            notes.append((f"{LOG}{past.charged}.{past.returns % RETURNS_KEPT}", to_json([job.token, text])))
        return notes


class Run(Struct, eq=False, gc=False):
    """Times are monotonic."""

    job: Job
    rules: TaskRules
    gates: Gates = ()  # set once it holds their permits
    child: "Child | None" = None
    number: int = 0
    started: float = 0.0  # when the supervisor saw that it had
    heard: float = 0.0  # its last log, progress or step
    stop: Outcome | None = None  # why it is being stopped
    kill_at: float = 0.0
    diary: Diary | None = None
