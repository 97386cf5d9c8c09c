"""Checks where a webhook goes and the headers that it carries. No error repeats a URL or a header's value."""

import base64
import ipaddress
import re
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import unquote_to_bytes, urlsplit

from msgspec import Struct

from stoker.model.errors import InvalidInput, TooLarge
from stoker.model.values import brief

MAX_URL = 8192
MAX_HEADERS = 100
MAX_HEADER_BYTES = 16 << 10

_PORTS = {"http": 80, "https": 443}
_UNFIT_IN_URLS = re.compile(r"[\s\\\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_HOST_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}\.?")
_ENDS_IN_NUMBER = re.compile(r"(?:^|\.)(?:[0-9]+|0x[0-9a-f]*)\.?$")  # resolvers read 127.1 and 0x7f000001 as addresses
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")
_RESERVED = frozenset(
    {"webhook-id", "webhook-timestamp", "webhook-signature"}
    | {"host", "content-length", "content-encoding", "transfer-encoding", "accept-encoding", "expect"}
    | {"connection", "keep-alive", "te", "trailer", "upgrade", "proxy-authorization", "proxy-connection"}
)


class Target(Struct, frozen=True):
    url: str  # without credentials, which go in a header
    host: str  # "name:port", by which deliveries are limited and backed off
    headers: dict[str, str]


def check_target(url: object, headers: object = None, what: str = "a webhook's url") -> Target:
    if not isinstance(url, str):
        raise InvalidInput(f"{what} must be a string, not {type(url).__name__}")
    if len(url) > MAX_URL:
        raise TooLarge(f"{what} has {len(url):,} characters; the limit is {MAX_URL:,}")
    bare, host, credentials = _split(url, what)
    checked = {} if headers is None else _check_headers(headers)
    if credentials:
        if "authorization" in map(str.lower, checked):
            raise InvalidInput(f"{what} holds credentials, and so does the Authorization header; give only one")
        checked["Authorization"] = "Basic " + base64.b64encode(credentials).decode()
    return Target(bare, host, checked)


@lru_cache(1024)
def _split(url: str, what: str) -> tuple[str, str, bytes]:
    if _UNFIT_IN_URLS.search(url):
        raise InvalidInput(f"{what} holds a space, a backslash or a control character; percent-encode it")
    try:
        parts = urlsplit(url)
        name, port = parts.hostname, parts.port
    except ValueError:
        raise InvalidInput(f"{what} has a malformed host or port") from None
    if parts.scheme not in _PORTS or not name or port == 0:
        raise InvalidInput(f"{what} must be http:// or https:// and a host, such as https://example.com/hooks")
    try:
        name = _plain_host(name)
    except ValueError:
        raise InvalidInput(f"{what} has a host that is neither a name nor an IP address in its usual form") from None
    userinfo, _, authority = parts.netloc.rpartition("@")
    credentials = unquote_to_bytes(userinfo if ":" in userinfo else f"{userinfo}:") if userinfo else b""
    return url.replace(parts.netloc, authority, 1), f"{name}:{port or _PORTS[parts.scheme]}", credentials


def _plain_host(name: str) -> str:
    """One spelling for each host. Raises ValueError for what is no host."""
    if ":" in name and "%" not in name:
        return f"[{ipaddress.IPv6Address(name)}]"
    encoded = name if name.isascii() else name.encode("idna").decode()
    if _ENDS_IN_NUMBER.search(encoded):
        return str(ipaddress.IPv4Address(name))
    if len(encoded) > 254 or not _HOST_NAME.fullmatch(encoded):
        raise ValueError(name)
    return encoded.removesuffix(".")


def _check_headers(headers: object) -> dict[str, str]:
    if not isinstance(headers, Mapping):
        raise InvalidInput(f"headers must map names to strings, not be a {type(headers).__name__}")
    if len(headers) > MAX_HEADERS:
        raise TooLarge(f"a webhook has {len(headers):,} headers; the limit is {MAX_HEADERS}")
    seen, size = set(), 0
    for name, value in headers.items():
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise InvalidInput("a header's name may hold only letters, digits and signs such as '-', with no colon")
        if name.lower().replace("_", "-") in _RESERVED:  # CGI and WSGI servers read "_" as "-"
            raise InvalidInput(f"the header {brief(name)} is Stoker's to set")
        if name.lower() in seen:
            raise InvalidInput(f"the header {brief(name)} is given twice")
        if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value):
            raise InvalidInput(f"the value of the header {brief(name)} must be a string of printable ASCII on one line")
        seen.add(name.lower())
        size += len(name) + len(value)
    if size > MAX_HEADER_BYTES:
        raise TooLarge(f"a webhook's headers hold {size:,} bytes; the limit is {MAX_HEADER_BYTES:,}")
    return dict(headers)
