"""`stoker dev`. It imports none of the app's code, so that no mistake there can stop it."""

import contextlib
import importlib.util
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import click

from stoker.cli import main
from stoker.cli.common import Source, app_argument, log_options, needs_extra
from stoker.cli.serve import ensure_key, host_option, port_option, url_of
from stoker.worker import logs

log = logging.getLogger("stoker.dev")

GRACE = 1  # seconds for running jobs; the rest are handed back, and run on the new code
STOP_WITHIN = 8.0


class Pair:
    """The worker and the server. Each stops when its input closes, as it does however this process ends."""

    def __init__(self, commands: dict[str, list[str]]) -> None:
        self._commands = commands
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self) -> None:
        for name, words in self._commands.items():
            command = [sys.executable, "-m", __name__, *words]
            # In sessions of their own, so that Ctrl-C reaches them once, through this process.
            self._running[name] = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)

    def report_exits(self) -> None:
        for name, process in list(self._running.items()):
            if process.poll() is not None:
                log.error("the %s exited with status %d; it starts again at the next change", name, process.returncode)
                self._running.pop(name).communicate()

    def stop(self) -> None:
        for process in self._running.values():
            process.terminate()
        deadline = time.monotonic() + STOP_WITHIN
        while self._running:
            process = self._running.popitem()[1]
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(0.0, deadline - time.monotonic()))
            process.kill()
            process.communicate()


@click.command("dev")
@host_option
@port_option
@click.option("--watch", multiple=True, type=click.Path(exists=True), help="Watch this in place of the current folder.")
@app_argument
@log_options
def command(
    source: Source, host: str, port: int, watch: tuple[str, ...], log_level: str, log_format: logs.LogFormat
) -> None:
    """Run a worker and the server, and restart both when a Python file changes.

    APP is module:attribute, module or file.py, else STOKER_APP. An app that fails to import waits for the next change.
    """
    with needs_extra("stoker dev", "web"):
        import watchfiles

        from stoker.web.api.server import listen

    logs.configure(log_level, log_format)
    logging.getLogger("watchfiles").setLevel(logging.WARNING)
    with listen(host, port) as listener:  # the port and the key are settled here, so that they outlast reloads
        port, url = listener.getsockname()[1], url_of(listener)
    ensure_key(url)
    shared = [f"--grace={GRACE}", f"--log-level={log_level}", f"--log-format={log_format}"]
    shared += [f"--{name}={value}" for name in ("url", "dispatch", "namespace") if (value := getattr(source, name))]
    shared += ["--", source.app] if source.app else []
    pair = Pair({"worker": ["worker", *shared], "server": ["serve", f"--host={host}", f"--port={port}", *shared]})

    stop = threading.Event()
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
        signal.signal(number, lambda *_: stop.set())
    turns = watchfiles.watch(
        *(watch or _folders(source.app)),
        watch_filter=watchfiles.PythonFilter(),
        stop_event=stop,
        rust_timeout=100,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    try:
        # The first start waits for the first turn, so that no change can fall between it and the watch.
        for turn, changes in enumerate(turns):
            if changes:
                log.info("reloading, since %s changed", min(os.path.relpath(path) for _, path in changes))
                pair.stop()
            for _, path in changes:
                # Python trusts cached code whose source has the same size and was saved in the same second.
                Path(importlib.util.cache_from_source(path)).unlink(missing_ok=True)
            if (changes or not turn) and not stop.is_set():
                pair.start()
            pair.report_exits()
    finally:
        pair.stop()


def _folders(app: str | None) -> set[Path]:
    file = Path((app or "").partition(":")[0]).resolve()
    return {Path.cwd(), file.parent} if file.is_file() and Path.cwd() not in file.parents else {Path.cwd()}


def _stop_when_input_closes() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_stop_when_input_closes, daemon=True).start()
    main()
