"""A child's side of its pipes."""

import logging
import os
import select
import threading

from stoker.client.context import JobContext, job_here
from stoker.model.errors import Stopped
from stoker.model.values import printable
from stoker.worker.child.attempt import Attempt
from stoker.worker.frames import NUMBER_SIZE, ORDERS, Descriptors, Logged, Order, Reply, Reported, Unpacker, pack

MAX_LINE = 16_000


class Link:
    def __init__(self, fds: Descriptors) -> None:
        self.fds = fds
        self._unpacker = Unpacker(ORDERS)
        self._lock = threading.RLock()
        self._ticket = 0
        self._forked = False
        for fd in fds.orders, fds.replies, fds.tickets, fds.stops, fds.draining, fds.stacks:
            os.set_inheritable(fd, False)
        os.register_at_fork(after_in_child=lambda: setattr(self, "_forked", True))

    def receive(self) -> list[Order] | None:
        """None once the supervisor wants this child to leave."""
        data = os.read(self.fds.orders, 1 << 20)
        return self._unpacker.feed(data) if data else None

    def send(self, frame: Reply) -> None:
        """Writes at once, so that a later crash or a held GIL can't lose it."""
        if self._forked:  # a handler's own fork would garble the pipe
            return
        data = pack(frame)
        with self._lock:
            written = os.write(self.fds.replies, data)
            while written < len(data):
                written += os.write(self.fds.replies, memoryview(data)[written:])

    def send_from(self, job: JobContext, frame: Reply) -> None:
        """For frames sent under user code, where a stop must not cut the write in two."""
        if not (isinstance(job, Attempt) and job.interruptible and job.thread == threading.get_ident()):
            return self.send(frame)
        was_stopped, job.interruptible = job.stopped, False
        try:
            self.send(frame)
        finally:
            job.interruptible = True
        if job.stopped and not was_stopped:
            raise Stopped
        return None

    def may_start(self, number: int) -> bool:
        """False if the supervisor took the job back. A later job's ticket is kept until that job's turn."""
        if self._ticket < number:
            try:
                self._ticket = int.from_bytes(os.read(self.fds.tickets, NUMBER_SIZE))
            except BlockingIOError:
                return False
        return self._ticket == number

    def stops(self) -> list[int]:
        try:
            data = os.read(self.fds.stops, 1 << 16)
        except BlockingIOError:
            return []
        return [int.from_bytes(data[at : at + NUMBER_SIZE]) for at in range(0, len(data), NUMBER_SIZE)]

    def is_draining(self) -> bool:
        poll = select.poll()
        poll.register(self.fds.draining, select.POLLIN)
        return bool(poll.poll(0))

    def report(self, job: JobContext) -> None:
        self.send_from(job, Reported(job.number, job.latest, job.tallies))


class JobLog(logging.Handler):
    """Sends the records made in a handler to the supervisor, which keeps them with the job."""

    def __init__(self, link: Link) -> None:
        super().__init__()
        self._link, self._format = link, logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s")

    def emit(self, record: logging.LogRecord) -> None:
        if job := job_here():
            try:
                self._link.send_from(job, Logged(job.number, printable(self._format.format(record), MAX_LINE) + "\n"))
            except Exception:
                self.handleError(record)
