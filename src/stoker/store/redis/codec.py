"""How jobs and records lie in Redis: MessagePack arrays, whose leading fields the scripts read and splice."""

from collections.abc import Sequence
from typing import Final

from msgspec import Struct, msgpack

from stoker.model.stored import Job, Move, NewJob, Record, State, Write

# Payloads and results longer than this lie in hashes of their own, because Lua copies and hashes all that it reads.
INLINE: Final = 2048

encode: Final = msgpack.Encoder().encode
decode_time: Final = msgpack.Decoder(float).decode


class _Fixed(Struct, array_like=True, gc=False):
    id: str
    lane: str
    priority: int
    spec: bytes
    payload: bytes | None  # None if it is large


class _Body(Struct, array_like=True, gc=False):
    created: float
    fixed: _Fixed


class _State(Struct, array_like=True, gc=False):
    entry: str  # its id in the stream, while the job is ready or running
    state: State
    token: str
    worker: str
    started: float
    track: str
    due: float
    hold: str
    past: bytes
    ended: float
    result: bytes  # empty if it is large


class _Content(Struct, array_like=True, gc=False):
    due: float
    data: bytes


class _Record(Struct, array_like=True, gc=False):
    version: str
    written: float
    content: _Content


_decode_bodies = msgpack.Decoder(list[_Body]).decode
_decode_states = msgpack.Decoder(list[_State]).decode
_decode_record = msgpack.Decoder(_Record).decode


def track_of(lane: str, priority: int) -> str:
    return f"{lane}\t{priority}"


def pack_fixed(job: NewJob) -> bytes:
    return encode((job.id, job.lane, job.priority, job.spec, job.payload if len(job.payload) <= INLINE else None))


def pack_states(moves: Sequence[Move], track: str, final: bool) -> list[bytes]:
    if not final:
        return [encode(("", m.state, m.token, "", 0, track, m.due, m.hold, m.past, 0, b"")) for m in moves]
    return [
        encode(("", m.state, m.token, m.worker, m.started, track, m.due, m.hold, m.past, m.ended, result))
        for m in moves
        for result in [m.result if len(m.result) <= INLINE else b""]
    ]


def pack_content(write: Write) -> bytes:
    return b"" if write.data is None else encode((write.due, write.data))


def unpack_jobs(bodies: list[bytes], states: list[bytes]) -> tuple[list[Job], list[Job]]:
    """The jobs, and those among them whose payloads are large and so still missing."""
    header = b"\xdd" + len(bodies).to_bytes(4)
    decoded = _decode_bodies(b"".join([header, *bodies]))
    jobs = [
        Job(
            f.id,
            f.lane,
            f.priority,
            body.created,
            f.spec,
            f.payload or b"",
            s.state,
            s.token,
            s.due,
            s.past,
            s.hold,
            s.worker,
            s.started,
            s.ended,
            s.result,
        )
        for body, s in zip(decoded, _decode_states(b"".join([header, *states])), strict=True)
        for f in [body.fixed]
    ]
    return jobs, [jobs[i] for i, body in enumerate(decoded) if body.fixed.payload is None]


def unpack_record(name: str, stored: bytes) -> Record:
    record = _decode_record(stored)
    return Record(name, record.version, record.content.data, record.content.due, record.written)
