"""Alerts, and what workers report to raise them."""

from datetime import datetime
from typing import Literal, get_args

from msgspec import Struct

Kind = Literal["silent", "blocked", "empty", "backlog", "unserved", "dead", "looping", "worker_lost", "schedule"]
KINDS: tuple[Kind, ...] = get_args(Kind)

ALERT_QUEUE = "stoker.alerts"  # every worker serves it, in a child of its own
CALLBACK = "stoker.on_alert."  # starts the name of the task that runs a callback


class Alert(Struct, frozen=True, kw_only=True):
    kind: Kind
    subject: str  # the task, queue, host or schedule that it is about
    message: str
    since: datetime
    count: int = 1
    job_id: str | None = None  # one of the jobs at fault
    stack: str | None = None


class Report(Struct, omit_defaults=True):
    """Something that only a worker can see, kept as "report:<kind>:<task>". Times are on the store's clock."""

    kind: Kind
    task: str
    first: float
    last: float
    count: int = 1
    jobs: list[str] = []  # the latest few
    detail: str = ""
    stack: str = ""
    mended: bool = False  # a later job of the task did some work


class Raised(Struct, omit_defaults=True):
    """What the fleet has done about an alert, kept as "alert:<kind>:<subject>"."""

    seen: float  # when it was first seen, this time
    count: int
    grew: float  # when the count last rose
    job_id: str | None = None
    sent: bool = False
    closed: float = 0.0
    repeats: int = 0  # times it was sent with only short gaps between
