"""Builds each Lua script from its parts."""

import hashlib


class Script:
    def __init__(self, flags: str, *parts: str) -> None:
        """With no flags, a server at `maxmemory` refuses the script before it starts."""
        self._header = f"#!lua flags={flags}\n" if flags else "#!lua\n"
        self._parts = ("keys", "base", *parts)
        self.sha = b""
        self.writes = flags != "no-writes"

    def load(self) -> bytes:
        """Returns the source, and sets `sha`."""
        from importlib.resources import files  # slow to import, and most of a worker's children run no script

        folder = files("stoker.store.redis") / "lua"
        texts = [(folder / f"{part}.lua").read_bytes() for part in self._parts]
        source = b"".join([self._header.encode(), *texts])
        self.sha = hashlib.sha1(source, usedforsecurity=False).hexdigest().encode()
        return source


_MOVING = ("packing", "streams", "moving")

INSERT = Script("", "packing", "streams", "insert")
WRITE_IF_ROOM = Script("", *_MOVING, "write")

# A full server must still drain.
WRITE = Script("allow-oom", *_MOVING, "write")
CLAIM = Script("allow-oom", "packing", "streams", "claim")
PROMOTE = Script("allow-oom", *_MOVING, "promote")
PURGE = Script("allow-oom", *_MOVING, "purge")
ANNOTATE = Script("allow-oom", "packing", "annotate")
RING = Script("allow-oom", "ring")
VERSION = Script("allow-oom", "version")

SURVEY = Script("no-writes", "survey")
PAGE = Script("no-writes", "page")
READS = Script("no-writes", "packing", "reads")
