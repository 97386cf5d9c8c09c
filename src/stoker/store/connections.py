"""Tells which library a caller's connection comes from, without importing any of them."""

from typing import Any


def libraries_of(connection: object) -> set[str]:
    return {kind.__module__.partition(".")[0] for kind in type(connection).__mro__}


def unscoped(session: Any) -> Any:
    """SQLAlchemy's scoped session stands for the session of the caller's thread or task."""
    return session() if hasattr(session, "session_factory") else session
