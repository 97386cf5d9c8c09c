"""The work that every queue is given, and the file in which handlers record their starts.

Peers import this too, so it needs only the standard library.
"""

import functools
import os
import struct
import time
from collections import namedtuple

RECORD = struct.Struct("<ddd")
Start = namedtuple("Start", "number sent time")
TRICKLE_GAP = 0.02


@functools.cache
def _file():
    return os.open(os.environ["BENCH_EVIDENCE"], os.O_WRONLY | os.O_APPEND)


def record(job):
    os.write(_file(), RECORD.pack(job["number"], job["sent"], time.time()))


def make(number, payload=100):
    return {"number": number, "sent": time.time(), "pad": "x" * payload}


def batch_size(payload):
    return max(1, min(1000, 10_000_000 // payload))


def batches(count, payload=100):
    size = batch_size(payload)
    return (range(first, min(count, first + size)) for first in range(0, count, size))


class Evidence:
    def __init__(self, path):
        self.path = path
        self.clear()

    def clear(self):
        self.path.write_bytes(b"")

    def __len__(self):
        return self.path.stat().st_size // RECORD.size

    def read(self):
        """The starts so far, earliest first."""
        size = len(self) * RECORD.size
        return sorted(map(Start._make, RECORD.iter_unpack(self.path.read_bytes()[:size])), key=lambda start: start.time)
