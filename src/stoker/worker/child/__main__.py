"""A child's life: import the app, open its resources, run jobs, close them."""

import asyncio
import contextlib
import faulthandler
import gc
import logging
import os
import signal
import sys
import threading
from typing import Any

from stoker.client.app import Stoker
from stoker.client.loading import load_app
from stoker.client.redirect import redirect
from stoker.model.failures import app_failure
from stoker.worker import logs
from stoker.worker.child import leftovers
from stoker.worker.child.lifespans import open_lifespans
from stoker.worker.child.link import JobLog, Link
from stoker.worker.child.runner import Runner
from stoker.worker.frames import DUMP_SIGNAL, Boot, BootFailed, Descriptors, Manifest, Order, Ready

EXIT_TIME = 3.0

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
            open_lifespans(app, loop, resources)
        except BaseException as error:
            failure = app_failure(error)
            link.send(BootFailed(str(failure), failure.traceback))
            return 1
        runner = Runner(app, link, loop)
        _on_shutdown_signals(lambda *_: setattr(runner, "terminated", True))
        leftovers.track_subprocesses()
        gc.freeze()  # the app's modules are here to stay, and needn't be scanned again
        bystander = threading.Thread(target=threading.Event().wait, name="stoker-bystander", daemon=True)
        bystander.start()
        link.send(Ready(manifest, bystander.native_id or 0))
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
    Stoker.loads_drivers = False
    app = load_app(boot.app)
    root = logging.getLogger()  # the app may have set logging up afresh
    root.setLevel(min(root.level, console.level, logging.INFO))
    root.addHandler(JobLog(link))
    if boot.location:
        app.use(boot.location.url, dispatch=boot.location.dispatch, namespace=boot.location.namespace)
    else:
        redirect(app, *boot.flags)
    return app


def _manifest(app: Stoker) -> Manifest:
    roles = list(app.roles.values())
    return Manifest(app.location, app.keep, app.task_rules, app.queue_rules, roles, app.declared_schedules)


if __name__ == "__main__":
    status = main()
    last_resort = threading.Timer(EXIT_TIME, os._exit, [status])  # the interpreter would wait for the app's threads
    last_resort.daemon = True
    last_resort.start()
    sys.exit(status)
