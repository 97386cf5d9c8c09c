"""Signed, guarded delivery of webhooks. Only `sender` imports aiohttp."""
