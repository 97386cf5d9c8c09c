"""`stoker serve`."""

import logging
import socket
import threading

import click
from msgspec.structs import replace

from stoker.cli.common import DURATION, PORT, RELAY_APP, SIZE, Source, app_argument, log_options, needs_extra
from stoker.engine.alerts import keep_watch
from stoker.engine.notices import alert_url
from stoker.model.errors import StoreUnavailable
from stoker.worker import logs

log = logging.getLogger("stoker")

host_option = click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
port_option = click.option("--port", type=PORT, default=8780, metavar="PORT", help="0 picks one. [default: 8780]")


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def ensure_key(url: str) -> None:
    """Prints a new key whatever the log level, and keeps it out of the log."""
    with needs_extra("the server", "web"):
        from stoker.web.keys import make_key_if_none_is_set
    if key := make_key_if_none_is_set():
        click.echo(f"No key is set, so this one was made for this run: STOKER_API_KEY={key}")
        local = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")  # browsers refuse those
        click.echo(f"This link opens the dashboard with it: {local}/login#key={key}")


@click.command("serve")
@host_option
@port_option
@click.option(
    "--rate-limit", metavar="RATE", help="Requests for each key, such as 100/s. [default: none; env: STOKER_RATE_LIMIT]"
)
@click.option("--max-body", type=SIZE, default="16M", show_default=True, help="The largest request.")
@click.option("--read-timeout", type=DURATION, default="30s", show_default=True, help="Time for a request to arrive.")
@click.option("--grace", type=DURATION, default="25s", show_default=True, help="Time to answer after SIGTERM.")
@app_argument
@log_options
def command(
    source: Source,
    host: str,
    port: int,
    rate_limit: str | None,
    max_body: int,
    read_timeout: float,
    grace: float,
    log_level: str,
    log_format: logs.LogFormat,
) -> None:
    """Serve the HTTP API, the dashboard and metrics, and raise alerts.

    APP is module:attribute, module or file.py, else STOKER_APP. With neither, this takes webhooks and no other jobs.
    Keys come from STOKER_API_KEY, STOKER_ENQUEUE_KEY and STOKER_READ_KEY; with none set, one is made and printed.
    """
    with needs_extra("the server", "web"):
        from stoker.web import create_app
        from stoker.web.api import server

    logs.configure(log_level, log_format)
    app = replace(source, app=source.app or RELAY_APP).open(create=True)
    alert_url()  # refuses a bad one
    listener = server.listen(host, port)
    url = url_of(listener)
    ensure_key(url)
    gateway = create_app(app, rate_limit=rate_limit, max_body=max_body, read_timeout=read_timeout)
    try:
        app.store.counts()  # so that a store that can never work stops the server here
    except StoreUnavailable as error:
        log.warning("requests will get 503 until the store is back: %s", error)
    stop = threading.Event()
    threading.Thread(target=keep_watch, args=(app.catalog, stop), name="stoker-alerts", daemon=True).start()
    try:
        server.run(gateway, listener, grace, lambda: log.info("the server is ready at %s, on %s", url, app.store.label))
    finally:
        stop.set()
