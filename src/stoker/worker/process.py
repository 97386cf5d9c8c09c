"""The supervisor's handle on one child process. Nothing here ever waits for the child."""

import contextlib
import fcntl
import os
import signal
import struct
import subprocess
import sys
import tempfile
import termios
import time
from collections import deque
from pathlib import Path

import psutil

from stoker.worker.frames import (
    DUMP_SIGNAL,
    NUMBER_SIZE,
    REPLIES,
    STOP_SIGNAL,
    Boot,
    Jobs,
    Order,
    Ping,
    Reply,
    Unpacker,
    pack,
)
from stoker.worker.runs import Run

FRAME_BYTES = 1 << 16
MAX_TICKETS = 2000  # the smallest pipes hold 16 KiB

# Outlives a killed supervisor by an instant, and needs nothing of the child, whose GIL may be held.
_WATCHER = 'trap "" TERM INT HUP; read line; kill -KILL 0'


class Pipes:
    """Two pipes that all children share, and whose ends only the supervisor can bring about."""

    def __init__(self) -> None:
        self.lifeline, self._lifeline_end = os.pipe()
        self.draining, self._draining_end = os.pipe()

    def announce_draining(self) -> None:
        os.close(self._draining_end)


class Child:
    def __init__(self, boot: Boot, pipes: Pipes) -> None:
        orders, self.orders = _roomy_pipe()
        self.replies, replies = _roomy_pipe()
        self._tickets_back, self._tickets = os.pipe()
        stops, self._stops = os.pipe()
        self._stacks = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        for fd in self.orders, self.replies, self._tickets_back, self._tickets, stops, self._stops:
            os.set_blocking(fd, False)
        theirs = orders, replies, self._tickets_back, stops, pipes.draining, self._stacks.fileno()
        # -P, so that a file in the current folder can't shadow a module that Stoker needs.
        command = [sys.executable, "-P", "-u", "-m", "stoker.worker.child", *map(str, theirs)]
        try:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=theirs, process_group=0)
            self.pid = self.process.pid
            self._watcher = subprocess.Popen(["/bin/sh", "-c", _WATCHER], stdin=pipes.lifeline, process_group=self.pid)
        except OSError:
            self._close()  # a child that did start leaves at the end of its pipe
            raise
        finally:
            for fd in orders, replies, stops:
                os.close(fd)
        self.usage = psutil.Process(self.pid)
        self.unsent: deque[memoryview] = deque()
        self._unpacker = Unpacker(REPLIES)
        self._next = 1
        self.runs: dict[int, Run] = {}  # by number, in order
        self.ready = False
        self.bystander = 0
        self.retiring = False  # it gets no more jobs, and leaves when it has none
        self.stalled = False  # it wasn't starting its jobs, and gets none until it answers a ping
        self.at_end = False
        self.killed_for: str | None = None  # "" where a stop ran out of time, else what counts as its crash
        self.boot_error = ""
        # Monotonic times; 0 for "not now".
        self.born = self.heard = self.moved = self.idle_since = time.monotonic()
        self.pinged = self.ponged = self.leave_by = self.over_memory = self.stack_asked = 0.0
        self.begun = 0  # jobs up to this number have started or been taken back
        self.stalls = 0  # in a row, with no job ending in between
        self.given: list[tuple[int, float]] = []  # the last number and time of each lot that isn't all begun
        self.blocker: str | None = None  # the task that blocked its loop; "" if that can't be told
        self.send(boot)

    def send(self, order: Order) -> None:
        self.unsent.append(memoryview(pack(order)))
        self.flush()

    def flush(self) -> None:
        try:
            while self.unsent:
                if rest := self.unsent[0][os.write(self.orders, self.unsent[0]) :]:
                    self.unsent[0] = rest
                    return
                self.unsent.popleft()
        except BlockingIOError:
            pass
        except OSError:  # it has died, which the end of its replies will show
            self.unsent.clear()

    def receive(self) -> list[Reply]:
        try:
            data = os.read(self.replies, 1 << 20)
        except BlockingIOError:
            return []
        self.at_end, self.heard = not data, time.monotonic()
        return self._unpacker.feed(data)

    def give(self, runs: list[Run], clock: float) -> None:
        first, now = self._next, time.monotonic()
        if not self.unstarted():
            self.moved = now
        self._next += len(runs)
        for number, run in enumerate(runs, first):
            run.child, run.number = self, number
            self.runs[number] = run
        self.given.append((self._next - 1, now))
        os.write(self._tickets, struct.pack(f">{len(runs)}Q", *range(first, self._next)))
        jobs = [run.job for run in runs]
        # Large jobs go in several frames, so that the first can start while the rest are on their way.
        step = max(1, FRAME_BYTES * len(jobs) // (1 + sum([len(job.payload) for job in jobs])))
        for start in range(0, len(jobs), step):
            self.unsent.append(memoryview(pack(Jobs(first + start, clock, jobs[start : start + step]))))
        self.flush()

    def unstarted(self) -> int:
        count: int = struct.unpack("i", fcntl.ioctl(self._tickets_back, termios.FIONREAD, bytes(4)))[0]
        return count // NUMBER_SIZE

    def note_starts(self, now: float) -> None:
        begun = self._next - 1 - self.unstarted()
        if begun > self.begun:
            self.begun, self.moved = begun, now
            self.given = [lot for lot in self.given if lot[0] > begun]
            for number, run in self.runs.items():
                if number > begun:
                    break
                run.started = run.started or now

    def take_back(self) -> list[Run]:
        """Every job that the child hasn't started, and now never will."""
        try:
            data = os.read(self._tickets_back, 1 << 16)
        except BlockingIOError:
            data = b""
        runs = [self.runs.pop(number) for number in struct.unpack(f">{len(data) // NUMBER_SIZE}Q", data)]
        for run in runs:
            run.child = None
        self.note_starts(time.monotonic())
        return runs

    def ping(self, now: float) -> None:
        if not self.pinged:
            self.pinged = now
            self.send(Ping())

    def interrupt(self, run: Run) -> None:
        with contextlib.suppress(OSError):  # a full pipe leaves it to the kill
            os.write(self._stops, run.number.to_bytes(NUMBER_SIZE))
        self.process.send_signal(STOP_SIGNAL)

    def ask_for_stack(self) -> None:
        """`stack` has the answer a moment later, even while native code holds the GIL."""
        self._stacks.truncate(0)
        self.stack_asked = time.monotonic()
        if self.ready and self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._thread_to_signal(), DUMP_SIGNAL)
            self.send(Ping())  # wakes an idle loop, which adds where its jobs are waiting

    def _thread_to_signal(self) -> int:
        """Linux lets a signal name its thread. A sleeping job is spared it, as it would cut a native wait short.

        A running one takes it itself, since another thread can't safely read a stack that is changing.
        """
        threads = list(Path(f"/proc/{self.pid}/task").glob("*"))
        for thread in threads:
            with contextlib.suppress(OSError):
                if (thread / "stat").read_bytes().rpartition(b") ")[2].startswith(b"R"):
                    return int(thread.name)
        return self.bystander if any(thread.name == str(self.bystander) for thread in threads) else self.pid

    def stack(self) -> str:
        return os.pread(self._stacks.fileno(), 1 << 16, 0).decode(errors="replace")

    def dismiss(self, patience: float) -> None:
        """The end of its orders tells it to close its resources and leave."""
        if not self.leave_by:
            self.retiring, self.leave_by = True, time.monotonic() + patience
            self.unsent.clear()
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.orders, inheritable=False)

    def kill(self) -> None:
        self.retiring, strays = True, []
        if self.process.returncode is None:
            with contextlib.suppress(psutil.Error):
                strays = self.usage.children(recursive=True)  # some may lead groups of their own
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        for stray in strays:
            with contextlib.suppress(psutil.Error):
                stray.kill()

    def bury(self) -> None:
        """Call once the process has ended. Until now the watcher has kept the group's id from being reused."""
        self.kill()
        self._watcher.wait()
        self._close()

    def _close(self) -> None:
        for fd in self.orders, self.replies, self._tickets_back, self._tickets, self._stops:
            os.close(fd)
        self._stacks.close()

    def how_it_ended(self) -> str:
        code = self.process.returncode
        if code >= 0:
            return f"its process exited with status {code}"
        name = next((one.name for one in signal.Signals if one == -code), f"signal {-code}")
        return f"its process was killed by {name}" + (", perhaps for lack of memory" if code == -signal.SIGKILL else "")


def _roomy_pipe() -> tuple[int, int]:
    ends = os.pipe()
    if hasattr(fcntl, "F_SETPIPE_SZ"):
        with contextlib.suppress(OSError):
            fcntl.fcntl(ends[0], fcntl.F_SETPIPE_SZ, 1 << 19)
    return ends
