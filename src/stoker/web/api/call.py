"""One request: its headers, query and body, read within bounds."""

import asyncio
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import msgspec
from starlette.types import Message, Receive, Scope

from stoker.model.codec import MAX_DEPTH
from stoker.model.errors import InvalidInput, TooLarge
from stoker.web.api.wire import Problem, retry_after

T = TypeVar("T")

MAX_BODY = 16 << 20
SMALL_BODY = 1 << 16  # up to this size, a body is parsed on the event loop and always finds room
LARGE_BODIES = 4
READ_TIMEOUT = 30.0


class Intake:
    """What all requests share: room for a few of the largest bodies, and one thread that parses large ones in turn."""

    def __init__(self, max_body: int, read_timeout: float) -> None:
        self.max_body, self.read_timeout = max_body, read_timeout
        self.room = LARGE_BODIES * max_body
        self.parser = ThreadPoolExecutor(1, "stoker-parse")


class Call:
    __slots__ = ("_intake", "_receive", "_taken", "headers", "name", "query", "scope")

    def __init__(self, scope: Scope, receive: Receive, intake: Intake) -> None:
        self.scope, self._receive, self._intake = scope, receive, intake
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.name = ""  # the variable part of the path
        self.query: Any = None
        self._taken = 0

    def read_query(self, shape: type) -> None:
        pairs = parse_qsl(self.scope["query_string"].decode(errors="replace"), keep_blank_values=True)
        if len(given := dict(pairs)) < len(pairs):
            raise InvalidInput("the query gives a parameter twice")
        try:
            self.query = msgspec.convert(given, shape, strict=False)
        except msgspec.ValidationError as error:
            raise InvalidInput(f"the query: {error}") from None

    async def parse(self, build: Callable[[bytes], T]) -> T:
        """Reads the body and passes it to `build`."""
        length = self.headers.get(b"content-length", b"")
        if length.isdigit() and float(length) > self._intake.max_body:
            raise self._too_large()
        body, more = _chunk(await self._receive())
        if more:
            body = await self._rest(bytearray(body))
        self._admit(len(body))
        if len(body) <= SMALL_BODY:
            return build(body)
        return await asyncio.wrap_future(self._intake.parser.submit(build, body))

    def release(self) -> None:
        self._intake.room += self._taken

    async def _rest(self, body: bytearray) -> bytes:
        try:
            async with asyncio.timeout(self._intake.read_timeout):
                while True:
                    self._admit(len(body))
                    chunk, more = _chunk(await self._receive())
                    body += chunk
                    if not more:
                        return bytes(body)
        except TimeoutError:
            detail = f"the body took more than {self._intake.read_timeout:g} s to arrive"
            raise Problem(408, detail, [(b"connection", b"close")]) from None

    def _admit(self, size: int) -> None:
        if size > self._intake.max_body:
            raise self._too_large()
        if size > SMALL_BODY:
            if size - self._taken > self._intake.room:
                raise Problem(429, "the server is busy with other large requests", retry_after())
            self._intake.room -= size - self._taken
            self._taken = size

    def _too_large(self) -> TooLarge:
        return TooLarge(f"the body is past the limit of {self._intake.max_body:,} bytes (--max-body); split it")


def _chunk(message: Message) -> tuple[bytes, bool]:
    if message["type"] != "http.request":
        raise Problem(400, "the connection closed before the body ended")
    return message.get("body", b""), message.get("more_body", False)


_decoder: Callable[[Any], msgspec.json.Decoder[Any]] = functools.cache(msgspec.json.Decoder)


def decode(body: bytes, shape: type[T]) -> T:
    """Bad JSON is a 400, even where a wrong shape comes first."""
    try:
        if not body.isascii():
            body.decode()  # msgspec doesn't check the text inside the parts that it leaves raw
        try:
            value: T = _decoder(shape).decode(body)
        except msgspec.ValidationError as error:
            _decoder(msgspec.Raw).decode(body)
            raise Problem(422, str(error)) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Problem(400, f"the body is not valid JSON: {error}") from None
    except RecursionError:
        raise TooLarge(f"the body nests too deep; arguments and flows nest at most {MAX_DEPTH} deep") from None
    return value
