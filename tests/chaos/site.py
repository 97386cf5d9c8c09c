"""One store set-up with servers of its own, a scratch folder, and the `stoker` commands that run on it."""

import contextlib
import os
import sys
from pathlib import Path

from stoker import Stoker
from tests.support.postgres import PostgresServer
from tests.support.project import Command
from tests.support.redis import RedisServer

ROOT = Path(__file__).resolve().parents[2]


class Site(contextlib.ExitStack):
    def __init__(self, kind, folder):
        super().__init__()
        self.kind, self.folder = kind, Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.path = self.folder / "jobs.db"
        self.postgres = self.redis = None
        self.servers = {}  # by the variable that holds its URL
        self.commands = []

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            if self.kind in ("postgres", "dispatch"):
                self.postgres = self.servers["STOKER_URL"] = stack.enter_context(PostgresServer())
            if self.kind in ("redis", "dispatch"):
                name = "STOKER_DISPATCH_URL" if self.postgres else "STOKER_URL"
                self.redis = self.servers[name] = stack.enter_context(RedisServer())
            self.push(stack.pop_all())
        self.callback(self.kill_commands)
        self.urls = {"STOKER_URL": f"sqlite:///{self.path}"} | {name: one.url for name, one in self.servers.items()}
        return self

    def app(self, urls=None, **options):
        urls = urls or self.urls
        app = Stoker(urls["STOKER_URL"], dispatch=urls.get("STOKER_DISPATCH_URL"), **options)
        self.callback(app.close)
        return app

    def start(self, *words, env=None, prefix=(), path=()):
        """`prefix` goes before the command, and `path` at the front of its PYTHONPATH."""
        base = {name: value for name, value in os.environ.items() if not name.startswith("STOKER_")}
        base["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, [*path, ROOT, base.get("PYTHONPATH")])))
        words = [*prefix, sys.executable, "-m", "stoker", *map(str, words)]
        log = self.folder / f"command-{len(self.commands)}.log"
        self.commands.append(Command(words, self.folder, base | self.urls | (env or {}), log))
        return self.commands[-1]

    def kill_commands(self):
        for command in self.commands:
            command.kill(children_too=True)
