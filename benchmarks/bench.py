"""What the cases on one kind of store share: the server, the sizes, the plain rate and a million jobs."""

import itertools
import tempfile
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path

from benchmarks import figures, stores
from benchmarks.site import WINDOW, Site
from tests.support.postgres import PostgresServer

MILLION = 1_000_000
WHOLE = 300.0  # a window long enough for any drain that must be seen to its end


class Unavailable(Exception):
    """Something optional that the case needs is not installed."""


class Bench(ExitStack):
    def __init__(self, store, options):
        super().__init__()
        self.store, self.options, self.case = store, options, ""
        self._numbers = itertools.count()

    def size(self, count):
        return max(20, round(count * self.options.scale))

    def seconds(self, seconds):
        return seconds * max(0.1, min(1, self.options.scale))

    def report(self, label, **values):
        shown = "  ".join(f"{name}={figures.show(value)}" for name, value in values.items())
        print(f"{self.store or '-':<9}{self.case:<17}{label:<34} {shown}".rstrip(), flush=True)

    @cached_property
    def postgres(self):
        return self.enter_context(PostgresServer())

    @contextmanager
    def site(self, *tasks, **shape):
        with tempfile.TemporaryDirectory(prefix="stoker-bench-") as name:
            if self.store == "postgres":
                empty = stores.postgres_store(self.postgres, f"bench{next(self._numbers)}")
            else:
                empty = stores.sqlite_store(Path(name)) if self.store == "sqlite" else stores.redis_store()
            with empty as store, closing(Site(Path(name), store, tasks=tasks or ("async",), **shape)) as site:
                site.app.store.migrate()
                yield site

    def drain(self, count, *flags, task="async", payload=100, window=WINDOW, program="stoker"):
        """Fills an empty store and drains it with one worker."""
        with self.site(task) as site:
            site.fill(self.size(count), task, payload)
            return site.drain(self.size(count), *flags, window=window, program=program)

    @cached_property
    def plain(self):
        """The drain rate that others are set against: 100,000 small async jobs, and one worker with its defaults."""
        drain = self.drain(100_000)
        self.report("the plain rate", **drain.figures())
        return drain.rate

    @cached_property
    def _crowded(self):
        return self.enter_context(self.site("async", "dying"))

    def million(self):
        """The shared store, topped up to a million ready jobs. Stop the workers that you start on it."""
        site = self._crowded
        if (missing := self.size(MILLION) - site.count("ready")) > 0:
            self.report("bulk enqueue, up to a million", per_s=site.fill(missing), jobs=missing)
        site.evidence.clear()
        return site
