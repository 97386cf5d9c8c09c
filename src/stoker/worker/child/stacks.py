"""Adds to a stack dump where each async job is waiting, which faulthandler can't see."""

import asyncio
import faulthandler
import os
import signal
from collections.abc import Iterator, Mapping
from typing import Any

from stoker.worker.frames import DUMP_SIGNAL


def dump_waits_too(fd: int, tasks: Mapping[int, "asyncio.Task[Any]"]) -> None:
    """`tasks` is by job number. Jobs that wait at one place share an entry."""

    def dump(*_: object) -> None:
        places: dict[str, list[str]] = {}
        for number, task in list(tasks.items()):
            if place := "".join(reversed(list(_awaits(task.get_coro())))):
                places.setdefault(place, []).append(str(number))
        for place, numbers in places.items():
            os.write(fd, f"\nJobs {' '.join(numbers)} wait at:\n{place}".encode(errors="backslashreplace"))

    faulthandler.unregister(DUMP_SIGNAL)
    signal.signal(DUMP_SIGNAL, dump)
    signal.siginterrupt(DUMP_SIGNAL, False)
    faulthandler.register(DUMP_SIGNAL, fd, chain=True)


def _awaits(coroutine: Any) -> Iterator[str]:
    # The comma after the line's number keeps these from being taken for the frames that block a loop.
    while (frame := getattr(coroutine, "cr_frame", None)) and not coroutine.cr_running:
        yield f'  File "{frame.f_code.co_filename}", line {frame.f_lineno}, in {frame.f_code.co_name}\n'
        coroutine = coroutine.cr_await
