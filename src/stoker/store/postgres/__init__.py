"""The PostgreSQL store. Each operation is one call of a function in the namespace's own schema."""

from stoker.store.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
