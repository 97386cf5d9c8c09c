"""Finds the app that a command line names."""

import importlib
import os
import sys
from pathlib import Path

from stoker.client.app import Stoker
from stoker.client.task import module_of
from stoker.model.errors import InvalidInput


def load_app(target: str) -> Stoker:
    """Takes `module:attribute`, `module` or `file.py`. An error inside the module is raised as it is."""
    name, _, attribute = target.strip().partition(":")
    folder = os.getcwd()
    if name.endswith(".py") or os.sep in name:
        if not os.path.isfile(name):
            raise InvalidInput(f"there is no file {name!r}; APP is module:attribute, module or file.py")
        root, name = module_of(Path(name))
        folder = str(root)
    if not name or name.startswith("."):
        raise InvalidInput(f"{target!r} names no module; APP is module:attribute, module or file.py")
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name and f"{name}.".startswith(f"{error.name}."):
            raise InvalidInput(f"no module named {name!r} in {folder} or on PYTHONPATH") from None
        raise
    if attribute:
        app = getattr(module, attribute, None)
        if not isinstance(app, Stoker):
            raise InvalidInput(f"{name} has no Stoker app named {attribute!r}")
        return app
    apps = {id(value): (key, value) for key, value in vars(module).items() if isinstance(value, Stoker)}
    if len(apps) != 1:
        found = f"several ({', '.join(key for key, _ in apps.values())})" if apps else "none"
        raise InvalidInput(f"looked for one Stoker app in {name} and found {found}; write {name}:attribute")
    return next(iter(apps.values()))[1]
