"""The HTTP gateway, the metrics and the dashboard."""

from stoker.web.app import create_app
from stoker.web.keys import Keys

__all__ = ["Keys", "create_app"]
