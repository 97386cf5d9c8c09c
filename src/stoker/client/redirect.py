"""Lets a command line's flags overrule where an app keeps its jobs."""

from stoker.client.app import Stoker


def redirect(app: Stoker, url: str | None, dispatch: str | None, namespace: str | None) -> None:
    """What isn't named stays as the code or the environment has it, but a new store drops the old one's dispatch."""
    if url:
        app.use(url, dispatch=dispatch, namespace=namespace)
    elif dispatch or namespace:
        old = app.location
        app.use(old.url, dispatch=dispatch or old.dispatch, namespace=namespace or old.namespace)
