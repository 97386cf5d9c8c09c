"""Decisions, as pure functions of plain values. Nothing here does I/O."""
