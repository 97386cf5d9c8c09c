"""Faults struck at real workers and stores, and a soak. docs/chaos.md has the method."""
