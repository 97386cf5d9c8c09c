"""The dashboard: pages drawn on the server, kept fresh by one small script."""

from stoker.web.dashboard.site import create_dashboard

__all__ = ["create_dashboard"]
