"""Tracks the subprocesses and threads that each job starts, so that stopping it spares its neighbours' own."""

import contextlib
import contextvars
import functools
import subprocess
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from stoker.client.context import JobContext, running

T = TypeVar("T")
_POOLS = "concurrent.futures.process", "multiprocessing.pool"

Process = subprocess.Popen[Any] | BaseProcess

_processes: "WeakKeyDictionary[JobContext, list[Process]]" = WeakKeyDictionary()
_calls: "WeakKeyDictionary[JobContext, set[Future[Any]]]" = WeakKeyDictionary()


def track_subprocesses() -> None:
    """asyncio's subprocesses go through `Popen` too. Neither class offers a hook but this."""
    subprocess.Popen.__init__ = _tracked(subprocess.Popen.__init__)  # type: ignore[method-assign]
    BaseProcess.start = _tracked(BaseProcess.start)  # type: ignore[method-assign]


def _tracked(start: Callable[..., None]) -> Any:
    @functools.wraps(start)
    def tracked(process: Process, *args: Any, **kwargs: Any) -> None:
        # A pool starts its workers on first use, and other jobs may share them.
        in_pool = getattr(getattr(process, "_target", None), "__module__", "") in _POOLS
        start(process, *args, **kwargs)
        if (job := running.get()) and not in_pool:
            _processes[job] = [*filter(_is_alive, _processes.get(job, ())), process]

    return tracked


def _is_alive(process: Process) -> bool:
    try:
        return (process.returncode if isinstance(process, subprocess.Popen) else process.exitcode) is None
    except ValueError:  # it has been closed
        return False


class TrackingExecutor(ThreadPoolExecutor):
    """The loop's default executor. Cancelling an `await` doesn't stop the thread behind it."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future = super().submit(contextvars.copy_context().run, fn, *args, **kwargs)
        if job := running.get():
            calls = _calls.setdefault(job, set())
            calls.add(future)
            future.add_done_callback(calls.discard)
        return future


def kill_subprocesses(job: JobContext) -> None:
    for process in _processes.pop(job, ()):
        if _is_alive(process):
            import psutil

            with contextlib.suppress(psutil.Error):
                root = psutil.Process(process.pid)
                for one in root, *root.children(recursive=True):
                    with contextlib.suppress(psutil.Error):
                        one.kill()


def unfinished_calls(job: JobContext) -> list[Future[Any]]:
    return list(_calls.get(job, ()))
