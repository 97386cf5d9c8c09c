"""Finds the transactions that an enqueue is made in, and acts when they commit."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from django.db import connections

from stoker.client.producer import Item
from stoker.model.stored import NewJob
from stoker.policy.layout import Submission


def _in_own_transaction(connection: Any) -> bool:
    """The block that TestCase puts around a test stands for no transaction of the project's."""
    return not all(block._from_testcase for block in connection.atomic_blocks)


def open_ones() -> list[Any]:
    return [one for one in connections.all(initialized_only=True) if _in_own_transaction(one)]


def after_commits(waited: Sequence[Any], items: Sequence[Item], action: Callable[[], None]) -> None:
    """Acts once all of them have committed. Django drops a callback whose transaction or savepoint rolls back."""
    remaining = {connection.alias for connection in waited}
    for connection in waited:
        connection.on_commit(_Callback(connection.alias, remaining, items, action))


class _Callback:
    def __init__(self, alias: str, remaining: set[str], items: Sequence[Item], action: Callable[[], None]) -> None:
        self._alias, self._remaining, self.items, self._action = alias, remaining, items, action

    def __call__(self) -> None:
        if self._alias in self._remaining:
            self._remaining.remove(self._alias)
            if not self._remaining:
                self._action()


def _callbacks(connection: Any) -> Iterator[_Callback]:
    return (callback for _, callback, _ in list(connection.run_on_commit) if isinstance(callback, _Callback))


def uncommitted(id: str) -> NewJob | None:
    """A job that this thread has enqueued in a transaction that is still open."""
    for connection in open_ones():
        for callback in _callbacks(connection):
            for item in callback.items:
                if isinstance(item, Submission) and item.id == id and item.jobs and item.jobs[0].id == id:
                    return item.jobs[0]
    return None


def release_in_test() -> None:
    """A TestCase never commits, so the end of the project's outermost `atomic()` counts as the commit."""
    for connection in connections.all(initialized_only=True):
        if connection.in_atomic_block and not _in_own_transaction(connection):
            for callback in _callbacks(connection):
                callback()
