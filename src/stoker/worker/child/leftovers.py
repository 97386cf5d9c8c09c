"""Tracks the subprocesses and threads that each job starts, so that stopping it spares its neighbours' own."""

import contextlib
import functools
import subprocess
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from stoker.client.context import JobContext, running

T = TypeVar("T")

_processes: "WeakKeyDictionary[JobContext, list[subprocess.Popen[Any]]]" = WeakKeyDictionary()
_calls: "WeakKeyDictionary[JobContext, set[Future[Any]]]" = WeakKeyDictionary()


def track_subprocesses() -> None:
    """asyncio's subprocesses go through `Popen` too. There is no hook for it but this."""
    start = subprocess.Popen.__init__

    @functools.wraps(start)
    def tracked(process: "subprocess.Popen[Any]", *args: Any, **kwargs: Any) -> None:
        start(process, *args, **kwargs)
        if job := running.get():
            _processes[job] = [*(one for one in _processes.get(job, ()) if one.returncode is None), process]

    subprocess.Popen.__init__ = tracked  # type: ignore[method-assign,assignment]


class TrackingExecutor(ThreadPoolExecutor):
    """The loop's default executor. Cancelling an `await` doesn't stop the thread behind it."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future = super().submit(fn, *args, **kwargs)
        if job := running.get():
            calls = _calls.setdefault(job, set())
            calls.add(future)
            future.add_done_callback(calls.discard)
        return future


def kill_subprocesses(job: JobContext) -> None:
    for process in _processes.pop(job, ()):
        if process.returncode is None:
            import psutil

            with contextlib.suppress(psutil.Error):
                root = psutil.Process(process.pid)
                for one in root, *root.children(recursive=True):
                    with contextlib.suppress(psutil.Error):
                        one.kill()


def unfinished_calls(job: JobContext) -> list[Future[Any]]:
    return list(_calls.get(job, ()))
