"""One libpq connection, driven without blocking so that every wait has a deadline."""

import select
import time
from collections.abc import Callable, Sequence
from functools import partial
from threading import Event
from typing import Any

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer
from psycopg.conninfo import conninfo_attempts, make_conninfo

from stoker.model.errors import StoreUnavailable
from stoker.store.postgres.errors import connect_error, statement_error

Rows = list[tuple[Any, ...]]

_SLICE = 0.2  # how often a wait looks at `stop`
_READ_ALLOWANCE = 0.002  # added to the deadline for each piece of a long reply


class Wire:
    """Unusable after any error: close it."""

    def __init__(self, label: str, options: dict[str, Any], timeout: float, stop: Event | None = None) -> None:
        self._label = label
        self._stop = stop
        self._prepared: dict[str, bytes] = {}
        self._loader = Transformer()
        self.direct = False  # no pooler lies between, so what the session sets up stays with it
        deadline = time.monotonic() + timeout
        try:
            attempts = conninfo_attempts(options)
        except (psycopg.Error, UnicodeError) as error:
            raise connect_error(self._label, str(error)) from None
        for tried, attempt in enumerate(attempts):
            left = len(attempts) - tried
            try:
                self._connect(make_conninfo("", **attempt), (deadline - time.monotonic()) / left)
                return
            except StoreUnavailable:
                if left == 1:
                    raise

    def _connect(self, conninfo: str, patience: float) -> None:
        self._pg = pg = pq.PGconn.connect_start(conninfo.encode())
        status: int = pq.PollingStatus.WRITING
        try:
            while status != pq.PollingStatus.OK:
                if pg.status == pq.ConnStatus.BAD:
                    raise connect_error(self._label, pg.error_message.decode(errors="replace"))
                self._watch(select.POLLIN if status == pq.PollingStatus.READING else select.POLLOUT)
                self._wait(time.monotonic() + patience, writes=False)
                status = pg.connect_poll()
        except BaseException:
            pg.finish()
            raise
        pg.nonblocking = 1
        self._watch(select.POLLIN)
        self.pid = pg.backend_pid

    def _watch(self, events: int) -> None:
        self._poller = select.poll()
        self._poller.register(self._pg.socket, events)

    def _wait(self, deadline: float, writes: bool) -> None:
        while not self._poller.poll(1000 * max(0, min(_SLICE, deadline - time.monotonic()))):
            if time.monotonic() >= deadline or (self._stop and self._stop.is_set()):
                raise StoreUnavailable(f"{self._label} did not answer in time", in_doubt=writes)

    def stale(self) -> bool:
        """An idle connection has something to read only when the server has hung up."""
        return bool(self._poller.poll(0))

    def execute(self, sql: str, timeout: float) -> Rows:
        """Runs statements that have no parameters and are safe to repeat. Returns the last one's rows."""
        return self._exchange(partial(self._pg.send_query, sql.encode()), time.monotonic() + timeout, writes=False)

    def query(self, sql: str, values: Sequence[bytes], deadline: float, writes: bool) -> Rows:
        return self._exchange(partial(self._send, sql, values), deadline, writes)

    def _send(self, sql: str, values: Sequence[bytes]) -> None:
        pg = self._pg
        formats = [1] * len(values)
        if name := self._prepared.get(sql):
            pg.send_query_prepared(name, values, formats, 1)
        elif self.direct:
            name = self._prepared[sql] = b"stoker%d" % len(self._prepared)
            pg.enter_pipeline_mode()  # so that preparing costs no round trip of its own
            pg.send_prepare(name, sql.encode())
            pg.send_query_prepared(name, values, formats, 1)
            pg.pipeline_sync()
        else:
            pg.send_query_params(sql.encode(), values, None, formats, 1)

    def _exchange(self, send: Callable[[], None], deadline: float, writes: bool) -> Rows:
        pg = self._pg
        last = None
        try:
            send()
            if pg.flush():
                self._watch(select.POLLIN | select.POLLOUT)
                while pg.flush():
                    self._wait(deadline, writes)
                    pg.consume_input()
                self._watch(select.POLLIN)
            # The commit follows the last row, so only the end of the reply proves it.
            while True:
                while pg.is_busy():
                    self._wait(deadline, writes)
                    pg.consume_input()
                    deadline += _READ_ALLOWANCE
                result = pg.get_result()
                if result is None:
                    if not pg.pipeline_status:
                        break
                elif result.status == pq.ExecStatus.PIPELINE_SYNC:
                    pg.exit_pipeline_mode()
                elif result.status == pq.ExecStatus.FATAL_ERROR:
                    sqlstate = result.error_field(pq.DiagnosticField.SQLSTATE) or b""
                    message = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message
                    raise statement_error(self._label, sqlstate.decode(), message.decode(errors="replace"), writes)
                else:
                    last = result
        except psycopg.Error as error:
            raise statement_error(self._label, "", str(error), writes) from None
        if last is None or not last.ntuples:
            return []
        self._loader.set_pgresult(last)
        rows = self._loader.load_rows(0, last.ntuples, tuple)
        last.clear()
        return rows

    def notifications(self, seconds: float) -> list[bytes]:
        """The payloads that have arrived, or that arrive first within this time."""
        try:
            payloads = [notice.extra for notice in iter(self._pg.notifies, None)]
            if not payloads and self._poller.poll(1000 * seconds):
                self._pg.consume_input()
                payloads = [notice.extra for notice in iter(self._pg.notifies, None)]
        except psycopg.Error as error:
            raise statement_error(self._label, "", str(error), writes=False) from None
        return payloads

    def close(self) -> None:
        self._pg.finish()
