"""The `stoker` command. Each subcommand is the `command` of its own module, imported only when it runs."""

import importlib
import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from stoker.model.errors import AppFailed, StokerError
from stoker.model.urls import redact_within
from stoker.model.values import printable

COMMANDS = {
    "demo": "Run a document pipeline, kill its workers, and lose nothing.",
    "worker": "Run an app's jobs.",
    "serve": "Serve the HTTP API, the dashboard and metrics.",
    "dev": "Run a worker and the server, and reload on change.",
    "enqueue": "Add one job, or a file of them.",
    "jobs": "List, show, retry, cancel and delete jobs.",
    "queues": "List, pause and resume queues.",
    "workers": "List the workers, with their leases, CPU and memory.",
    "flows": "List, show, cancel and retry flows.",
    "schedules": "List, add, pause, run and remove schedules.",
    "doctor": "Check the store's settings and the open alerts.",
    "migrate": "Create or upgrade the store's schema.",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            from difflib import get_close_matches

            if close := get_close_matches(cmd_name, COMMANDS, 1):
                ctx.fail(f"No such command {cmd_name!r}. Did you mean {close[0]!r}?")
            return None
        command: click.Command = importlib.import_module(f"stoker.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _plain_errors():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _plain_errors():
            return super().invoke(ctx)


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        message = error.format_message().rstrip(".")
        hint = f" See '{error.ctx.command_path} --help'." if error.ctx else ""
        _leave(f"{message}{'' if message.endswith('?') else '.'}{hint}", 2)
    except StokerError as error:
        if trace := error.traceback if isinstance(error, AppFailed) else "":
            click.echo(printable(trace).rstrip(), err=True)
        _leave("the app could not be loaded; see the traceback above" if trace else str(error), 1)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush would complain
        sys.exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt:
        _leave("interrupted", 128 + signal.SIGINT)


def _leave(message: str, status: int) -> None:
    message = redact_within(printable(message, 4000))
    click.echo(f"error: {' '.join(message.splitlines())}", err=True)
    sys.exit(status)


@click.group("stoker", cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="stoker", message="stoker %(version)s")
def main() -> None:
    """Stoker runs background jobs, and keeps them through crashes and deploys.

    Commands find the store through --url or STOKER_URL, or through an app (--app or STOKER_APP).
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name in any script must print in any locale
