"""Jobs and flows that have been described but not yet enqueued."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Generic, Literal, Self, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from stoker.model.errors import InvalidInput, TooLarge
from stoker.model.options import TaskRules
from stoker.model.signature import Signature
from stoker.model.values import Duration, brief, check_name, check_priority, instant, seconds

R_co = TypeVar("R_co", covariant=True)
OnFailure = Literal["stop", "continue"]

MAX_NESTING = 100
MAX_MEMBERS = 10_000_000  # only ends an endless generator; the app's own, lower limit is checked at enqueue


class JobSpec(Struct, Generic[R_co], frozen=True, eq=False, gc=False):
    """One call of a task, with its arguments checked and encoded. Enqueueing it twice makes two jobs."""

    task: str
    payload: bytes
    rules: TaskRules | None = None  # None where this program lacks the task's code
    signature: Signature | None = None
    queue: str | None = None
    priority: int | None = None
    delay: float = 0.0
    at: float = 0.0
    key: str | None = None
    expires_in: float = 0.0
    expires_at: float = 0.0

    def options(
        self,
        *,
        delay: Duration | None = None,
        at: datetime | None = None,
        priority: int | None = None,
        queue: str | None = None,
        key: str | None = None,
        expires: Duration | datetime | None = None,
    ) -> Self:
        """A copy with these options set. Past `expires`, counted from the enqueue, the job is cancelled unstarted."""
        changes: dict[str, Any] = {}
        if delay is not None and at is not None:
            raise InvalidInput("give delay= or at=, not both")
        if delay is not None:
            changes.update(delay=seconds(delay, "delay"), at=0.0)
        if at is not None:
            changes.update(at=instant(at, "at"), delay=0.0)
        if priority is not None:
            changes["priority"] = check_priority(priority)
        if queue is not None:
            changes["queue"] = check_name(queue, "a queue's name")
        if key is not None:
            changes["key"] = check_name(key, "key")
        if isinstance(expires, datetime):
            changes.update(expires_at=instant(expires, "expires"), expires_in=0.0)
        elif expires is not None:
            changes.update(expires_in=seconds(expires, "expires", positive=True), expires_at=0.0)
        return replace(self, **changes)

    def __repr__(self) -> str:
        return f"<JobSpec {self.task} {brief(self.payload.decode())}>"


class FlowSpec(Struct, frozen=True, eq=False):
    """A chain or a group."""

    members: "tuple[JobSpec[Any] | FlowSpec, ...]"
    ordered: bool
    on_failure: OnFailure = "stop"
    size: int = 0
    depth: int = 1
    key: str | None = None

    def options(self, *, key: str) -> Self:
        return replace(self, key=check_name(key, "key"))

    def __repr__(self) -> str:
        return f"<{'chain' if self.ordered else 'group'} of {self.size} jobs>"


Work = JobSpec[Any] | FlowSpec


def chain(*stages: Work | Iterable[Work], on_failure: OnFailure = "stop", key: str | None = None) -> FlowSpec:
    """Stages that run in order. A failure or cancel cancels those after it, unless `on_failure="continue"`."""
    if on_failure not in ("stop", "continue"):
        raise InvalidInput(f"on_failure must be 'stop' or 'continue', not {brief(on_failure)}")
    if len(stages) > 1 and any(isinstance(stage, Iterable) for stage in stages):
        raise InvalidInput("a list among a chain's stages is ambiguous; wrap it in group(...) or chain(...)")
    return _flow(stages, True, on_failure, key)


def group(*members: Work | Iterable[Work], key: str | None = None) -> FlowSpec:
    """Jobs or flows that run side by side. Takes them one by one, or as an iterable."""
    return _flow(members, False, "stop", key)


def _flow(given: Iterable[Work | Iterable[Work]], ordered: bool, on_failure: OnFailure, key: str | None) -> FlowSpec:
    members, size, depth = [], 0, 1
    for entry in given:
        for member in entry if isinstance(entry, Iterable) else (entry,):
            if check_work(member).key is not None:
                raise InvalidInput("a flow's members take no key; give one to the flow as a whole")
            if isinstance(member, FlowSpec):
                size, depth = size + member.size, max(depth, member.depth + 1)
            else:
                size += 1
            members.append(member)
            if len(members) > MAX_MEMBERS:
                raise TooLarge("this flow is far past the limit on jobs in one flow")
    if depth > MAX_NESTING:
        raise TooLarge(f"flows nest at most {MAX_NESTING} deep")
    return FlowSpec(tuple(members), ordered, on_failure, size, depth, None if key is None else check_name(key, "key"))


def check_work(work: object) -> Work:
    if isinstance(work, JobSpec | FlowSpec):
        return work
    raise InvalidInput(f"expected a job or a flow, such as task.job(...) or chain(...), and got {brief(work)}")
