"""Reads the STOKER setting, and relates the store to the project's databases."""

import os
from typing import Any
from urllib.parse import quote, urlencode

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections

from stoker.client.location import setting
from stoker.model.values import brief

APP_KEYS = ("dispatch", "namespace", "keep", "timeout", "max_payload", "max_batch")
KEYS = ("url", "database", "imports", *APP_KEYS)


def read() -> dict[str, Any]:
    given = getattr(settings, "STOKER", {})
    if not isinstance(given, dict):
        raise ImproperlyConfigured(f"the STOKER setting must be a dict, not {type(given).__name__}")
    if unknown := given.keys() - KEYS:
        raise ImproperlyConfigured(f"the STOKER setting has no key {brief(unknown.pop())}; it takes {', '.join(KEYS)}")
    if given.get("url") and given.get("database"):
        raise ImproperlyConfigured("the STOKER setting takes 'url' or 'database', not both")
    if isinstance(given.get("imports"), str):
        raise ImproperlyConfigured("STOKER['imports'] must be a list of module names")
    return given


def named_url() -> str | None:
    given = read()
    return given.get("url") or (None if given.get("database") else setting("STOKER_URL"))


def database() -> str:
    alias: str = read().get("database") or DEFAULT_DB_ALIAS
    if alias not in connections:
        raise ImproperlyConfigured(f"STOKER['database'] is {brief(alias)}, which is not in DATABASES")
    return alias


def url_of(alias: str) -> str:
    connection: Any = connections[alias]
    if connection.vendor == "sqlite" and not connection.is_in_memory_db():
        return f"sqlite:///{os.path.abspath(connection.settings_dict['NAME'])}"
    if connection.vendor != "postgresql":
        raise ImproperlyConfigured(
            f"Stoker can't keep jobs in the database {alias!r}, which is neither PostgreSQL nor a SQLite file; "
            "set STOKER['url'] or STOKER_URL"
        )
    # The rest are for the driver, and mean nothing to libpq.
    options = {
        name: str(value)
        for name, value in connection.get_connection_params().items()
        if isinstance(value, str | int | os.PathLike) and name not in ("prepare_threshold", "client_encoding")
    }
    user, password, name = (quote(options.pop(key, ""), safe="") for key in ("user", "password", "dbname"))
    login = f"{user}:{password}@" if password else f"{user}@" if user else ""
    return f"postgresql://{login}/{name}?{urlencode(options, quote_via=quote)}".removesuffix("?")


def is_store(connection: Any, url: str) -> bool:
    """A database that goes by another host's name is taken for another, which only makes enqueues wait."""
    scheme, _, rest = url.partition("://")
    if connection.vendor == "sqlite" and scheme.lower() == "sqlite":
        from stoker.store.sqlite.location import path_of

        return os.path.realpath(str(connection.settings_dict["NAME"])) == path_of(url)
    if connection.vendor == "postgresql" and scheme.lower() in ("postgresql", "postgres"):
        from psycopg.conninfo import conninfo_to_dict

        return _address(connection.get_connection_params()) == _address(conninfo_to_dict(f"postgresql://{rest}"))
    return False


def _address(options: dict[str, Any]) -> list[str]:
    defaults = {"service": "", "host": "", "hostaddr": "", "port": 5432, "dbname": options.get("user")}
    return [str(options.get(name) or default) for name, default in defaults.items()]
