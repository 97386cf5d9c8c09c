"""Stoker in a Django project: the project's `app`, a backend for Django's tasks, and `manage.py stoker`."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from stoker.model.errors import MissingExtra

if TYPE_CHECKING:
    from stoker.contrib.django.backend import StokerBackend
    from stoker.contrib.django.handlers import job
    from stoker.contrib.django.project import app

if not find_spec("django"):
    raise MissingExtra("the Django integration", "django")

__all__ = ["StokerBackend", "app", "job"]

PATH_VARIABLE = "STOKER_DJANGO_PATH"  # carries the import path that manage.py set up
_HOMES = {"StokerBackend": "backend", "app": "project", "job": "handlers"}


def __getattr__(name: str) -> Any:
    """These read the project's settings, which may not be importable yet when this package is."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
