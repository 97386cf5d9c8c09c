"""The STOKER_WEBHOOK_ variables, apart from the secrets."""

import os
from collections.abc import Mapping
from ipaddress import ip_network

from msgspec import Struct

from stoker.model.errors import InvalidInput
from stoker.model.options import DEFAULT_DELAYS, Limit
from stoker.model.values import brief, parse_duration, parse_rate, seconds
from stoker.webhooks.addresses import Networks
from stoker.webhooks.target import check_target

PREFIX = "STOKER_WEBHOOK_"


class Settings(Struct, frozen=True, kw_only=True):
    allow: Networks = ()
    deny: Networks = ()
    proxy: str | None = None
    timeout: float = 15.0
    delays: tuple[float, ...] = DEFAULT_DELAYS
    concurrency: int | None = None
    rate: str | None = None

    @property
    def limit(self) -> Limit | None:
        return (
            Limit(concurrency=self.concurrency, rate=self.rate, per="host") if self.concurrency or self.rate else None
        )


def read_settings(environ: Mapping[str, str] = os.environ) -> Settings:
    found = {}
    for field, (suffix, parse) in _VARIABLES.items():
        if text := environ.get(PREFIX + suffix, "").strip():
            found[field] = parse(text, PREFIX + suffix)
    return Settings(**found)  # type: ignore[arg-type]


def _networks(text: str, variable: str) -> Networks:
    try:
        return tuple(ip_network(word, strict=False) for word in text.replace(",", " ").split())
    except ValueError as error:
        raise InvalidInput(f"{variable} takes ranges such as 10.1.0.0/16,127.0.0.1; {error}") from None


def _proxy(text: str, variable: str) -> str:
    check_target(text, what=variable)
    return text


def _delays(text: str, variable: str) -> tuple[float, ...]:
    return () if text == "none" else tuple(parse_duration(word, variable) for word in text.split(","))


def _concurrency(text: str, variable: str) -> int:
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise InvalidInput(f"{variable} must be a whole number of 1 or more, not {brief(text)}")
    return int(text)


def _rate(text: str, variable: str) -> str:
    try:
        parse_rate(text)
    except InvalidInput as error:
        raise InvalidInput(f"{variable}: {error}") from None
    return text


_VARIABLES = {
    "allow": ("ALLOW", _networks),
    "deny": ("DENY", _networks),
    "proxy": ("PROXY", _proxy),
    "timeout": ("TIMEOUT", lambda text, variable: seconds(parse_duration(text, variable), variable, positive=True)),
    "delays": ("RETRY", _delays),
    "concurrency": ("HOST_CONCURRENCY", _concurrency),
    "rate": ("HOST_RATE", _rate),
}
