"""Runs statements on one connection, many rows at a time.

`sqlite3` gives up the GIL for each row that it sends or fetches, and beside a busy thread it can take milliseconds to
get it back. So rows go in as one long VALUES list, and come out as one row of joined columns.
"""

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, Final

import msgspec

_MOST_ROWS: Final = 512
# UTF-8 never holds the first byte, and the rest keep a damaged body from passing for two.
_SEPARATOR: Final = b"\xff\x1e\xfe\x1f"
# SQLite rounds a float that it prints. Any Unix time since 2004 is a whole number of these ticks.
TICKS: Final = 2**22

Kinds = Iterable[Callable[[bytes], list[Any]]]


class Names(dict[str, str]):
    """The quoted name of each table and index in a namespace, which `open_store` has checked."""

    def __init__(self, namespace: str) -> None:
        self.namespace = namespace

    def __missing__(self, name: str) -> str:
        return f'"stoker_{self.namespace}_{name}"'


@lru_cache(maxsize=1024)
def render(template: str, namespace: str, rows: int = 0, width: int = 0) -> str:
    names = Names(namespace)
    values = "VALUES " + ",".join([f"({','.join('?' * width)})"] * rows)
    names["rows"] = values if rows <= 2 else f"SELECT * FROM ({values}) LIMIT ? + 0"
    return template.format_map(names)


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def joined(*columns: str) -> str:
    """A select list for `Session.columns`."""
    each = (f"CAST(group_concat({column}, x'{_SEPARATOR.hex()}') AS BLOB)" for column in columns)
    return ", ".join(["count(*)", *each])


def ticks(column: str) -> str:
    return f"CAST({column} * {TICKS} AS INTEGER)"


def blobs(column: bytes) -> list[bytes]:
    return column.split(_SEPARATOR)


def texts(column: bytes) -> list[str]:
    return column.replace(_SEPARATOR, b"\0").decode().split("\0")


def numbers(column: bytes) -> list[int]:
    found: list[int] = msgspec.json.decode(b"[%b]" % column.replace(_SEPARATOR, b","))
    return found


def times(column: bytes) -> list[float]:
    return [count / TICKS for count in numbers(column)]


class Session:
    """Queries return only numbers and blobs, since a caller's connection may convert text in its own way."""

    def __init__(self, connection: sqlite3.Connection, namespace: str) -> None:
        self.connection = connection
        self.names = Names(namespace)
        self._namespace = namespace
        self._cursor = connection.cursor()
        self._cursor.row_factory = None

    def run(self, template: str, *values: object) -> int:
        """Returns how many rows changed."""
        return self._cursor.execute(render(template, self._namespace), values).rowcount

    def one(self, template: str, *values: object) -> Any:
        return self._cursor.execute(render(template, self._namespace), values).fetchall()[0]

    def columns(self, template: str, kinds: Kinds, *values: object) -> list[list[Any]]:
        """The columns of a query that selects `joined(...)`, each split by its kind."""
        count, *columns = self.one(template, *values)
        return [kind(column or b"") if count else [] for kind, column in zip(kinds, columns, strict=True)]

    def rows(self, template: str, kinds: Kinds, *values: object) -> list[Any]:
        return list(zip(*self.columns(template, kinds, *values), strict=True))

    def insert(self, template: str, width: int, values: Sequence[object]) -> int:
        """Put rows, laid end to end in `values`, in the place of `{rows}`. Returns how many went in."""
        if len(values) == width:
            return self._cursor.execute(render(template, self._namespace, 1, width), values).rowcount
        changed = 0
        for start in range(0, len(values), _MOST_ROWS * width):
            part = values[start : start + _MOST_ROWS * width]
            rows = len(part) // width
            # Padding to a power of two lets a few prepared statements serve every size.
            padded = 1 << (rows - 1).bit_length()
            if rows > 2:
                part = [*part, *[0] * ((padded - rows) * width), rows]
            changed += self._cursor.execute(render(template, self._namespace, padded, width), part).rowcount
        return changed
