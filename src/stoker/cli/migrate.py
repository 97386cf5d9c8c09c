"""`stoker migrate`."""

import click

from stoker.cli import output
from stoker.cli.common import Source, store_options


@click.command("migrate")
@click.option("--sql", is_flag=True, help="Print the SQL for an empty store, and connect to nothing.")
@store_options
def command(source: Source, sql: bool) -> None:
    """Create or upgrade the store's schema. First use creates it too."""
    store = source.open(create=True).store
    if sql:
        output.say(store.schema().rstrip())
    else:
        version = store.migrate()
        output.say(f"{store.label} is ready, at schema version {version}.")
