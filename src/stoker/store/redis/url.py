"""Reads the URL of one server, a Sentinel service or a Cluster."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote

from stoker.model.errors import InvalidInput
from stoker.model.urls import redact

Address = tuple[str, int]

_URL = re.compile(
    r"(?:redis|valkey)(?P<tls>s?)(?:\+(?P<mode>sentinel|cluster))?://"
    r"(?:(?P<user>[^:@/]*)(?::(?P<password>.*))?@)?(?P<hosts>[^/?@]*)(?P<path>/[^?@]*)?(?:\?(?P<query>[^@]*))?",
    re.IGNORECASE,
)
_HOST = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|((?:[\w-]{1,63}\.?)*+))(?::([0-9]{1,5}))?")
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_password", "ssl_cert_reqs", "ssl_check_hostname")
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")


@dataclass(frozen=True)
class Target:
    label: str
    addresses: list[Address]
    cluster: bool
    service: str  # the name that the Sentinels know; empty without them
    database: int
    tls: dict[str, Any] | None = field(repr=False)
    login: tuple[str, ...] = field(repr=False)  # the arguments of AUTH, if any
    sentinel_login: tuple[str, ...] = field(repr=False)


def parse(url: str) -> Target:
    def wrong(reason: str) -> InvalidInput:
        return InvalidInput(f"{redact(url)!r} is not a usable Redis URL: {reason}")

    if not (parts := _URL.fullmatch(url)):
        raise wrong("write redis://[user:password@]host[:port][/database], with %40 for an '@' in an option")
    mode = (parts["mode"] or "").lower()

    addresses = []
    for text in parts["hosts"].split(","):
        host = _HOST.fullmatch(text)
        port = int(host[3] or (26379 if mode == "sentinel" else 6379)) if host else 0
        if not host or not 0 < port < 65536:
            raise wrong("write each server as host:port, with a port from 1 to 65535")
        addresses.append((host[1] or host[2] or "localhost", port))
    if len(addresses) > 1 and not mode:
        raise wrong("several servers need redis+sentinel:// or redis+cluster://")

    path = (parts["path"] or "").strip("/")
    service = ""
    if mode == "sentinel":
        service, _, path = path.partition("/")
        if not service:
            raise wrong("name the service, as in redis+sentinel://host:26379/mymaster")
    if not re.fullmatch(r"[0-9]{0,9}", path):
        raise wrong("the database must be a number")
    database = int(path or 0)
    if database and mode == "cluster":
        raise wrong("a Cluster has only database 0")

    options = dict(parse_qsl((parts["query"] or "").replace("+", "%2B")))
    allowed = ("username", "password", *(_TLS_OPTIONS if parts["tls"] else ()), *(_SENTINEL_OPTIONS if service else ()))
    if options.keys() - allowed:
        raise wrong(f"its options may be {', '.join(allowed)}")
    tls: dict[str, Any] = {name: options[name] for name in _TLS_OPTIONS if name in options}
    if tls.setdefault("ssl_cert_reqs", "required") not in ("required", "none"):
        raise wrong("ssl_cert_reqs must be required or none")
    if "ssl_keyfile" in tls and "ssl_certfile" not in tls:
        raise wrong("ssl_keyfile needs ssl_certfile")
    check_hostname = tls.get("ssl_check_hostname", "true").lower()
    if check_hostname not in ("true", "false"):
        raise wrong("ssl_check_hostname must be true or false")
    tls["ssl_check_hostname"] = check_hostname == "true" and tls["ssl_cert_reqs"] == "required"

    user = unquote(parts["user"] or "") or options.get("username", "")
    password = unquote(parts["password"] or "") or options.get("password", "")
    return Target(
        label=redact(url),
        addresses=addresses,
        cluster=mode == "cluster",
        service=unquote(service),
        database=database,
        tls=tls if parts["tls"] else None,
        login=_login(user, password),
        sentinel_login=_login(options.get("sentinel_username", ""), options.get("sentinel_password", "")),
    )


def _login(user: str, password: str) -> tuple[str, ...]:
    if user:
        return user, password
    return (password,) if password else ()
