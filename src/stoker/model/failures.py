"""Turns an exception from user code into text that is safe to store and show."""

import traceback

from stoker.model.errors import AppFailed, MissingExtra, StokerError
from stoker.model.urls import redact_within
from stoker.model.values import printable

MAX_ERROR = 2000
MAX_TRACEBACK = 16_000


def leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in leaves(inner)]
    return [error]


def describe(error: BaseException) -> tuple[str, str]:
    """One line and a traceback, both safe to store, even for an exception whose `str` fails."""
    report = traceback.TracebackException.from_exception(error)
    while len(report.stack) > 1 and _is_plumbing(report.stack[0].filename):
        del report.stack[0]
    first, *others = leaves(error)
    message = report if first is error else traceback.TracebackException.from_exception(first, limit=0)
    summary = f"{type(first).__name__}: {message}".removesuffix(": ") + (f" (and {len(others)} more)" if others else "")
    trace = "".join(report.format())
    return redact_within(printable(summary, MAX_ERROR)), redact_within(printable(trace, MAX_TRACEBACK))


def app_failure(error: BaseException) -> AppFailed:
    """Stoker's own complaint needs no traceback, unless that points at a line of the app."""
    summary, trace = describe(error)
    in_the_app = any(not _is_plumbing(frame.filename) for frame in traceback.extract_tb(error.__traceback__))
    if isinstance(error, MissingExtra) or (isinstance(error, StokerError) and not in_the_app):
        return AppFailed(str(error))
    return AppFailed(summary, trace)


def _is_plumbing(file: str) -> bool:
    return "importlib" in file or any(
        f"/stoker/{layer}/" in file for layer in ("cli", "worker", "client", "store", "model")
    )
