"""Stoker beside other libraries. Each module needs an extra."""
