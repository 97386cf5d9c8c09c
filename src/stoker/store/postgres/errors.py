"""Sorts PostgreSQL's failures into those that may pass and those that won't."""

import re

from stoker.model.errors import StoreError, StoreUnavailable

# SQLSTATE prefixes. After these, nothing says whether the statement was committed.
_LOST = ("08", "57P", "58", "XX", "40003")
# Rolled back for a conflict, a full disk, a lock, a cancel, or a failover that left the server read-only.
_PASSING = ("40", "53", "55P03", "57", "25006")
# libpq gives no SQLSTATE for a failed connection.
_REFUSED = re.compile(
    r"authentication failed|no password supplied|(database|role|file) \".*\" does not exist|no such (database|user)"
    r"|pg_hba\.conf|permission denied for|not permitted to log in|certificate|does not support SSL|invalid \S+ value"
)


class RolledBack(StoreUnavailable):
    """A deadlock or a serialization failure undid the statement, so it may be run again at once."""


def _line(label: str, message: str) -> str:
    return f"{label}: {' '.join(message.split())}"


def statement_error(label: str, sqlstate: str, message: str, writes: bool) -> StoreError:
    line = _line(label, message)
    if not sqlstate or sqlstate.startswith(_LOST):
        return StoreUnavailable(line, in_doubt=writes)
    if sqlstate in ("40001", "40P01"):
        return RolledBack(line)
    return StoreUnavailable(line) if sqlstate.startswith(_PASSING) else StoreError(line)


def connect_error(label: str, message: str) -> StoreError:
    kind = StoreError if _REFUSED.search(message) else StoreUnavailable
    return kind(_line(f"cannot connect to {label}", message))
