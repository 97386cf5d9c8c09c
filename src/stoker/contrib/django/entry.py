"""The APP of a Django project: importing it sets Django up and finds the tasks."""

import os
import sys

import django

from stoker.contrib.django import PATH_VARIABLE
from stoker.model.errors import InvalidInput

if not os.environ.get("DJANGO_SETTINGS_MODULE"):
    raise InvalidInput("DJANGO_SETTINGS_MODULE is not set; set it, or run this through `manage.py stoker`")

sys.path[:] = dict.fromkeys([*filter(None, os.environ.get(PATH_VARIABLE, "").split(os.pathsep)), *sys.path])
django.setup()

from stoker.contrib.django.discovery import discover  # noqa: E402
from stoker.contrib.django.project import app  # noqa: E402

discover()

__all__ = ["app"]
