"""A small project for test_django.py, which chooses its database and store."""

import json
import os

SECRET_KEY = "for tests"
DEBUG = USE_TZ = True
INSTALLED_APPS = ["stoker.contrib.django", "shop"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
DATABASES = json.loads(os.environ["SITE_DATABASES"])
STOKER = json.loads(os.environ["SITE_STOKER"])
TASKS = {"default": {"BACKEND": "stoker.contrib.django.StokerBackend", "QUEUES": [], "OPTIONS": {"timeout": 90}}}
