"""What a handler knows about its job, and what it can do with it."""

import functools
import inspect
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, cast

import msgspec
from msgspec import Struct

from stoker.client.handle import result_of
from stoker.client.twins import in_thread, on_connection
from stoker.engine import reads
from stoker.engine.patience import patiently
from stoker.model import details
from stoker.model.codec import ValueCodec
from stoker.model.details import Progress, Tallies, read_past, read_spec
from stoker.model.errors import InvalidInput, Stopped, TooLarge
from stoker.model.signature import hint_of
from stoker.model.specs import Work, check_work
from stoker.model.stored import Job, split_lane
from stoker.model.values import brief, check_name, moment, printable

if TYPE_CHECKING:
    from stoker.client.app import Stoker

P = ParamSpec("P")
T = TypeVar("T")

MAX_TALLIES = 100


class Host(Protocol):
    """Whatever runs the job."""

    app: "Stoker"

    def is_draining(self) -> bool: ...

    def report(self, job: "JobContext") -> None:
        """The job is alive, and its progress or tallies may have changed."""


class _Step(Struct, omit_defaults=True):
    value: msgspec.Raw
    tallies: Tallies | None = None  # made inside the step, and counted again when it is skipped


class JobContext:
    """Outside a worker, `current_job()` gives one whose `id` is empty and which stores nothing."""

    # Class-level defaults keep a context cheap to make: most jobs never set any of these.
    stopped = False
    latest: Progress | None = None
    tallies: Tallies | None = None
    follow_up: list[Work] | None = None
    _steps: dict[str, bytes] | None = None

    def __init__(self, job: Job, host: Host | None, number: int = 0) -> None:
        self.stored, self.host, self.number = job, host, number

    @property
    def id(self) -> str:
        return self.stored.id

    @property
    def queue(self) -> str:
        return split_lane(self.stored.lane)[0]

    @property
    def task(self) -> str:
        return split_lane(self.stored.lane)[1]

    @property
    def attempt(self) -> int:
        """From 1. A snooze or a hand-back doesn't move it on."""
        return read_past(self.stored.past).charged + 1

    @property
    def flow_id(self) -> str | None:
        return read_spec(self.stored.spec).flow or None

    @property
    def meta(self) -> dict[str, str]:
        """What was noted at enqueue, such as a trace's context."""
        return read_spec(self.stored.spec).meta or {}

    @property
    def scheduled_for(self) -> datetime | None:
        """The tick of the schedule that made this job."""
        tick = read_spec(self.stored.spec).scheduled_for
        return moment(tick) if tick else None

    @property
    def stopping(self) -> bool:
        """True once the worker is shutting down, or this job is being stopped."""
        return self.stopped or bool(self.host and self.host.is_draining())

    @functools.cached_property
    def inputs(self) -> list[Any]:
        """The results of the stage before, in order, with None for a job that failed. Fetched when first read."""
        spec = read_spec(self.stored.spec)
        if not (self.host and spec.reads):
            return []
        app = self.host.app
        return [result_of(app, job) for job in patiently(lambda: reads.inputs(app.store, spec.flow, spec.reads))]

    async def ainputs(self) -> list[Any]:
        return await in_thread(lambda: self.inputs)

    def progress(self, done: float, total: float | None = None, message: str = "") -> None:
        total = None if total is None else _number(total, "total")
        self.latest = Progress(_number(done, "done"), total, printable(str(message), 1000))
        self._report()

    def tally(self, name: str, amount: float = 1) -> None:
        """Adds to a count of the work done. A job that succeeds with all its tallies at zero raises an alert."""
        self._add(check_name(name, "a tally's name"), _number(amount, "a tally's amount"))
        for inside in _open_steps.get():
            inside[name] = inside.get(name, 0) + _number(amount, "a tally's amount")
        self._report()

    def then(self, work: Work) -> None:
        """Enqueues a job or flow with this job's success, and later stages wait for it. Several calls make a group."""
        if check_work(work).key is not None:
            raise InvalidInput("what then() adds joins this job's flow, so it takes no key")
        if self.host:
            self.host.app.check_size([work])
        if self.follow_up is None:
            self.follow_up = []
        self.follow_up.append(work)

    def step(self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls the function and saves its value, unless an earlier attempt did."""
        if inspect.iscoroutinefunction(inspect.unwrap(function)):
            raise InvalidInput(f"the step {name!r} is async: write `await job.astep(...)`")
        if saved := self._saved(name):
            return cast(T, self._replay(function, saved))
        with _counting() as tallies:
            value = function(*args, **kwargs)
        return cast(T, self._save(name, function, value, tallies))

    async def astep(
        self, name: str, function: Callable[P, Awaitable[T] | T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        if saved := await in_thread(self._saved, name):
            return cast(T, self._replay(function, saved))
        with _counting() as tallies:
            value = function(*args, **kwargs)
            if inspect.isawaitable(value):
                value = await value
        return cast(T, await in_thread(self._save, name, function, value, tallies))

    def once(self, name: str, *, connection: object) -> bool:
        """True unless a transaction that asked this has committed. Make the effect in the same transaction."""
        return self._marker(name, connection)()

    async def aonce(self, name: str, *, connection: object) -> bool:
        return await on_connection(connection, self._marker(name, connection))

    def _marker(self, name: str, connection: object) -> Callable[[], bool]:
        note = details.ONCE + check_name(name, "the name given to once()")
        if not self.host:
            return lambda: True
        return functools.partial(self.host.app.store.joined(connection).mark, self.id, note)

    def _report(self) -> None:
        if self.host:
            self.host.report(self)

    def _add(self, name: str, amount: float) -> None:
        tallies = self.tallies = {} if self.tallies is None else self.tallies
        if name not in tallies and len(tallies) >= MAX_TALLIES:
            raise TooLarge(f"a job keeps at most {MAX_TALLIES} tallies, and {name!r} would be one more")
        tallies[name] = _number(tallies.get(name, 0) + amount, f"the tally {name!r}")

    def _saved(self, name: str) -> bytes | None:
        check_name(name, "a step's name")
        if not self.host:
            return None
        if self._steps is None:
            store = self.host.app.store
            self._steps = patiently(lambda: store.notes([self.id], [details.STEP])).get(self.id, {})
        return self._steps.get(details.STEP + name)

    def _replay(self, function: Callable[..., Any], saved: bytes) -> Any:
        step = msgspec.json.decode(saved, type=_Step)
        for name, amount in (step.tallies or {}).items():
            self.tally(name, amount)
        self._report()
        return _codec_of(function).decode(step.value)

    def _save(self, name: str, function: Callable[..., Any], value: Any, tallies: Tallies) -> Any:
        """Returns the value as a later attempt would get it."""
        if not self.host:
            return value
        app, codec = self.host.app, _codec_of(function)
        data = codec.encode(value, f"the value of the step {name!r}", app.max_payload)
        note = details.STEP + name, details.to_json(_Step(msgspec.Raw(data), tallies or None))
        if patiently(lambda: app.store.annotate([(self.id, self.stored.token, [note])])):
            self.stopped = True
            raise Stopped("this job was cancelled, or a later attempt has started")
        if self._steps is not None:
            self._steps[note[0]] = details.to_json(_Step(msgspec.Raw(data)))  # its tallies count once
        self._report()
        return codec.decode(data)


@contextmanager
def _counting() -> Iterator[Tallies]:
    tallies: Tallies = {}
    token = _open_steps.set((*_open_steps.get(), tallies))
    try:
        yield tallies
    finally:
        _open_steps.reset(token)


def _codec_of(function: Callable[..., Any]) -> ValueCodec:
    function = inspect.unwrap(function.func if isinstance(function, functools.partial) else function)
    return ValueCodec(hint_of(function, getattr(function, "__annotations__", {}).get("return", Any)))


def _number(value: Any, what: str) -> int | float:
    if hasattr(value, "__float__") and abs(value) < 2**63 and math.isfinite(value):
        return int(value) if hasattr(value, "__index__") else float(value)
    raise InvalidInput(f"{what} must be a finite number, not {brief(value)}")


_open_steps: ContextVar[tuple[Tallies, ...]] = ContextVar("stoker_steps", default=())
running: ContextVar[JobContext | None] = ContextVar("stoker_job", default=None)
_in_plain_call: ContextVar[bool] = ContextVar("stoker_plain_call", default=False)
# In a child that runs one job at a time, that job. Threads that it starts don't inherit its context.
sole: list[JobContext | None] = [None]


def job_here() -> JobContext | None:
    return running.get() or sole[0]


def current_job() -> JobContext:
    job = None if _in_plain_call.get() else job_here()
    return job or JobContext(Job("", "\t", 0, 0.0, b"", b"", "running", "", 0.0), None)


@contextmanager
def plain_call() -> Iterator[None]:
    """A task that a handler calls directly mustn't share that handler's steps and markers."""
    token = _in_plain_call.set(True)
    try:
        yield
    finally:
        _in_plain_call.reset(token)
