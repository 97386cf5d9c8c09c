"""Checks a PostgreSQL URL, mostly without psycopg, which is slow to import."""

import re
from typing import Any

from stoker.model.errors import InvalidInput, MissingExtra
from stoker.model.urls import redact

_DEFAULTS = {"fallback_application_name": "stoker", "keepalives_idle": 30, "keepalives_interval": 10}

# URLs that every libpq accepts. It judges the others itself.
_WORD = r"(?:[\w.~!$*+-]|%(?!00|40)[0-7][0-9a-fA-F])"
_OPTION = rf"(?:application_name|connect_timeout|host|sslcert|sslkey|sslmode|sslrootcert)=(?:{_WORD}|/)+"
_PLAIN = re.compile(
    rf"(?:{_WORD}+(?::(?:{_WORD}|%40)*)?@)?[\w.-]*(?::[0-9]+)?(?:/{_WORD}*)?(?:\?{_OPTION}(?:&{_OPTION})*)?",
    re.ASCII,
)


class Address:
    def __init__(self, url: str) -> None:
        self.label = redact(url)
        self._rest = url.partition("://")[2]
        if not _PLAIN.fullmatch(self._rest):
            self.options()

    def options(self) -> dict[str, Any]:
        try:
            import psycopg.conninfo
        except ImportError as error:  # it is there, but found no libpq
            raise MissingExtra("the postgres store", "postgres") from error

        # libpq's own messages quote the part at fault, which may be a piece of the password.
        problem = f"{self.label!r} is not a valid PostgreSQL URL; check its options, and percent-encode any @ / ? or %"
        try:
            given = psycopg.conninfo.conninfo_to_dict(f"postgresql://{self._rest}")
        except (psycopg.Error, UnicodeError):
            raise InvalidInput(problem) from None
        if "@" in f"{given.get('host')}{given.get('dbname')}" or str(given.get("port", "")).strip("0123456789,"):
            raise InvalidInput(problem)
        return {**_DEFAULTS, **given, "client_encoding": "UTF8"}
