"""Replies, and errors as RFC 9457 problems."""

import logging
import math
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

from msgspec import Struct

from stoker.model.details import to_json
from stoker.model.errors import InvalidInput, MissingExtra, NotFound, QueueFull, StoreError, StoreUnavailable, TooLarge
from stoker.model.values import printable

log = logging.getLogger("stoker.web")

Headers = Sequence[tuple[bytes, bytes]]

JSON = b"application/json"
PROBLEM = b"application/problem+json"
MAX_DETAIL = 1000


class Reply(Struct, gc=False):
    status: int
    body: bytes
    headers: Headers = ()
    media_type: bytes = JSON


def ok(value: object) -> Reply:
    return Reply(200, to_json(value))


class Problem(Exception):
    """Ends a request with this status. `members` join the standard ones in the reply."""

    def __init__(self, status: int, detail: str, headers: Headers = (), **members: Any) -> None:
        super().__init__(detail)
        self.status, self.headers, self.members = status, headers, members

    def reply(self) -> Reply:
        standard = {
            "type": "about:blank",
            "title": HTTPStatus(self.status).phrase,
            "status": self.status,
            "detail": printable(str(self), MAX_DETAIL),
        }
        return Reply(self.status, to_json(standard | self.members), self.headers, PROBLEM)


def retry_after(seconds: float = 1) -> Headers:
    return [(b"retry-after", b"%d" % max(1, math.ceil(seconds)))]


def cut_off(in_doubt: bool) -> Problem:
    advice = "; it may have kept this, so repeat it with the same Idempotency-Key" if in_doubt else ""
    return Problem(503, f"the server is shutting down{advice}", retry_after(), in_doubt=in_doubt)


def problem_for(error: Exception) -> Problem:
    match error:
        case Problem():
            return error
        case TooLarge():
            return Problem(413, str(error))
        case InvalidInput() | MissingExtra():
            return Problem(422, str(error))
        case NotFound():
            return Problem(404, str(error))
        case QueueFull():
            return Problem(429, str(error), retry_after())
        case StoreUnavailable(in_doubt=True):
            detail = "the store never said whether it kept this; a repeat with the same Idempotency-Key is safe"
            return Problem(503, detail, retry_after(), in_doubt=True)
        case StoreError():
            return Problem(503, str(error), retry_after())
    log.error("a request failed", exc_info=error)
    return Problem(500, "the server failed to answer; its log has the cause")
