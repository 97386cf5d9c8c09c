"""A schedule as it is declared and stored."""

from typing import Any, Literal

from msgspec import Struct

from stoker.model.errors import InvalidInput
from stoker.model.specs import FlowSpec, JobSpec, OnFailure, Work, chain, group

Missed = Literal["latest", "skip", "all"]
Overlap = Literal["skip", "allow"]


class Template(Struct, frozen=True, omit_defaults=True):
    """A job, or with `members` a flow, in a form that any worker can enqueue without its code."""

    task: str = ""
    arguments: str = ""
    queue: str | None = None
    priority: int | None = None
    delay: float = 0.0
    expires: float = 0.0
    members: "tuple[Template, ...] | None" = None
    on_failure: OnFailure | None = None  # set for a chain

    @classmethod
    def of(cls, work: Work) -> "Template":
        if work.key is not None:
            raise InvalidInput("a scheduled job takes no key, since each tick must make a new one")
        if isinstance(work, FlowSpec):
            return cls(members=tuple(map(cls.of, work.members)), on_failure=work.on_failure if work.ordered else None)
        if work.at or work.expires_at:
            raise InvalidInput("a scheduled job takes no fixed time; give delay= and expires= as durations")
        return cls(work.task, work.payload.decode(), work.queue, work.priority, work.delay, work.expires_in)

    def work(self) -> Work:
        if self.members is None:
            options: dict[str, Any] = {"queue": self.queue, "priority": self.priority, "delay": self.delay}
            return JobSpec(self.task, self.arguments.encode(), expires_in=self.expires, **options)
        members = [member.work() for member in self.members]
        return chain(members, on_failure=self.on_failure) if self.on_failure else group(members)

    def summary(self) -> str:
        if self.members is None:
            return self.task
        shown = [member.summary() for member in self.members[:3]] + ["..."] * (len(self.members) > 3)
        return f"{'chain' if self.on_failure else 'group'}({', '.join(shown)})"[:255]


class Timing(Struct, frozen=True, omit_defaults=True):
    cron: str | None = None
    tz: str = "UTC"
    every: float | None = None


class Definition(Struct, frozen=True, omit_defaults=True):
    template: Template
    timing: Timing
    missed: Missed = "latest"
    overlap: Overlap = "skip"


class Version(Struct):
    definition: Definition
    releases: list[str]  # digests of the sets of schedules, as workers declare them, that hold this version


class Schedule(Struct, omit_defaults=True):
    """The stored record."""

    current: Definition
    next_tick: float
    versions: list[Version] = []  # in order of first appearance; empty unless it is declared in code
    paused: bool = False
    retired: float = 0.0
    last_run: float = 0.0
    started: list[str] = []  # the ids of what the last tick made
    missed_at: float = 0.0
    skipped_at: float = 0.0
