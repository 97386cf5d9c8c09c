"""One signed POST, through connections that the address guard has passed."""

import asyncio
import socket
import time
from collections.abc import Sequence
from typing import Any, Self

import aiohttp
import msgspec
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.http import HttpProcessingError

from stoker.webhooks.addresses import refusal
from stoker.webhooks.replies import DeliveryFailed, Refused, Reply, excerpt, failure
from stoker.webhooks.settings import Settings
from stoker.webhooks.signing import signed_headers
from stoker.webhooks.target import Target

MAX_READ = 32 << 10
KEEP_ALIVE = 4.0  # many servers close an idle connection after 5 s, and a POST that meets the close fails
LOOK_UP_TIME = 2.0

_HEADERS = {"Content-Type": "application/json", "User-Agent": "Stoker", "Accept-Encoding": "identity"}


class Guard(AbstractResolver):
    """Drops forbidden DNS answers, and checks each socket's address again, since IP literals skip the resolver."""

    def __init__(self, settings: Settings, resolver: AbstractResolver) -> None:
        self._settings, self._resolver = settings, resolver

    def _refusal(self, address: str) -> str | None:
        return refusal(address, self._settings.allow, self._settings.deny)

    def _check(self, address: str) -> None:
        if why := self._refusal(address):
            raise Refused(why)

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        answers = await self._resolver.resolve(host, port, family)
        # If none is allowed, one is kept for `open_socket` to refuse with its reason.
        return [answer for answer in answers if not self._refusal(answer["host"])] or answers[:1]

    def open_socket(self, info: aiohttp.AddrInfoType) -> socket.socket:
        family, kind, protocol, _, address = info
        self._check(address[0])
        return socket.socket(family, kind, protocol)

    async def check_ahead(self, host: str) -> None:
        """For a proxy, which makes the connection itself. A name that only it can resolve is left to it."""
        name = host.rpartition(":")[0].strip("[]")
        if ":" in name or name.replace(".", "").isdigit():
            return self._check(name)
        try:
            answers = await asyncio.wait_for(self._resolver.resolve(name, 0, socket.AF_UNSPEC), LOOK_UP_TIME)
        except OSError:
            return None
        for answer in answers:
            self._check(answer["host"])
        return None

    async def close(self) -> None:
        await self._resolver.close()


class Sender:
    """Keeps connections open between deliveries. It belongs to the event loop that made it."""

    def __init__(self, settings: Settings, resolver: AbstractResolver | None = None) -> None:
        self._guard = guard = Guard(settings, resolver or aiohttp.ThreadedResolver())
        self._proxy = proxy = settings.proxy  # the operator chose it, so it may well be private
        connector = aiohttp.TCPConnector(
            limit=0,
            keepalive_timeout=KEEP_ALIVE,
            resolver=None if proxy else guard,
            socket_factory=None if proxy else guard.open_socket,
        )
        self._session = aiohttp.ClientSession(
            connector=connector,
            proxy=proxy,
            trust_env=False,
            headers=_HEADERS,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            timeout=aiohttp.ClientTimeout(total=settings.timeout),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()
        await self._guard.close()

    async def post(self, target: Target, payload: Any, id: str, keys: Sequence[bytes]) -> Reply:
        """Returns only a 2xx reply."""
        body, start = msgspec.json.encode(payload), time.monotonic()
        headers = target.headers | signed_headers(keys, id, int(time.time()), body)
        try:
            if self._proxy:
                await self._guard.check_ahead(target.host)
            async with self._session.post(target.url, data=body, headers=headers, allow_redirects=False) as response:
                text = await _read_start(response)
        except Refused as error:
            raise Refused(f"nothing was sent to {target.host}: {error}") from None
        except (aiohttp.ClientError, OSError) as error:
            why = excerpt(_cause(error), target.headers.values())
            raise DeliveryFailed(f"no answer from {target.host} in {time.monotonic() - start:.3f} s: {why}") from None
        reply = Reply(response.status, round(time.monotonic() - start, 4), excerpt(text, target.headers.values()))
        if 200 <= reply.status < 300:
            return reply
        raise failure(reply, target.host, response.headers.get("Retry-After", ""))


async def _read_start(response: aiohttp.ClientResponse) -> str:
    """The status has settled the outcome, so a body that breaks off or never ends changes nothing."""
    data, content = b"", response.content
    try:
        while len(data) < MAX_READ and not content.at_eof():
            data += await content.read(MAX_READ - len(data))
    except (aiohttp.ClientError, HttpProcessingError, OSError):
        response.close()
    return data.decode(errors="replace")


def _cause(error: Exception) -> str:
    """aiohttp's own text for these errors holds the URL, or the proxy's."""
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    if isinstance(error, aiohttp.ClientResponseError):
        return f"the reply is not valid HTTP: {error.message}"
    if isinstance(error, aiohttp.InvalidURL):
        return "the URL can't be used"
    return str(error) or type(error).__name__
