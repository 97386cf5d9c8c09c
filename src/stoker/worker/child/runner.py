"""Runs the jobs that a child is given: one at a time, on a shared loop, or in threads."""

import asyncio
import contextvars
import ctypes
import signal
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from stoker.client.app import Stoker
from stoker.client.context import JobContext, sole
from stoker.model.details import Ending
from stoker.model.errors import Stopped
from stoker.worker.child import leftovers, stacks
from stoker.worker.child.attempt import Attempt
from stoker.worker.child.link import Link
from stoker.worker.frames import STOP_SIGNAL, Begin, Done, Jobs, Order, Ping, Pong


class Runner:
    def __init__(self, app: Stoker, link: Link, loop: asyncio.AbstractEventLoop) -> None:
        self.app, self._link, self._loop = app, link, loop
        self.terminated = False  # SIGTERM has reached this child, and so perhaps its subprocesses
        self._begin = Begin("process", 1)
        self._queued: deque[Attempt] = deque()
        self._running: dict[int, Attempt] = {}
        self._tasks: dict[int, asyncio.Task[Any]] = {}
        self._context = contextvars.copy_context()  # as the lifespan left it; each job gets a copy
        self._threads: ThreadPoolExecutor | None = None
        stacks.dump_waits_too(link.fds.stacks, self._tasks)

    def is_draining(self) -> bool:
        return self._link.is_draining()

    def report(self, job: JobContext) -> None:
        self._link.report(job)

    def serve(self, orders: list[Order] | None) -> None:
        signal.signal(STOP_SIGNAL, self._on_stop)
        while orders is not None:
            self._take(orders)
            if self._begin.kind != "process":
                return self._share()
            while self._queued:
                attempt = self._queued.popleft()
                if self._link.may_start(attempt.number):
                    self._run_alone(attempt)
            orders = self._link.receive()
        return None

    def _take(self, orders: list[Order]) -> None:
        for order in orders:
            if isinstance(order, Jobs):
                for number, job in enumerate(order.jobs, order.first):
                    attempt = Attempt(job, self, number)
                    attempt.clock = order.clock
                    self._queued.append(attempt)
            elif isinstance(order, Ping):
                self._link.send(Pong())
            elif isinstance(order, Begin):
                self._begin = order

    def _run_alone(self, attempt: Attempt) -> None:
        self._running[attempt.number] = sole[0] = attempt
        task = self.app.tasks.get(attempt.stored.lane.partition("\t")[2])
        if task and task.is_async:
            work = self._tasks[attempt.number] = self._loop.create_task(
                attempt.arun(self.app), context=self._context.copy()
            )
            ending = self._loop.run_until_complete(work)
            del self._tasks[attempt.number]
        else:
            ending = self._context.copy().run(attempt.run, self.app)
        sole[0] = None
        self._finish(attempt, ending)

    def _share(self) -> None:
        def on_orders() -> None:
            orders = self._link.receive()
            if orders is None:
                self._loop.remove_reader(self._link.fds.orders)
                leaving.set_result(None)
            else:
                self._take(orders)
                self._fill()

        if self._begin.kind == "thread":
            self._threads = ThreadPoolExecutor(self._begin.slots, "stoker-job")
        leaving = self._loop.create_future()
        self._loop.add_reader(self._link.fds.orders, on_orders)
        self._fill()
        while not leaving.done():
            try:
                self._loop.run_until_complete(leaving)
            except (SystemExit, KeyboardInterrupt):  # from a task that a job spawned; that job hears of it
                continue

    def _fill(self) -> None:
        queued, tasks = self._queued, self._tasks
        while queued and len(tasks) < self._begin.slots:
            attempt = queued.popleft()
            tasks[attempt.number] = asyncio.Task(
                self._run_shared(attempt), loop=self._loop, context=self._context.copy()
            )

    async def _run_shared(self, attempt: Attempt) -> None:
        if self._link.may_start(attempt.number):
            self._running[attempt.number] = attempt
            if self._threads:
                ending = await self._loop.run_in_executor(
                    self._threads, self._context.copy().run, attempt.run, self.app
                )
            else:
                ending = await attempt.arun(self.app)
                if attempt.stopped:
                    await self._outlast_threads(attempt)
            self._finish(attempt, ending)
        del self._tasks[attempt.number]
        self._fill()

    @staticmethod
    async def _outlast_threads(attempt: Attempt) -> None:
        """A job whose thread runs on has not stopped, and the supervisor must go on to kill it."""
        leftovers.kill_subprocesses(attempt)
        if calls := leftovers.unfinished_calls(attempt):
            await asyncio.wait(map(asyncio.wrap_future, calls))

    def _finish(self, attempt: Attempt, ending: Ending) -> None:
        del self._running[attempt.number]
        if attempt.stopped:
            leftovers.kill_subprocesses(attempt)
        elif self.terminated and ending.outcome == "failed":
            ending.outcome, self.terminated = "handed_back", self.is_draining()
        self._link.send(Done(attempt.number, ending))

    def _on_stop(self, *_: object) -> None:
        """A signal handler, so that it runs even while a handler keeps the main thread busy in Python."""
        here = False
        for number in self._link.stops():
            attempt = self._running.get(number)
            if attempt is None or attempt.stopped:
                continue
            attempt.stopped = True
            task = self._tasks.get(number)
            if self._threads:
                if attempt.interruptible:
                    raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
                    raise_in(ctypes.c_ulong(attempt.thread), ctypes.py_object(Stopped))
            elif task is None or task is asyncio.current_task(self._loop):
                here = attempt.interruptible and attempt.thread == threading.get_ident()
            else:
                self._loop.call_soon_threadsafe(_cancel, attempt, task)
        if here:
            raise Stopped


def _cancel(attempt: Attempt, task: "asyncio.Task[Any]") -> None:
    if attempt.interruptible:
        task.cancel()
