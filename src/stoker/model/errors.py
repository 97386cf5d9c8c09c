"""Every exception that Stoker raises or acts on."""

from collections.abc import Sequence
from typing import Any


class StokerError(Exception):
    """The base of Stoker's errors. The message is one line, fit to show to a person."""


class InvalidInput(StokerError, ValueError):
    """A name, option or setting is wrong. Nothing was written."""


class InvalidArguments(InvalidInput, TypeError):
    """A job's arguments don't fit its task, or JSON can't carry them."""


class TooLarge(InvalidInput):
    """Input is past a stated limit."""


class MissingExtra(StokerError, ImportError):
    """An optional part of Stoker isn't installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f"{feature} needs the '{extra}' extra: in Stoker's checkout, run pip install '.[{extra}]'")


class AppFailed(StokerError):
    """The app can't be imported, or its lifespan failed."""

    def __init__(self, message: str, traceback: str = "") -> None:
        super().__init__(message)
        self.traceback = traceback


class NotFound(StokerError, LookupError):
    """No such job, flow or schedule, or it has been deleted."""


class KeyConflict(StokerError):
    """The key already names a job with other arguments."""

    def __init__(self, message: str, job_id: str = "") -> None:
        super().__init__(message)
        self.job_id = job_id


class QueueFull(StokerError):
    """The queue has reached its `max_size`. Nothing was written."""


class StoreError(StokerError):
    """The store can't be used as it stands, and trying again won't help."""


class StoreUnavailable(StoreError):
    """The store is away, locked or full. `in_doubt` says that a write may have gone through all the same."""

    def __init__(self, message: str, in_doubt: bool = False) -> None:
        super().__init__(message)
        self.in_doubt = in_doubt


class EnqueueUnknown(StoreUnavailable):
    """The store never said whether it kept these jobs. `app.enqueue_many(error.jobs)` makes no duplicates."""

    def __init__(self, message: str, jobs: Sequence[Any] = ()) -> None:
        super().__init__(message, in_doubt=True)
        self.jobs = list(jobs)


class JobFailed(StokerError):
    """The job or flow whose result was asked for is dead."""


class JobCancelled(StokerError):
    """The job or flow whose result was asked for was cancelled."""


class Fail(Exception):
    """Raise in a handler to send its job straight to the dead letters."""


class Stopped(BaseException):
    """Raised inside a `def` handler on a timeout, cancel or shutdown. It has two seconds to clean up."""
