"""`stoker worker`. This process becomes the supervisor, so it imports no more than it must."""

import logging
from typing import Any

import click

from stoker.cli.common import DURATION, PORT, RELAY_APP, SIZE, Source, app_argument, log_options
from stoker.worker import logs
from stoker.worker.settings import DEFAULT_CONCURRENCY, Settings
from stoker.worker.supervisor import run_worker


def _names(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(name.strip() for text in given for name in text.split(",") if name.strip()))
    if given and not names:  # `--queues "$UNSET"` must not come to mean all of them
        raise click.BadParameter("it is empty")
    return names


@click.command("worker")
@click.option("--queues", "-q", multiple=True, callback=_names, metavar="A,B", help="Only these queues. [default: all]")
@click.option("--role", "roles", multiple=True, callback=_names, metavar="NAME", help="Only this role. [default: all]")
@click.option("--processes", type=int, metavar="N", help="Children for `def` jobs. [default: the CPUs allowed]")
@click.option(
    "--concurrency", type=int, metavar="N", help=f"Loop or thread jobs at once. [default: {DEFAULT_CONCURRENCY}]"
)
@click.option("--lease", type=DURATION, default="10s", show_default=True, help="How soon a dead worker is noticed.")
@click.option("--grace", type=DURATION, default="25s", show_default=True, help="Time to finish jobs after SIGTERM.")
@click.option("--max-memory", type=SIZE, help="Replace a child that grows past this, such as 512M or 2G.")
@click.option("--health-port", type=PORT, metavar="PORT", help="Answer health checks on this port.")
@click.option("--until-empty", is_flag=True, help="Exit once no jobs are left.")
@app_argument
@log_options
def command(source: Source, **options: Any) -> None:
    """Run an app's jobs until SIGTERM or Ctrl-C.

    APP is module:attribute, module or file.py, else STOKER_APP. With neither, this delivers webhooks and nothing else.
    """
    settings = Settings(
        app=source.app or RELAY_APP, url=source.url, dispatch=source.dispatch, namespace=source.namespace, **options
    )
    if not source.app:
        handler = logs.configure(settings.log_level, settings.log_format)
        logging.getLogger("stoker").warning(
            "no APP was named, so this worker only relays webhooks; to run your own tasks, use `stoker worker APP`"
        )
        logging.getLogger().removeHandler(handler)  # the worker adds its own
    run_worker(settings)
