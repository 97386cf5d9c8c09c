"""Imports the modules in which a project declares its tasks."""

from importlib import import_module

from django.apps import apps
from django.conf import settings as django_settings
from django.utils.module_loading import module_has_submodule

from stoker.contrib.django import settings


def discover() -> None:
    names = [
        f"{config.name}.tasks" for config in apps.get_app_configs() if module_has_submodule(config.module, "tasks")
    ]
    modules = [import_module(name) for name in (*names, *settings.read().get("imports", ()))]
    if any("stoker" in entry.get("BACKEND", "").lower() for entry in getattr(django_settings, "TASKS", {}).values()):
        from stoker.contrib.django import framework, handlers

        # A task that was declared for another backend may still be sent here, with `using(backend=...)`.
        for module in modules:
            for value in list(vars(module).values()):
                if issubclass(type(value), framework.Task):
                    handlers.declare(value)
