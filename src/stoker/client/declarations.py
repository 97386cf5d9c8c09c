"""What an app's code declares: tasks, queues, roles and hooks."""

import inspect
from collections.abc import Callable, Coroutine, Iterable
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, Unpack, cast, overload

from stoker.client.context import JobContext
from stoker.client.task import Task, TaskOptions
from stoker.model.errors import InvalidInput
from stoker.model.options import Limit, QueueRules, Role, TaskRules
from stoker.model.values import Duration, brief, check_count, check_name, optional_seconds

if TYPE_CHECKING:
    from stoker.client.app import Stoker

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])


class TaskDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Task[P, R, Coroutine[Any, Any, R]]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R, R]: ...


class Declarations:
    def __init__(self) -> None:
        self.tasks: dict[str, Task[..., Any, Any]] = {}  # by name and by alias, as is `task_rules`
        self.task_rules: dict[str, TaskRules] = {}
        self.queue_rules: dict[str, QueueRules] = {}
        self.roles: dict[str, Role] = {}
        self.lifespans: list[Callable[[], Any]] = []
        self.middlewares: list[Callable[[JobContext], AbstractContextManager[Any]]] = []

    @overload
    def task(
        self, function: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[TaskOptions]
    ) -> Task[P, R, Coroutine[Any, Any, R]]: ...
    @overload
    def task(self, function: Callable[P, R], /, **options: Unpack[TaskOptions]) -> Task[P, R, R]: ...
    @overload
    def task(self, /, **options: Unpack[TaskOptions]) -> TaskDecorator: ...

    def task(self, function: Any = None, /, **options: Unpack[TaskOptions]) -> Any:
        """Declares a task, as `@app.task` or `@app.task(queue="media", ...)`."""
        if function is None:
            return lambda function: self.task(function, **options)
        task: Task[..., Any, Any] = Task(cast("Stoker", self), function, options)
        names = [task.name, *task.rules.aliases]
        for name in names:
            if name in self.tasks:
                first = self.tasks[name].function
                raise InvalidInput(
                    f"duplicate task name {name!r}: {first.__module__}.{first.__qualname__} already has it; "
                    "give one of them name="
                )
        self._check_per(task, self.queue_rules.get(task.rules.queue))
        self._check_shared(task.rules.limit)
        self.tasks.update(dict.fromkeys(names, task))
        self.task_rules.update(dict.fromkeys(names, task.rules))
        return task

    def queue(
        self, name: str, *, limit: Limit | None = None, max_size: int | None = None, backlog: Duration | None = 300
    ) -> None:
        """`max_size` counts jobs that have yet to start. `backlog` is the wait that raises an alert; None for never."""
        if check_name(name, "a queue's name") in self.queue_rules:
            raise InvalidInput(f"the queue {name!r} is declared twice")
        if limit is not None and not isinstance(limit, Limit):
            raise InvalidInput(f"limit= takes something like Limit(concurrency=1), not {brief(limit)}")
        size = None if max_size is None else check_count(max_size, "max_size")
        rules = QueueRules(name, limit, size, optional_seconds(backlog, "backlog"))
        for task in self.tasks.values():
            if task.rules.queue == name:
                self._check_per(task, rules)
        self._check_shared(limit)
        self.queue_rules[name] = rules

    def role(
        self, name: str, queues: Iterable[str], *, processes: int | None = None, concurrency: int | None = None
    ) -> None:
        """Gives some queues children of their own, so that heavy work elsewhere can't hold them up."""
        if check_name(name, "a role's name") in self.roles:
            raise InvalidInput(f"the role {name!r} is declared twice")
        names = () if isinstance(queues, str) else tuple(check_name(queue, "a queue's name") for queue in queues)
        if not names:
            raise InvalidInput(f"queues= takes a list of names, such as ['pdf', 'ocr'], not {brief(queues)}")
        for other in self.roles.values():
            if shared := set(names) & set(other.queues):
                raise InvalidInput(f"the queue {min(shared)!r} already belongs to the role {other.name!r}")
        self.roles[name] = Role(
            name,
            names,
            None if processes is None else check_count(processes, "processes"),
            None if concurrency is None else check_count(concurrency, "concurrency"),
        )

    def lifespan(self, generator: F) -> F:
        """Takes a generator, sync or async, that opens each child's resources, yields, and closes them."""
        if inspect.isasyncgenfunction(generator):
            self.lifespans.append(asynccontextmanager(generator))
        elif inspect.isgeneratorfunction(generator):
            self.lifespans.append(contextmanager(generator))
        else:
            raise InvalidInput("@app.lifespan takes a generator function: set up, `yield` once, then clean up")
        return generator

    def middleware(self, generator: F) -> F:
        """Takes a generator of the job that wraps each run: the handler, `def` or `async def`, runs at its `yield`."""
        if not inspect.isgeneratorfunction(generator):
            raise InvalidInput("@app.middleware takes a plain (not async) generator: `def wrap(job):` with one `yield`")
        self.middlewares.append(contextmanager(generator))
        return generator

    @staticmethod
    def _check_per(task: Task[..., Any, Any], queue: QueueRules | None) -> None:
        if queue and queue.limit and queue.limit.per and not task.takes(queue.limit.per):
            raise InvalidInput(
                f"the queue {queue.name!r} is limited per={queue.limit.per!r}, which is not a parameter of its task "
                f"{task.name}; it takes ({', '.join(task.signature.names)})"
            )

    def _check_shared(self, limit: Limit | None) -> None:
        if not limit or not limit.name:
            return
        declared = [rules.limit for rules in self.task_rules.values()] + [
            one.limit for one in self.queue_rules.values()
        ]
        for other in declared:
            if (
                other
                and other.name == limit.name
                and (other.concurrency, other.rate) != (limit.concurrency, limit.rate)
            ):
                raise InvalidInput(f"limits named {limit.name!r} must agree: one is {other}, and another {limit}")
