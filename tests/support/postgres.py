"""Throwaway PostgreSQL and PgBouncer servers on free loopback ports."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg

from tests.support.programs import find_program, free_port


def _account():
    """Neither server will run as root."""
    if os.geteuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class _Server:
    STOP: signal.Signals  # ends it without waiting for clients
    ABORT: signal.Signals

    def __init__(self):
        self.port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self.process = None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="stoker-postgres-"))
        if account := _account():
            os.chown(self.folder, account["user"], account["group"])
        try:
            self._prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.stop(crash=True)
        shutil.rmtree(self.folder)

    def start(self):
        """Returns once it answers queries. Does nothing if it is running."""
        if self.process:
            return
        log = self.folder / "log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                self._command(), cwd=self.folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **_account()
            )
        # The pipe closes however the test process ends.
        script = f'read _; kill -{self.ABORT.value} {self.process.pid}; sleep 2; rm -rf -- "$0"'
        self._watchdog = subprocess.Popen(
            ["sh", "-c", script, self.folder], stdin=subprocess.PIPE, start_new_session=True
        )
        deadline = time.monotonic() + 90
        while True:
            try:
                self.sql("SELECT 1")
                return
            except psycopg.OperationalError:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{type(self).__name__} did not start:\n{log.read_text()}") from None
                time.sleep(0.02)

    def stop(self, crash=False):
        """Keeps the port and the data for `start`. With `crash`, it gets no time to tidy up."""
        if not self.process:
            return
        self._watchdog.kill()
        self._watchdog.communicate()
        self.process.send_signal(self.ABORT if crash else self.STOP)
        self.process.wait()
        self.process = None

    def sql(self, query, params=None):
        """Runs one statement as the superuser, and returns its rows."""
        with psycopg.connect(self.url, autocommit=True, connect_timeout=30) as connection:
            cursor = connection.execute(query, params)
            return cursor.fetchall() if cursor.description else []


class PostgresServer(_Server):
    """Keywords are server settings. The role `postgres` needs no password, and any other role does."""

    STOP = signal.SIGINT
    ABORT = signal.SIGQUIT

    def __init__(self, **settings):
        super().__init__()
        self.settings = {"max_connections": 300, **settings}

    def _prepare(self):
        initdb = Path(find_program("postgres")).resolve().with_name("initdb")
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        subprocess.run([initdb, *options, "data"], cwd=self.folder, stdout=subprocess.DEVNULL, check=True, **_account())
        (self.folder / "data/pg_hba.conf").write_text(
            "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        )

    def _command(self):
        settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": "", **self.settings}
        return [find_program("postgres"), "-D", "data", *(f"--{name}={value}" for name, value in settings.items())]


class PgBouncer(_Server):
    """Pools in transaction mode, in front of a `PostgresServer`."""

    STOP = ABORT = signal.SIGKILL  # it sets no handler for SIGQUIT, which a background shell job ignores

    def __init__(self, server, pool_size=2):
        super().__init__()
        self.server = server
        self.pool_size = pool_size

    def _prepare(self):
        (self.folder / "users.txt").write_text('"postgres" ""\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users.txt\npool_mode = transaction\n"
            f"default_pool_size = {self.pool_size}\nmax_client_conn = 500\nserver_login_retry = 1\n"
        )

    def _command(self):
        return [find_program("pgbouncer"), "pgbouncer.ini"]
