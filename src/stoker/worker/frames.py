"""The messages between a supervisor and its children, as length-prefixed MessagePack."""

import signal
from typing import Generic, Literal, TypeVar

import msgspec
from msgspec import Struct

from stoker.client.location import Location
from stoker.model.details import Ending, Progress, Tallies
from stoker.model.options import QueueRules, Role, RunIn, TaskRules
from stoker.model.schedules import Definition
from stoker.model.stored import Job

T = TypeVar("T")

DUMP_SIGNAL = signal.SIGUSR1
STOP_SIGNAL = signal.SIGUSR2
NUMBER_SIZE = 8  # of a job's number in the ticket and stop pipes


class Descriptors(Struct, array_like=True):
    """The child's ends of its pipes. Only the first two carry frames.

    A child reads a job's number from `tickets` just before it starts the job. The supervisor takes unstarted jobs back
    by reading their tickets first, which needs no help from a child that is stuck, and tells exactly which had begun.
    """

    orders: int
    replies: int
    tickets: int
    stops: int  # numbers of jobs to stop, read when STOP_SIGNAL comes
    draining: int  # reaches its end when the worker begins to shut down
    stacks: int  # a file that DUMP_SIGNAL writes to


class _Frame(Struct, array_like=True, tag=True, gc=False):
    pass


class Boot(_Frame):
    app: str
    log_level: str
    log_format: Literal["text", "json"]
    flags: tuple[str | None, str | None, str | None] = (None, None, None)  # --url, --dispatch and --namespace
    location: Location | None = None  # as the first child found it


class Begin(_Frame):
    kind: RunIn
    slots: int


class Jobs(_Frame):
    first: int  # they are numbered from here
    clock: float  # the store's time less the monotonic time
    jobs: list[Job]


class Ping(_Frame):
    pass


Order = Boot | Begin | Jobs | Ping


class Manifest(Struct):
    """All that the supervisor knows of the app, which it never imports."""

    location: Location
    keep: float | None
    tasks: dict[str, TaskRules]
    queues: dict[str, QueueRules]
    roles: list[Role]
    schedules: dict[str, Definition]


class Ready(_Frame):
    manifest: Manifest | None
    bystander: int  # the system's id of a thread that does nothing, so a signal to it interrupts nothing


class BootFailed(_Frame):
    message: str
    traceback: str


class Done(_Frame):
    number: int
    ending: Ending


class Reported(_Frame):
    number: int
    progress: Progress | None
    tallies: Tallies | None


class Logged(_Frame):
    number: int
    text: str


class Pong(_Frame):
    pass


Reply = Ready | BootFailed | Done | Reported | Logged | Pong

_encode = msgspec.msgpack.Encoder().encode


def pack(frame: Order | Reply) -> bytes:
    body = _encode(frame)
    return len(body).to_bytes(4) + body


class Unpacker(Generic[T]):
    def __init__(self, decoder: "msgspec.msgpack.Decoder[T]") -> None:
        self._decode = decoder.decode
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[T]:
        buffer, frames, start = self._buffer, [], 0
        buffer += data
        size = len(buffer)
        with memoryview(buffer) as view:
            while (body := start + 4) <= size and (end := body + int.from_bytes(buffer[start:body])) <= size:
                frames.append(self._decode(view[body:end]))
                start = end
        del buffer[:start]
        return frames


ORDERS: "msgspec.msgpack.Decoder[Order]" = msgspec.msgpack.Decoder(Order)
REPLIES: "msgspec.msgpack.Decoder[Reply]" = msgspec.msgpack.Decoder(Reply)
