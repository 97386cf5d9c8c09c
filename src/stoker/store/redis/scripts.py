"""Builds each Lua script from its parts."""

import hashlib
from importlib.resources import files


class Script:
    def __init__(self, flags: str, *parts: str) -> None:
        """With no flags, a server at `maxmemory` refuses the script before it starts."""
        folder = files("stoker.store.redis") / "lua"
        header = f"#!lua flags={flags}\n" if flags else "#!lua\n"
        texts = [(folder / f"{part}.lua").read_bytes() for part in ("keys", "base", *parts)]
        self.source = b"".join([header.encode(), *texts])
        self.sha = hashlib.sha1(self.source, usedforsecurity=False).hexdigest().encode()
        self.writes = flags != "no-writes"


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
