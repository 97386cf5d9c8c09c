"""The store on Redis Streams, for Redis 7 and later and for Valkey. `lua/keys.lua` maps its keys."""

from stoker.store.redis.store import RedisStore

__all__ = ["RedisStore"]
