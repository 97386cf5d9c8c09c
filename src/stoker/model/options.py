"""What users declare about tasks, queues and roles, and the plain form in which workers and stores hold it."""

from collections.abc import Iterable
from typing import Literal, Self

from msgspec import Struct

from stoker.model.errors import InvalidInput, TooLarge
from stoker.model.values import Duration, brief, check_count, check_name, parse_rate, seconds

RunIn = Literal["process", "loop", "thread"]
Errors = type[BaseException] | Iterable[type[BaseException]]

DAY = 86400.0
DEFAULT_DELAYS = (30.0, 120.0, 600.0, 3600.0)
MAX_ATTEMPTS = 100_000


class Retry:
    """The waits between attempts, each with up to 10% jitter. `on` names the exceptions worth retrying."""

    def __init__(self, delays: Iterable[Duration] = DEFAULT_DELAYS, *, on: Errors = BaseException) -> None:
        if not isinstance(delays, Iterable):
            raise InvalidInput(f"delays must be a list of waits, such as [30, 120], not {brief(delays)}")
        self.delays = tuple(seconds(delay, "a retry delay") for delay in delays)
        self.on = tuple(on) if isinstance(on, Iterable) else (on,)
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in self.on):
            raise InvalidInput(f"on= takes exception classes, not {brief(on)}")

    @classmethod
    def exponential(
        cls, attempts: int = 5, first: Duration = 1, cap: Duration = 3600, *, on: Errors = BaseException
    ) -> Self:
        """So many attempts in all, with waits that double from `first` up to `cap`."""
        if check_count(attempts, "attempts") > MAX_ATTEMPTS:
            raise TooLarge(f"attempts is {attempts}; the limit is {MAX_ATTEMPTS:,}")
        start, most = seconds(first, "first"), seconds(cap, "cap")
        return cls([min(most, start * 2.0 ** min(number, 200)) for number in range(attempts - 1)], on=on)

    def __repr__(self) -> str:
        return f"Retry(delays={list(self.delays)})"


class Snooze(Exception):
    """Raise in a handler to run the job again later, at no cost in attempts."""

    def __init__(self, delay: Duration, reason: str = "") -> None:
        super().__init__(reason)
        self.delay = seconds(delay, "Snooze's delay")


class RetryAfter(Exception):
    """Raise in a handler to fail this attempt and have the next, if there is one, wait at least so long."""

    def __init__(self, message: str, delay: Duration) -> None:
        super().__init__(message)
        self.delay = seconds(delay, "RetryAfter's delay")


class Limit(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Holds across all workers. `per` names a parameter, each value of which is limited apart; `name` shares it."""

    concurrency: int | None = None
    rate: str | None = None
    per: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if self.concurrency is None and self.rate is None:
            raise InvalidInput("a Limit needs concurrency=, rate= or both, such as Limit(rate='10/s')")
        if self.concurrency is not None:
            check_count(self.concurrency, "concurrency")
        if self.rate is not None:
            parse_rate(self.rate)
        if self.per is not None:
            check_name(self.per, "per")
        if self.name is not None:
            check_name(self.name, "a limit's name")


class TaskRules(Struct, frozen=True, omit_defaults=True):
    """All that is needed to route and settle a task's jobs without its code. Workers publish it to the store."""

    name: str
    queue: str = "default"
    priority: int = 0
    run_in: RunIn = "process"
    aliases: tuple[str, ...] = ()
    delays: tuple[float, ...] = DEFAULT_DELAYS
    timeout: float | None = 3600.0
    keep: float | None = DAY
    unique: bool = False
    debounce: float = 0.0
    limit: Limit | None = None
    defaults: dict[str, str] = {}  # as JSON, for `per` and for comparing arguments
    on_dead: tuple[str, str] | None = None  # a task, and the parameter that takes the job's id
    silence: float | None = None
    allow_empty: bool = False
    code: tuple[str, str] = ("", "")  # file and function, to find the handler in a stack dump


class QueueRules(Struct, frozen=True, omit_defaults=True):
    name: str
    limit: Limit | None = None
    max_size: int | None = None
    backlog: float | None = 300.0


class Role(Struct, frozen=True):
    name: str
    queues: tuple[str, ...]
    processes: int | None = None
    concurrency: int | None = None
