"""Opens the store that a URL names."""

import re

from stoker.model.errors import InvalidInput, MissingExtra
from stoker.model.urls import redact
from stoker.store.contract import Store

_POSTGRES = ("postgresql", "postgres")
_REDIS = re.compile(r"(redis|valkey)s?(\+(sentinel|cluster))?")


def _scheme(url: str) -> str:
    scheme, found, _ = url.partition("://")
    return scheme.lower() if found else ""


def open_store(url: str, *, dispatch: str | None = None, namespace: str = "default", timeout: float = 10.0) -> Store:
    """Checks the settings and connects to nothing. Drivers are imported here, so that each stays optional."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", namespace):
        raise InvalidInput(f"namespace {namespace!r} must be 1 to 40 lower-case letters, digits, '_' or '-'")
    scheme = _scheme(url)
    if dispatch and (scheme not in _POSTGRES or not _REDIS.fullmatch(_scheme(dispatch))):
        raise InvalidInput("dispatch= takes a redis:// URL, and goes only with a postgresql:// store")
    if scheme == "sqlite":
        from stoker.store.sqlite import SqliteStore

        return SqliteStore(url, namespace, timeout)
    try:
        if scheme in _POSTGRES:
            from stoker.store.postgres import PostgresStore

            if not dispatch:
                return PostgresStore(url, namespace, timeout)
            from stoker.store.redis.bell import dispatch_bell

            return PostgresStore(url, namespace, timeout, dispatch_bell(dispatch, namespace))
        if _REDIS.fullmatch(scheme):
            from stoker.store.redis import RedisStore

            return RedisStore(url, namespace, timeout)
    except ModuleNotFoundError as error:
        extra = "postgres" if "psycopg" in str(error.name) else "redis"
        raise MissingExtra(f"the {extra} store", extra) from error
    raise InvalidInput(
        f"{redact(url)!r} is not a store URL; use sqlite:///jobs.db, postgresql://host/database or redis://host"
    )
