"""The files that the demo's jobs leave, and the verdict on them. The queue has no say in it."""

import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from PIL import Image

BATCH = 6  # pages to a rendering job


class Entry(NamedTuple):
    event: str
    subject: str
    worker: int


class Verdict(NamedTuple):
    done: int
    lost: int
    repeated: int
    pages_repeated: int
    pages_spared: int  # saved by steps before a kill, and so not rendered again


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.page_count, self.sheet = root / "page-count.txt", root / "contact-sheet.png"
        self._journal = root / "journal.txt"

    def page(self, number: int) -> Path:
        return self.root / "pages" / f"{number:04}.png"

    def thumbnail(self, number: int) -> Path:
        return self.root / "thumbnails" / f"{number:04}.png"

    def record(self, event: str, subject: object) -> None:
        """Handlers call this, so the parent process is their worker."""
        with self._journal.open("a") as journal:
            journal.write(f"{event} {subject} {os.getppid()}\n")

    def entries(self) -> list[Entry]:
        lines = self._journal.read_text().split("\n")[:-1] if self._journal.exists() else []
        return [Entry(event, subject, int(worker)) for event, subject, worker in map(str.split, lines)]

    def judge(self, pages: int) -> Verdict:
        jobs = [
            self.page_count.is_file(),
            *(all(_is_whole(self.page(number)) for number in batch) for batch in batches(pages)),
            *(_is_whole(self.thumbnail(number)) for number in range(1, pages + 1)),
            _is_whole(self.sheet),
        ]
        seen = Counter((entry.event, entry.subject) for entry in self.entries())
        again = Counter(event for (event, _), times in seen.items() if times > 1)
        spared = sum(times == 1 < seen["passed", page] for (event, page), times in seen.items() if event == "rendered")
        return Verdict(sum(jobs), jobs.count(False), again["began"], again["rendered"], spared)


def batches(pages: int) -> list[range]:
    return [range(first, min(first + BATCH, pages + 1)) for first in range(1, pages + 1, BATCH)]


def _is_whole(picture: Path) -> bool:
    try:
        with Image.open(picture) as image:
            image.verify()
    except (OSError, SyntaxError):  # Pillow's word for a bad checksum
        return False
    return True
