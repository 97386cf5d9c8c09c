"""Options that commands share, and how they open an app. Workers import this, so it stays light."""

import functools
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click
from msgspec import Struct

from stoker.client.app import Stoker
from stoker.client.loading import load_app
from stoker.client.location import setting
from stoker.client.redirect import redirect
from stoker.model.errors import InvalidInput, MissingExtra, NotFound
from stoker.model.failures import app_failure
from stoker.model.values import brief, parse_duration

F = TypeVar("F", bound=Callable[..., Any])

RELAY_APP = "stoker.client.relay:app"


class Parsed(click.ParamType):  # type: ignore[type-arg]
    """A flag's value, read by a function that raises `InvalidInput`."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except InvalidInput as error:
            self.fail(str(error), param, ctx)


def parse_size(text: str) -> int:
    """Bytes from "512M" or "1.5 GiB". Units count in 1024s, as Docker's do."""
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,15})?) *(?:([kmgt])i?)?b?", text.strip().lower())
    size = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else 0
    if size < 1 << 20:
        raise InvalidInput(f"{brief(text)} is not a size of 1 MiB or more; write it like 512M or 2G")
    return size


DURATION = Parsed("duration", lambda text: parse_duration(text, "the value"))
SIZE = Parsed("size", parse_size)
PORT = click.IntRange(0, 65535)


class Source(Struct, frozen=True):
    """Which app and store a command line names."""

    app: str | None = None
    url: str | None = None
    dispatch: str | None = None
    namespace: str | None = None

    def open(self, *, create: bool = False) -> Stoker:
        """The named app with its code, or else a bare one. Only `create` lets it make a new SQLite file."""
        if self.app:
            app = _load(self.app)
            redirect(app, self.url, self.dispatch, self.namespace)
        else:
            if not (create or self.url or setting("STOKER_URL")):
                _must_exist(os.path.abspath("stoker.db"))
            app = Stoker(self.url, dispatch=self.dispatch, namespace=self.namespace)
        if not create and app.location.url.lower().startswith("sqlite:"):
            from stoker.store.sqlite.location import path_of

            _must_exist(path_of(app.location.url))
        if context := click.get_current_context(silent=True):
            context.call_on_close(app.close)
        return app


def _must_exist(path: str) -> None:
    if not os.path.exists(path):
        raise NotFound(
            f"there is no store at {path}; name one with --url, STOKER_URL or --app, or run `stoker migrate`"
        )


def _load(target: str) -> Stoker:
    try:
        return load_app(target)
    except Exception as error:
        raise app_failure(error) from None


def _filled(text: str) -> str:
    """`--url "$UNSET"` must not fall back to some other store."""
    if not text.strip():
        raise InvalidInput("it is empty")
    return text


def _with_source(function: Callable[..., Any], app: Callable[[Any], Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def run(app: str | None, url: str | None, dispatch: str | None, namespace: str | None, **others: Any) -> Any:
        return function(source=Source(app or setting("STOKER_APP"), url, dispatch, namespace), **others)

    url, name = Parsed("url", _filled), Parsed("name", _filled)
    for option in (
        click.option("--namespace", type=name, help="Which of the apps that share the store. [env: STOKER_NAMESPACE]"),
        click.option("--dispatch", type=url, help="Redis, beside a PostgreSQL store. [env: STOKER_DISPATCH_URL]"),
        click.option("--url", type=url, help="The store; overrules the app's own. [env: STOKER_URL]"),
        app,
    ):
        option(run)
    return run


def app_argument(function: Callable[..., Any]) -> Callable[..., Any]:
    """Adds [APP], --url, --dispatch and --namespace, and passes them as one `source: Source`."""
    return _with_source(function, click.argument("app", required=False))


def store_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same with --app in place of APP, for commands that need no task code."""
    about = "Use this app's store: module:attribute, module or file.py. [env: STOKER_APP]"
    return _with_source(function, click.option("--app", "-A", type=Parsed("app", _filled), help=about))


def log_options(function: F) -> F:
    """Passes `log_level` and `log_format`, ready for `stoker.worker.logs.configure`."""
    for flag, choices, default in (
        ("format", ["text", "json"], "text"),
        ("level", ["debug", "info", "warning", "error", "critical"], "info"),
    ):
        click.option(
            f"--log-{flag}",
            type=click.Choice(choices, case_sensitive=False),
            default=default,
            envvar=f"STOKER_LOG_{flag.upper()}",
            show_default=True,
            show_envvar=True,
        )(function)
    return function


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def limit_option(default: int, about: str = "The most to list") -> Callable[[F], F]:
    """Passes `limit`, which is None for all."""
    return click.option(
        "--limit",
        "-n",
        type=click.IntRange(0, 10**9),
        metavar="N",
        default=default,
        callback=lambda _context, _option, value: value or None,
        help=f"{about}; 0 for all. [default: {default}]",
    )


class Listing(click.Group):
    """A group whose `list` command runs when no other is named."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names):
            # `stoker jobs --url URL show ID` means `stoker jobs show ID --url URL`.
            at = 0
            while at < len(args) and args[at].startswith("-"):
                at += 1 if "=" in args[at] or args[at] == "--json" else 2
            args = [*args[at:], *args[:at]] if at < len(args) and args[at] in self.commands else ["list", *args]
        return super().parse_args(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@contextmanager
def needs_extra(feature: str, extra: str) -> Iterator[None]:
    """Wraps the imports that an extra provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("stoker"):
            raise
        raise MissingExtra(feature, extra) from error
