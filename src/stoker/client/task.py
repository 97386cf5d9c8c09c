"""A function that can be enqueued."""

import functools
import inspect
import sys
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypedDict, TypeVar, cast

from stoker.client.context import job_here, plain_call
from stoker.client.handle import Handle
from stoker.model.errors import InvalidInput
from stoker.model.options import Limit, Retry, RunIn, TaskRules
from stoker.model.signature import Signature
from stoker.model.specs import JobSpec
from stoker.model.values import Duration, brief, check_name, check_priority, optional_seconds

if TYPE_CHECKING:
    from stoker.client.app import Stoker

P = ParamSpec("P")
R = TypeVar("R")
Called = TypeVar("Called")


class TaskOptions(TypedDict, total=False):
    name: str
    aliases: list[str] | tuple[str, ...]
    queue: str
    priority: int
    retry: Retry
    timeout: Duration | None
    run_in: RunIn
    unique: bool
    debounce: Duration | None
    expect: Callable[[Any], object] | None
    on_dead: "Task[..., Any, Any] | None"
    keep: Duration | None
    limit: Limit | None
    silence: Duration | None
    allow_empty: bool


class Task(Generic[P, R, Called]):
    """`R` is the job's result. `Called` is what a plain call returns: the same, or a coroutine of it."""

    def __init__(self, app: "Stoker", function: Callable[P, Called], options: TaskOptions) -> None:
        if not inspect.isfunction(inspect.unwrap(function)) and not inspect.ismethod(function):
            raise InvalidInput(f"@app.task takes a function, and its options by keyword; got {brief(function)}")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidInput(f"{function.__name__} is a generator, whose body a call doesn't run; return a list")
        if unknown := options.keys() - TaskOptions.__annotations__.keys():
            raise InvalidInput(
                f"@app.task has no option {min(unknown)!r}; it takes {', '.join(TaskOptions.__annotations__)}"
            )
        functools.update_wrapper(self, function)
        self.app, self.function = app, function
        self.name = check_name(options.get("name", _default_name(function)), "a task's name")
        self.is_async = inspect.iscoroutinefunction(function)
        self.signature = Signature(function, self.name)
        self.retry = _option(options, "retry", Retry, "Retry(delays=[30, 120])") or Retry()
        self.expect = _option(options, "expect", Callable, "lambda rows: rows > 0")
        self.rules = self._rules(options)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Called:
        if job_here() is None:
            return self.function(*args, **kwargs)
        if self.is_async:
            return cast(Called, self._await_plainly(args, kwargs))
        with plain_call():
            return self.function(*args, **kwargs)

    async def _await_plainly(self, args: Any, kwargs: Any) -> Any:
        with plain_call():
            return await cast(Any, self.function)(*args, **kwargs)

    def job(self, /, *args: P.args, **kwargs: P.kwargs) -> JobSpec[R]:
        payload = self.signature.encode(self.signature.bind(args, kwargs), self.app.max_payload)
        return JobSpec(self.name, payload, self.rules, self.signature)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        return self.app.enqueue(self.job(*args, **kwargs))

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        return await self.app.aenqueue(self.job(*args, **kwargs))

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    def _rules(self, options: TaskOptions) -> TaskRules:
        kinds = ("loop", "process") if self.is_async else ("process", "thread")
        run_in = options.get("run_in", kinds[0])
        if run_in not in kinds:
            form = "an async def" if self.is_async else "a def"
            raise InvalidInput(f"{self.name} is {form}, so run_in is {kinds[0]!r} or {kinds[1]!r}, not {brief(run_in)}")
        limit = _option(options, "limit", Limit, "Limit(concurrency=1)")
        if limit and limit.per and not self.takes(limit.per):
            names = ", ".join(self.signature.names)
            raise InvalidInput(f"per={limit.per!r} is not a parameter of {self.name}; it takes ({names})")
        on_dead = _option(options, "on_dead", Task, "a task that takes the dead job's id")
        if on_dead and (not on_dead.signature.names or on_dead.signature.required - {on_dead.signature.names[0]}):
            raise InvalidInput(f"on_dead={on_dead.name} must take one argument: the dead job's id")
        aliases = _option(options, "aliases", list | tuple, "['old.name']") or ()
        debounce = optional_seconds(options.get("debounce"), "debounce") or 0.0
        code = inspect.unwrap(self.function).__code__
        return TaskRules(
            name=self.name,
            queue=check_name(options.get("queue", "default"), "a queue's name"),
            priority=check_priority(options.get("priority", 0)),
            run_in=run_in,  # type: ignore[arg-type]
            aliases=tuple(check_name(alias, "an alias") for alias in aliases),
            delays=self.retry.delays,
            timeout=optional_seconds(options.get("timeout", timedelta(hours=1)), "timeout", positive=True),
            keep=optional_seconds(options.get("keep", self.app.keep), "keep"),
            unique=bool(options.get("unique") or debounce),
            debounce=debounce,
            limit=limit,
            defaults=self.signature.defaults(),
            on_dead=(on_dead.name, on_dead.signature.names[0]) if on_dead else None,
            silence=optional_seconds(options.get("silence"), "silence", positive=True),
            allow_empty=bool(options.get("allow_empty")),
            code=(code.co_filename, code.co_name),
        )

    def takes(self, parameter: str) -> bool:
        return parameter in self.signature.names or self.signature.extra_hint is not None


def _option(options: TaskOptions, name: str, kind: Any, example: str) -> Any:
    value = options.get(name)
    if value is not None and not isinstance(value, kind):
        raise InvalidInput(f"{name}= takes something like {example}, not {brief(value)}")
    return value


def _default_name(function: Callable[..., Any]) -> str:
    """A file that runs as a script gives its tasks the names that they have when a worker imports it."""
    module = function.__module__
    if module in ("__main__", "__mp_main__"):
        main = sys.modules[module]
        if spec := getattr(main, "__spec__", None):
            module = spec.name
        elif file := getattr(main, "__file__", None):
            module = module_of(Path(file))[1]
    return f"{module}.{function.__name__}"


def module_of(file: Path) -> tuple[Path, str]:
    """The folder to import a file from, and its dotted name there."""
    folder, parts = file.absolute().parent, [] if file.stem == "__init__" else [file.stem]
    while (folder / "__init__.py").exists():
        folder, parts = folder.parent, [folder.name, *parts]
    return folder, ".".join(parts)
