"""The JSON that the API takes and gives. The OpenAPI description is made from these."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct, field

from stoker.model.alerts import Alert
from stoker.model.details import Tallies
from stoker.model.info import FlowState, JobInfo, ScheduleInfo, WorkerInfo
from stoker.model.schedules import Missed, Overlap
from stoker.model.specs import OnFailure
from stoker.model.stored import State
from stoker.model.values import MAX_NAME, MAX_SECONDS

MAX_WAIT = 60
NO_ARGS = Raw(b"{}")

Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")]
Id = Annotated[str, Meta(pattern="^[0-9a-f]{24}$")]
Delay = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
Period = Annotated[float, Meta(gt=0, le=MAX_SECONDS)]
PageSize = Annotated[int, Meta(ge=1, le=200)]


class Options(Struct, kw_only=True, forbid_unknown_fields=True, gc=False):
    queue: Name | None = None
    priority: Annotated[int, Meta(ge=-100, le=100)] | None = None
    delay: Delay | None = None
    at: Annotated[datetime, Meta(tz=True)] | None = None
    expires: Period | None = None

    def options(self) -> tuple[Any, ...]:
        return self.queue, self.priority, self.delay, self.at, self.expires


NO_OPTIONS = Options().options()


class Job(Options, kw_only=True):
    task: str
    args: Raw = field(default_factory=lambda: NO_ARGS)  # a schema has no way to show this default


class Work(Job, kw_only=True):
    """A job, a chain or a group. They are one type because only their fields tell them apart."""

    task: str = ""
    chain: "list[Work] | None" = None
    group: "list[Work] | None" = None
    on_failure: OnFailure | None = None

    def __post_init__(self) -> None:
        if bool(self.task) + (self.chain is not None) + (self.group is not None) != 1:
            raise ValueError("Expected exactly one of `task`, `chain` and `group`")
        if self.on_failure and self.chain is None:
            raise ValueError("Only a `chain` takes `on_failure`")
        if not self.task and (self.args is not NO_ARGS or self.options() != NO_OPTIONS):
            raise ValueError("Only a job takes `args` and options; a `chain` or `group` takes neither")


class Batch(Struct, forbid_unknown_fields=True):
    jobs: list[Job]


class Webhook(Struct, forbid_unknown_fields=True):
    url: str
    payload: Raw
    headers: dict[str, str] | None = None
    secret: str | None = None


class Schedule(Struct, forbid_unknown_fields=True):
    name: Name
    work: Work
    cron: str | None = None
    every: Period | None = None
    tz: str = "UTC"
    missed: Missed = "latest"
    overlap: Overlap = "skip"


# Query strings


class Waiting(Struct, forbid_unknown_fields=True):
    wait: Annotated[float, Meta(ge=0, le=MAX_WAIT)] = 0


class FlowQuery(Waiting):
    after: Annotated[str, Meta(max_length=200, pattern=r"^[!-~]*$")] = ""
    limit: PageSize = 50


class JobQuery(Struct, forbid_unknown_fields=True):
    state: State | None = None
    queue: Name | None = None
    task: Name | None = None
    before: Id | None = None
    limit: PageSize = 50


# Replies


class Accepted(Struct, gc=False):
    id: str
    state: str


class AcceptedBatch(Struct):
    jobs: list[Accepted]


class Changed(Struct):
    id: str
    state: str
    changed: bool


class JobPage(Struct):
    jobs: list[JobInfo]
    next: str | None


class Flow(Struct):
    id: str
    state: FlowState
    key: str | None
    counts: dict[str, int]
    tallies: Tallies
    created: datetime
    ended: datetime | None
    jobs: list[JobInfo]
    next: str | None


class Queue(Struct):
    name: str
    paused: bool
    counts: dict[str, int]


class Queues(Struct):
    queues: list[Queue]


class Paused(Struct):
    name: str
    paused: bool


class Workers(Struct):
    workers: list[WorkerInfo]


class Alerts(Struct):
    alerts: list[Alert]


class Schedules(Struct):
    schedules: list[ScheduleInfo]


class Started(Struct):
    id: str


class Removed(Struct):
    removed: str


class Health(Struct):
    status: str = "ok"


class ProblemDetails(Struct):
    type: str
    title: str
    status: int
    detail: str
    id: str = ""
    state: str = ""
    jobs: list[Accepted] = []
    in_doubt: bool = False
