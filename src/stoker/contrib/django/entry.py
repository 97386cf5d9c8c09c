"""The APP of a Django project: importing it sets Django up and finds the tasks."""

import logging
import os
import sys

import django
from django.conf import settings

from stoker.contrib.django import PATH_VARIABLE
from stoker.model.errors import InvalidInput

if not os.environ.get("DJANGO_SETTINGS_MODULE"):
    raise InvalidInput("DJANGO_SETTINGS_MODULE is not set; set it, or run this through `manage.py stoker`")

sys.path[:] = dict.fromkeys([*filter(None, os.environ.get(PATH_VARIABLE, "").split(os.pathsep)), *sys.path])
django.setup()
if not settings.LOGGING:
    # Under DEBUG, Django's default handler would print its records a second time, and as text among JSON.
    _logger = logging.getLogger("django")
    _logger.handlers = [handler for handler in _logger.handlers if handler.name != "console"]

from stoker.contrib.django.discovery import discover  # noqa: E402
from stoker.contrib.django.project import app  # noqa: E402

discover()

__all__ = ["app"]
