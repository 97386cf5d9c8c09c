"""Decides which store an app uses."""

import logging
import os

from msgspec import Struct

from stoker.model.errors import InvalidInput
from stoker.store import open_store
from stoker.store.contract import Store

_THROWAWAY_DISKS = {
    "KUBERNETES_SERVICE_HOST": "Kubernetes",
    "DYNO": "Heroku",
    "K_SERVICE": "Cloud Run",
    "CLOUD_RUN_JOB": "Cloud Run",
    "AWS_LAMBDA_FUNCTION_NAME": "Lambda",
}


class Location(Struct, frozen=True):
    url: str
    dispatch: str | None
    namespace: str
    timeout: float

    def open(self) -> Store:
        return open_store(self.url, dispatch=self.dispatch, namespace=self.namespace, timeout=self.timeout)

    def __repr__(self) -> str:
        return "<Location>"  # the URLs may hold passwords


def setting(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def locate(url: str | None, dispatch: str | None, namespace: str | None, timeout: float) -> Location:
    namespace = namespace or setting("STOKER_NAMESPACE") or "default"
    if url is not None:
        if not isinstance(url, str):
            raise InvalidInput(
                f"the store's URL must be a string such as 'sqlite:///jobs.db', not {type(url).__name__}"
            )
        return Location(url.strip(), dispatch, namespace, timeout)
    dispatch = dispatch or setting("STOKER_DISPATCH_URL")
    return Location(setting("STOKER_URL") or _implicit_file(), dispatch, namespace, timeout)


def _implicit_file() -> str:
    for variable, platform in _THROWAWAY_DISKS.items():
        if os.environ.get(variable):
            raise InvalidInput(f"{platform} throws its disk away, and stoker.db with it; set STOKER_URL to a store")
    path = os.path.abspath("stoker.db")
    # A warning, since Python shows nothing less by default and a second folder would mean a second queue.
    logging.getLogger("stoker").warning("STOKER_URL is not set, so jobs are kept in %s", path)
    return f"sqlite:///{path}"
