"""Hints between the processes of one machine: each listener reads its own FIFO in a folder beside the file."""

import contextlib
import errno
import io
import os
import select
import stat
from collections.abc import Callable, Sequence
from threading import Event
from typing import Final

import msgspec

from stoker.model.ids import new_token
from stoker.model.stored import Head

_WAKE_SECONDS: Final = 0.5
_PIPE_BYTES: Final = 2**16
_decode = msgspec.json.Decoder(list[Head]).decode


def _open(path: str, mode: int = os.O_RDWR) -> io.FileIO:
    """With both ends open, a writer never gets SIGPIPE and a reader never gets an end of file."""
    return io.FileIO(os.open(path, mode | os.O_NONBLOCK | os.O_NOFOLLOW), "r+")


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


class _Outlet:
    """A writer's end of a FIFO. It closes when the last thread lets go, so ringing needs no lock."""

    def __init__(self, pipe: io.FileIO) -> None:
        self.pipe = pipe

    def __del__(self) -> None:
        self.pipe.close()


class FifoBell:
    def __init__(self, path: str, namespace: str) -> None:
        self._folder = f"{path}-hints"
        self._prefix = f"{namespace}."
        self._outlets: dict[str, _Outlet] = {}

    def ring(self, heads: Sequence[Head] = ()) -> None:
        try:
            names = [name for name in os.listdir(self._folder) if name.startswith(self._prefix)]
        except OSError:
            return
        line = msgspec.json.encode(heads) + b"\n"
        # A longer write could be split, and mixed with another's.
        if len(line) > select.PIPE_BUF:
            line = b"[]\n"
        outlets = {}
        for name in names:
            path = os.path.join(self._folder, name)
            try:
                if outlet := self._outlets.get(name) or self._connect(path):
                    os.write(outlet.pipe.fileno(), line)
                    outlets[name] = outlet
            except OSError as error:
                # Nobody has it open, or nobody reads it. A listener that was only slow makes a new one.
                if error.errno in (errno.ENXIO, errno.EAGAIN):
                    _remove(path)
        self._outlets = outlets

    def listen(self, on_hint: Callable[[list[Head]], None], stop: Event) -> None:
        while not stop.is_set():
            name = self._prefix + new_token()
            path = os.path.join(self._folder, name)
            try:
                pipe = self._create(name, path)
            except OSError:
                stop.wait(_WAKE_SECONDS)
                continue
            with pipe:
                try:
                    on_hint([])
                    self._relay(pipe, path, on_hint, stop)
                finally:
                    _remove(path)

    def close(self) -> None:
        self._outlets = {}

    def _connect(self, path: str) -> _Outlet | None:
        if not stat.S_ISFIFO(os.lstat(path).st_mode):
            return None
        # Opening only the writing end fails if the listener is gone.
        with _open(path, os.O_WRONLY):
            return _Outlet(_open(path))

    def _create(self, name: str, path: str) -> io.FileIO:
        """The FIFO gets its name once it has a reader, or a writer could take it for a stale one."""
        with contextlib.suppress(FileExistsError):
            os.mkdir(self._folder)
        hidden = os.path.join(self._folder, f".{name}")
        os.mkfifo(hidden)
        try:
            pipe = _open(hidden)
            os.rename(hidden, path)
        finally:
            _remove(hidden)
        return pipe

    def _relay(self, pipe: io.FileIO, path: str, on_hint: Callable[[list[Head]], None], stop: Event) -> None:
        poller = select.poll()
        poller.register(pipe, select.POLLIN)
        while not stop.is_set() and os.path.exists(path):
            if poller.poll(_WAKE_SECONDS * 1000):
                for line in dict.fromkeys((pipe.read(_PIPE_BYTES) or b"").splitlines()):
                    try:
                        heads = _decode(line)
                    except ValueError:
                        heads = []
                    on_hint(heads)
