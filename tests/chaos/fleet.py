"""The workers and the gateway of a chaos run. Each has its own link to the store, and its own clock."""

import re
import struct
from pathlib import Path

from tests.chaos.network import Link, can_make_namespaces

APP = "tests.chaos.app"
API_KEY = "a-key-for-the-chaos-run-only"
GRACE = 1


class Node:
    """A place for one command, which is started again after a fault ends it."""

    def __init__(self, site, name, words, env, isolated=False):
        self.name, self.link, self._site, self._words = name, Link(site, isolated), site, words
        self._clock = site.folder / f"clock-{name}"
        self._clock.write_bytes(struct.pack("i", 0))
        # A connection that a black hole swallowed never ends, and a handler's own has no timeout.
        sql = (self.link.urls if isolated else site.urls)["STOKER_URL"]
        self._env = env | self.link.urls | {"CHAOS_CLOCK": str(self._clock), "CHAOS_SQL": sql}
        self.command = None

    def start(self):
        inject = Path(__file__).with_name("inject")
        self.command = self._site.start(*self._words, env=self._env, prefix=self.link.prefix, path=[inject])

    def wait_until_ready(self):
        self.command.wait_for_log(" is ready", 120)

    def skew(self, seconds):
        with open(self._clock, "r+b") as file:
            file.write(struct.pack("i", seconds))

    def address(self):
        """The gateway's host and port, or None while it starts."""
        found = re.search(r"is ready at http://([\d.]+):(\d+)", self.command.log)
        return found and (found[1], int(found[2]))


class Fleet:
    def __init__(self, site, workers, lease, broken):
        self.site, self.isolated = site, bool(site.servers) and can_make_namespaces()
        env = {"CHAOS_BREAK": broken, "STOKER_API_KEY": API_KEY}
        work = ["worker", APP, "--processes", 2, "--lease", lease, "--grace", GRACE]
        self.nodes = {name: Node(site, name, work, env, self.isolated) for name in workers}
        self.nodes["gateway"] = Node(site, "gateway", ["serve", APP, "--port", 0, "--grace", GRACE], env)
        self.links = {name: node.link for name, node in self.nodes.items()} | {"producer": Link(site)}
        site.callback(site.kill_commands)  # before their links go

    def start(self):
        for node in self.nodes.values():
            node.start()
        for node in self.nodes.values():
            node.wait_until_ready()

    @property
    def partitions(self):
        if not self.site.servers:
            return "none, as SQLite has no network"
        return "network namespaces" if self.isolated else "black holes in a loopback proxy, as namespaces need root"
