"""Making a store is cheap, and still refuses at once what can never work."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.model.errors import InvalidInput, MissingExtra
from stoker.store import open_store
from stoker.store.postgres.address import _PLAIN, Address


def test_no_slow_library_is_imported_before_the_first_connection():
    code = """
import sys
from stoker.store import open_store
open_store("postgresql://me:p%40ss@db.example:5433/app?sslmode=require", dispatch="rediss://cache.example")
open_store("redis://cache.example")
print(sorted({"psycopg", "redis", "ssl", "asyncio"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.mark.parametrize(
    ("url", "dispatch", "driver", "extra"),
    [
        ("postgresql://host/app", None, "psycopg", "postgres"),
        ("postgresql://host/app", "redis://host", "hiredis", "redis"),
        ("redis://host", None, "hiredis", "redis"),
    ],
)
def test_a_missing_driver_is_named_at_once(monkeypatch, url, dispatch, driver, extra):
    monkeypatch.setitem(sys.modules, driver, None)
    with pytest.raises(MissingExtra, match=f"'{extra}' extra"):
        open_store(url, dispatch=dispatch)


@pytest.mark.parametrize("rest", ["host:port/app", "host/app?colour=red", "host/a%zz", "host/a%00", "[::1/app"])
def test_a_bad_postgres_url_is_refused_at_once(rest):
    with pytest.raises(InvalidInput, match="not a valid PostgreSQL URL"):
        open_store(f"postgresql://{rest}")


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.from_regex(_PLAIN, fullmatch=True))
def test_libpq_accepts_every_url_that_is_passed_without_it(rest):
    assert Address(f"postgresql://{rest}").options()["client_encoding"] == "UTF8"
