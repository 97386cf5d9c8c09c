"""Reads the store, asks policy, and commits; on a conflict, reads again."""
