"""Tells the demo's story: under live bars on a terminal, and in plain lines elsewhere."""

import sys
import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.text import Text

from stoker.cli import output


class Screen:
    def __init__(self, pages: int) -> None:
        self._pages, self._start, self._quarters = pages, time.monotonic(), 0
        self._live = sys.stdout.isatty()
        columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn()
        self._bars = Progress(*columns, console=Console(), auto_refresh=False)
        self._tasks = [self._bars.add_task(name, total=pages) for name in ("Pages", "Thumbnails")]

    def __enter__(self) -> Self:
        if self._live:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bars.stop()

    def tell(self, text: str, colour: str = "") -> None:
        line = f"{time.monotonic() - self._start:5.1f}s  {output.one_line(text)}"
        if self._live:
            self._bars.console.print(Text(line, colour))
        else:
            output.say(line)

    def update(self, pages: int, thumbnails: int) -> None:
        if self._live:
            for task, done in zip(self._tasks, (pages, thumbnails), strict=True):
                self._bars.update(task, completed=done)
            self._bars.refresh()
        elif (quarters := 4 * pages // self._pages) > self._quarters:
            self._quarters = quarters
            self.tell(f"Pages rendered: {pages} of {self._pages}.")
