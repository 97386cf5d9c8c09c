"""The JSON API under /v1, with its description and the health checks."""
