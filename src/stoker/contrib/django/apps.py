"""The entry in INSTALLED_APPS, and its system check."""

from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.db import connections

from stoker.contrib.django import settings


class StokerConfig(AppConfig):
    name = "stoker.contrib.django"
    label = "stoker"

    def ready(self) -> None:
        checks.register(check_shared_sqlite)


def check_shared_sqlite(**_: Any) -> list[checks.CheckMessage]:
    """Workers write all the time, and SQLite fails a deferred transaction that has read before another's write."""
    url = settings.named_url()
    return [
        checks.Warning(
            f"Stoker shares the SQLite database {connection.alias!r}, so atomic() may fail with 'database is locked'.",
            hint="Add 'OPTIONS': {'transaction_mode': 'IMMEDIATE'} to its entry in DATABASES.",
            id="stoker.W001",
        )
        for connection in connections.all()
        if connection.vendor == "sqlite"
        and (settings.is_store(connection, url) if url else connection.alias == settings.database())
        and not connection.settings_dict["OPTIONS"].get("transaction_mode")
    ]
