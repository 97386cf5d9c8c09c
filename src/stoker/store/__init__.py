"""Opens the store that a URL names."""

import re
from importlib.util import find_spec

from stoker.model.errors import InvalidInput, MissingExtra
from stoker.model.urls import redact
from stoker.store.contract import Store

_POSTGRES = ("postgresql", "postgres")
_REDIS = re.compile(r"(redis|valkey)s?(\+(sentinel|cluster))?")


def _scheme(url: str) -> str:
    scheme, found, _ = url.partition("://")
    return scheme.lower() if found else ""


def _require(extra: str, driver: str) -> None:
    if find_spec(driver) is None:
        raise MissingExtra(f"the {extra} store", extra)


def open_store(url: str, *, dispatch: str | None = None, namespace: str = "default", timeout: float = 10.0) -> Store:
    """Checks the settings and connects to nothing. Stores are imported here, so that each driver stays optional."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", namespace):
        raise InvalidInput(f"namespace {namespace!r} must be 1 to 40 lower-case letters, digits, '_' or '-'")
    scheme = _scheme(url)
    if dispatch and (scheme not in _POSTGRES or not _REDIS.fullmatch(_scheme(dispatch))):
        raise InvalidInput("dispatch= takes a redis:// URL, and goes only with a postgresql:// store")
    if scheme == "sqlite":
        from stoker.store.sqlite import SqliteStore

        return SqliteStore(url, namespace, timeout)
    if scheme in _POSTGRES:
        _require("postgres", "psycopg")
        from stoker.store.postgres import PostgresStore

        if not dispatch:
            return PostgresStore(url, namespace, timeout)
        _require("redis", "hiredis")
        from stoker.store.redis.bell import dispatch_bell

        return PostgresStore(url, namespace, timeout, dispatch_bell(dispatch, namespace))
    if _REDIS.fullmatch(scheme):
        _require("redis", "hiredis")
        from stoker.store.redis import RedisStore

        return RedisStore(url, namespace, timeout)
    raise InvalidInput(
        f"{redact(url)!r} is not a store URL; use sqlite:///jobs.db, postgresql://host/database or redis://host"
    )
