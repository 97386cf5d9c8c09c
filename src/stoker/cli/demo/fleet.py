"""The demo's worker processes."""

import contextlib
import subprocess
import sys
from pathlib import Path
from typing import Self

import psutil

APP = "stoker.cli.demo.pipeline:app"


class Fleet:
    """Leaves no process behind, however the demo ends."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.workers: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        children = []
        for worker in self.live():
            with contextlib.suppress(psutil.Error):
                children += psutil.Process(worker.pid).children(recursive=True)
            worker.kill()
            worker.wait()
        for child in children:
            with contextlib.suppress(psutil.Error):
                child.kill()

    def start(self) -> subprocess.Popen[bytes]:
        # With --until-empty they go by themselves, even if the demo is killed outright.
        words = [sys.executable, "-m", "stoker", "worker", APP, "--until-empty"]
        with open(self._folder / f"worker-{len(self.workers) + 1}.log", "wb") as log:
            worker = subprocess.Popen(words, cwd=self._folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.workers.append(worker)
        return worker

    def live(self) -> list[subprocess.Popen[bytes]]:
        return [worker for worker in self.workers if worker.poll() is None]

    def name(self, worker: subprocess.Popen[bytes]) -> str:
        return f"worker {self.workers.index(worker) + 1}"
