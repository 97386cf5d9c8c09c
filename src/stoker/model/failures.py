"""Turns an exception from user code into text that is safe to store and show."""

import traceback
from types import TracebackType
from typing import cast

from stoker.model.errors import AppFailed, MissingExtra, StokerError
from stoker.model.urls import redact_within
from stoker.model.values import printable

MAX_ERROR = 2000
MAX_TRACEBACK = 16_000
STACKS_KEPT = 100

_stacks: dict[object, str] = {}


def leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in leaves(inner)]
    return [error]


def describe(error: BaseException) -> tuple[str, str]:
    """One line and a traceback, both safe to store, even for an exception whose `str` fails."""
    first, *others = leaves(error)
    message = traceback.TracebackException(type(first), first, None, limit=0, compact=True)
    summary = f"{type(first).__name__}: {message}".removesuffix(": ") + (f" (and {len(others)} more)" if others else "")
    frames = error.__traceback__
    while frames and frames.tb_next and _is_plumbing(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    if first is error and frames and not (error.__cause__ or error.__context__):
        trace = _stack(frames) + "".join(message.format_exception_only())
    else:
        trace = "".join(traceback.format_exception(type(error), error, frames))
    return redact_within(printable(summary, MAX_ERROR)), redact_within(printable(trace, MAX_TRACEBACK))


def _stack(frames: TracebackType) -> str:
    """Formatting costs far more than a quick job does, and when all jobs fail they do so in the same few places."""
    places, step = [], cast("TracebackType | None", frames)
    while step:
        places.append((step.tb_frame.f_code.co_filename, step.tb_frame.f_code, step.tb_lasti))
        step = step.tb_next
    if (text := _stacks.get(key := tuple(places))) is None:
        if len(_stacks) >= STACKS_KEPT:
            _stacks.clear()
        text = _stacks[key] = "Traceback (most recent call last):\n" + "".join(traceback.format_tb(frames))
    return text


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
