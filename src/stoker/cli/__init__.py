"""The `stoker` command."""

from typing import Any

import click

from stoker.worker.settings import Settings
from stoker.worker.supervisor import run_worker


@click.group()
def main() -> None:
    """Stoker runs background jobs."""


@main.command()
@click.argument("app")
@click.option("--url")
@click.option("--queues", default="")
@click.option("--role", "roles", multiple=True)
@click.option("--processes", type=int)
@click.option("--concurrency", type=int)
@click.option("--lease", default=10.0)
@click.option("--grace", default=25.0)
@click.option("--until-empty", is_flag=True)
@click.option("--log-level", default="info")
@click.option("--log-format", default="text")
def worker(queues: str, **options: Any) -> None:
    """Run jobs."""
    run_worker(Settings(queues=tuple(filter(None, queues.split(","))), **options))
