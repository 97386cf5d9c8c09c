"""Makes the async twin of a blocking method, so that each operation is written once."""

import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from itertools import islice
from typing import Any, Concatenate, ParamSpec, TypeVar

S = TypeVar("S")
T = TypeVar("T")
P = ParamSpec("P")


async def in_thread(call: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    import asyncio  # a third of `import stoker`, which sync programs needn't pay

    return await asyncio.to_thread(call, *args, **kwargs)


def twin(method: Callable[Concatenate[S, P], T]) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]:
    @functools.wraps(method, assigned=("__module__", "__doc__"))
    async def awaited(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await in_thread(method, self, *args, **kwargs)

    return awaited


async def iterate(items: Iterator[T]) -> AsyncIterator[T]:
    while page := await in_thread(lambda: list(islice(items, 100))):
        for item in page:
            yield item


async def on_connection(connection: object, call: Callable[[], T]) -> T:
    """An async connection is driven from a thread. A `sqlite3` one belongs to the thread that made it."""
    import sqlite3

    return call() if isinstance(connection, sqlite3.Connection) else await in_thread(call)
