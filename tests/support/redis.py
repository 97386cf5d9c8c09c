"""A throwaway Redis or Valkey server."""

import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import redis

from tests.support.programs import find_program, free_port

# The shell outlives a killed test process just long enough to see its pipe close, then clears up.
_GUARD = 'exec 3<&0; "$@" & server=$!; (read _ <&3 || rm -rf "$PWD"; kill -9 $server) & wait $server'


class RedisServer:
    """Extra arguments go to the server, after the defaults. `config` is the text of its configuration file."""

    def __init__(self, *extra_args, program="redis-server", config=""):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.directory = Path(tempfile.mkdtemp(prefix="stoker-redis-"))
        (self.directory / "redis.conf").write_text(config)
        self._command = [str(find_program(program)), "redis.conf", "--port", str(self.port), "--bind", "127.0.0.1"]
        self._command += ["--appendonly", "yes", "--save", "", *map(str, extra_args)]
        self._process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory, ignore_errors=True)

    def start(self):
        """Start on the same port and data as before, and wait until the data is loaded."""
        if self._process:
            return
        log = self.directory / "log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                ["sh", "-c", _GUARD, "sh", *self._command],
                cwd=self.directory,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        deadline = time.monotonic() + 60
        while not self._answers():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"Redis did not start:\n{log.read_text()}")
            time.sleep(0.01)

    def stop(self):
        """Kill the server. Whatever it acknowledged is in its append-only file already."""
        if self._process:
            self._process.communicate(b"\n")
            self._process = None

    def client(self, **options):
        return redis.Redis.from_url(self.url, **options)

    def _answers(self):
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=5) as probe:
                probe.sendall(b"PING\r\n")
                return probe.recv(100).startswith((b"+PONG", b"-NOAUTH"))
        except OSError:
            return False
