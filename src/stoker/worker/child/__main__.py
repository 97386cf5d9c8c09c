"""A child's life: import the app, open its resources, run jobs, close them."""

import asyncio
import contextlib
import faulthandler
import gc
import logging
import os
import signal
import sys
from typing import Any

from stoker.client.app import Stoker
from stoker.client.loading import load_app
from stoker.model.errors import StokerError
from stoker.worker import logs
from stoker.worker.child import leftovers
from stoker.worker.child.attempt import describe
from stoker.worker.child.link import JobLog, Link
from stoker.worker.child.runner import Runner
from stoker.worker.frames import DUMP_SIGNAL, Boot, BootFailed, Descriptors, Manifest, Order, Ready

_SHUTDOWN_SIGNALS = signal.SIGTERM, signal.SIGINT, signal.SIGHUP


def main() -> int:
    _on_shutdown_signals(lambda *_: None)
    link = Link(Descriptors(*map(int, sys.argv[1:])))
    faulthandler.register(DUMP_SIGNAL, link.fds.stacks)
    orders: list[Order] | None = []
    while orders == []:
        orders = link.receive()
    if orders is None or not isinstance(boot := orders[0], Boot):
        return 0
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    loop.set_default_executor(leftovers.TrackingExecutor(64, "stoker-call"))
    with contextlib.ExitStack() as resources:
        try:
            app = _load(boot, link)
            manifest = None if boot.location else _manifest(app)
            _open(app, loop, resources)
        except BaseException as error:
            summary, trace = describe(error)
            plain = isinstance(error, StokerError) and trace.count('\n  File "') <= 1
            link.send(BootFailed(str(error), "") if plain else BootFailed(summary, trace))
            return 1
        runner = Runner(app, link, loop)
        _on_shutdown_signals(lambda *_: setattr(runner, "terminated", True))
        leftovers.track_subprocesses()
        gc.freeze()  # the app's modules are here to stay, and needn't be scanned again
        link.send(Ready(manifest))
        runner.serve(orders[1:])
    return 0


def _on_shutdown_signals(handler: Any) -> None:
    """Only the supervisor decides when a child leaves. A handler, unlike SIG_IGN, doesn't pass to subprocesses."""
    for number in _SHUTDOWN_SIGNALS:
        signal.signal(number, handler)
        signal.siginterrupt(number, False)


def _default_signals() -> None:
    """A handler's own forks, such as a multiprocessing pool's, expect SIGTERM to end them."""
    for number in _SHUTDOWN_SIGNALS:
        signal.signal(number, signal.SIG_DFL)


def _load(boot: Boot, link: Link) -> Stoker:
    console = logs.configure(boot.log_level, boot.log_format)
    os.register_at_fork(after_in_child=_default_signals)
    app = load_app(boot.app)
    root = logging.getLogger()  # the app may have set logging up afresh
    root.setLevel(min(root.level, console.level, logging.INFO))
    root.addHandler(JobLog(link))
    if boot.location:
        app.use(boot.location.url, dispatch=boot.location.dispatch, namespace=boot.location.namespace)
    elif boot.url:
        app.use(boot.url)
    return app


def _manifest(app: Stoker) -> Manifest:
    roles = list(app.roles.values())
    return Manifest(app.location, app.keep, app.task_rules, app.queue_rules, roles, app.declared_schedules)


def _open(app: Stoker, loop: asyncio.AbstractEventLoop, resources: contextlib.ExitStack) -> None:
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


if __name__ == "__main__":
    sys.exit(main())
