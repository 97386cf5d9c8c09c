"""The pytest plugin. Every run of pytest loads it, so it lies outside `stoker` and imports that only when used."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from stoker import Stoker
    from stoker.testing import Harness


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("stoker_app", "The app that the stoker_harness fixture runs: module:attribute, module or file.py.")


@pytest.fixture
def stoker_app(pytestconfig: pytest.Config) -> "Stoker":
    """The app that the `stoker_app` setting names, or else a new, empty one. Override it to give your own."""
    from stoker import Stoker
    from stoker.client.loading import load_app

    target = pytestconfig.getini("stoker_app")
    return load_app(target) if target else Stoker()


@pytest.fixture
def stoker_harness(stoker_app: "Stoker") -> Iterator["Harness"]:
    """Points `stoker_app` at an empty store for one test, and runs its jobs when you call `drain()`."""
    from stoker.testing import Harness

    with Harness(stoker_app) as harness:
        yield harness
