"""Opens an app's lifespans for a caller that drives the event loop from outside."""

import asyncio
import contextlib
from typing import Any

from stoker.client.app import Stoker


def open_lifespans(app: Stoker, loop: asyncio.AbstractEventLoop, resources: contextlib.ExitStack) -> None:
    for lifespan in app.lifespans:
        manager = lifespan()
        if isinstance(manager, contextlib.AbstractAsyncContextManager):
            resources.callback(loop.run_until_complete, loop.run_until_complete(_hold(manager)))
        else:
            resources.enter_context(manager)


async def _hold(manager: contextlib.AbstractAsyncContextManager[Any]) -> Any:
    """Enters and leaves in one task, as task groups require. Returns the coroutine that leaves."""
    entered, leave = asyncio.Event(), asyncio.Event()

    async def inside() -> None:
        async with manager:
            entered.set()
            await leave.wait()

    async def close() -> None:
        leave.set()
        await task

    task = asyncio.create_task(inside())
    task.add_done_callback(lambda _: entered.set())
    await entered.wait()
    if task.done():
        task.result()
    return close()
