"""Encodes parameters in PostgreSQL's binary format, with a few C-level passes over each array."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

Encoder = Callable[[Any], bytes]

_header = struct.Struct(">5i").pack  # dimensions, whether it has nulls, element type, length, first index
_length = struct.Struct(">i").pack
_NULL = _length(-1)
_int8 = struct.Struct(">q").pack
_float8 = struct.Struct(">d").pack


def _array(oid: int, encode: Encoder | None) -> Encoder:
    def element(value: Any) -> bytes:
        if value is None:
            return _NULL
        data: bytes = encode(value) if encode else value
        return _length(len(data)) + data

    def array(values: Sequence[Any]) -> bytes:
        size = len(values)
        header = _header(1, 0, oid, size, 1)
        if size and values[0] == values[-1] and values.count(values[0]) == size:
            return header + element(values[0]) * size
        if not all(values) and None in values:
            return header + b"".join(map(element, values))
        datas = list(map(encode, values)) if encode else values
        lengths = list(map(len, datas))
        if size and lengths.count(lengths[0]) == size:
            return _length(lengths[0]).join([header, *datas])
        parts = [header] * (2 * size + 1)
        parts[1::2] = map(_length, lengths)
        parts[2::2] = datas
        return b"".join(parts)

    return array


ENCODERS: dict[str, Encoder] = {
    "bool": struct.Struct("?").pack,
    "bytea": bytes,
    "float8": _float8,
    "int8": _int8,
    "text": str.encode,
    "bytea[]": _array(17, None),
    "float8[]": _array(701, _float8),
    "int8[]": _array(20, _int8),
    "text[]": _array(25, str.encode),
}
