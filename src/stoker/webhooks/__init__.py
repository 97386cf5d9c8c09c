"""Signed, guarded delivery of webhooks. Only `sender` and `courier` import asyncio and aiohttp."""
