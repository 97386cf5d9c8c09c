"""Runs an app's jobs in a test's own process, on a throwaway store with a clock that the test moves."""

from stoker.testing.harness import Harness

__all__ = ["Harness"]
