"""Runs the pipeline, and does to its workers what production would."""

import subprocess
import time
from pathlib import Path

from stoker.cli.demo.evidence import Entry, Folder
from stoker.cli.demo.fleet import Fleet
from stoker.cli.demo.pipeline import app, pipeline, split
from stoker.cli.demo.screen import Screen
from stoker.cli.output import count

KILL_AT, DEPLOY_AT = 0.2, 0.6  # as shares of the pages
STALLED_AFTER = 60.0

Worker = subprocess.Popen[bytes]


class Story:
    def __init__(self, folder: Folder, pages: int, fleet: Fleet, screen: Screen) -> None:
        self._folder, self._pages, self._fleet, self._screen = folder, pages, fleet, screen
        self._killed = self._deployed = False
        self._draining: Worker | None = None
        self._orphans: set[str] = set()
        self._malformed = ""

    def run(self, pdf: Path) -> str:
        """Returns the flow's id once the workers have gone, or have stalled."""
        (self._folder.root / "malformed.pdf").write_bytes(b"%PDF-1.4\nThe upload was cut off here")
        flow = app.enqueue(pipeline(str(pdf), self._pages))
        self._malformed = split.enqueue("malformed.pdf", self._pages).id
        self._fleet.start()
        self._fleet.start()
        self._screen.tell("Enqueued the flow and a malformed file, and started two workers.")
        seen, moved, running = 0, time.monotonic(), True
        while running and time.monotonic() - moved < STALLED_AFTER:
            time.sleep(0.05)
            running, entries = bool(self._fleet.live()), self._folder.entries()
            if len(entries) > seen:
                seen, moved = len(entries), time.monotonic()
            rendered = len({entry.subject for entry in entries if entry.event == "rendered"})
            self._screen.update(rendered, len({entry.subject for entry in entries if entry.event == "shrunk"}))
            self._report(entries)
            self._meddle(entries, rendered)
        return flow.id

    def _meddle(self, entries: list[Entry], rendered: int) -> None:
        if self._deployed or rendered < int(self._pages * (DEPLOY_AT if self._killed else KILL_AT)):
            return
        for worker in self._fleet.live():
            if jobs := _rendering(entries, worker):
                name, held = self._fleet.name(worker), count(len(jobs), "job")
                if self._killed:
                    worker.terminate()
                    self._deployed, self._draining = True, worker
                    self._screen.tell(f"SIGTERM to {name}, as in a deploy, in the middle of {held}.", "yellow")
                else:
                    worker.kill()
                    worker.wait()
                    self._killed, self._orphans = True, _rendering(self._folder.entries(), worker)
                    self._screen.tell(f"SIGKILL to {name} in the middle of {held}. Starting another.", "red")
                    self._fleet.start()
                return

    def _report(self, entries: list[Entry]) -> None:
        if self._malformed and app.get(self._malformed).state == "dead":
            self._screen.tell("malformed.pdf can't be read, so its job is in the dead letters.")
            self._malformed = ""
        opened = [entry.subject for entry in entries if entry.event == "opened"]
        if self._orphans and all(opened.count(job) > 1 for job in self._orphans):
            self._screen.tell("The killed worker's jobs have resumed from their last saved steps.", "green")
            self._orphans = set()
        if self._draining and (status := self._draining.poll()) is not None:
            name = self._fleet.name(self._draining).capitalize()
            ending = "finished what it held and exited 0" if status == 0 else f"exited with status {status}"
            self._screen.tell(f"{name} {ending}.", "red" if status else "green")
            self._draining = None


def _rendering(entries: list[Entry], worker: Worker) -> set[str]:
    own = [entry for entry in entries if entry.worker == worker.pid]
    return {one.subject for one in own if one.event == "opened"} - {one.subject for one in own if one.event == "closed"}
