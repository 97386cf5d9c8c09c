"""The HTTP gateway, the metrics and the dashboard."""
