"""A user's project on one backend: an app's source in a folder, and real `stoker` processes that run it."""

import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import sys
import textwrap
from types import SimpleNamespace
from unittest import mock

import psutil

from tests.support.waiting import wait_until

# Handlers call `mark` to leave evidence that doesn't depend on the queue, and `hold` to wait for the test.
PRELUDE = """\
import asyncio, ctypes, json, logging, os, signal, subprocess, sys, time
from pathlib import Path
from stoker import *

app = Stoker()
HERE = Path(__file__).parent


def mark(event="run", **more):
    job = current_job()
    entry = dict(event=event, id=job.id, task=job.task, attempt=job.attempt, pid=os.getpid(), time=time.time(), **more)
    with open(HERE / "marks.jsonl", "a") as file:
        file.write(json.dumps(entry) + "\\n")


def released(name="go"):
    return (HERE / f"released-{name}").exists()


def hold(name="go"):
    while not released(name):
        time.sleep(0.01)


async def ahold(name="go"):
    while not released(name):
        await asyncio.sleep(0.01)


def hold_gil(seconds):
    '''In one native call, which no signal cuts short.'''
    libc, mutex, never = ctypes.PyDLL(None), (ctypes.c_long * 16)(), (ctypes.c_long * 16)()
    libc.pthread_mutex_init(mutex, None), libc.pthread_cond_init(never, None), libc.pthread_mutex_lock(mutex)
    libc.pthread_cond_timedwait(never, mutex, (ctypes.c_long * 2)(*divmod(int((time.time() + seconds) * 1e9), 10**9)))


"""


class Command:
    """A running `stoker` command, with its output in a file."""

    def __init__(self, words, folder, env, log_path):
        self._log_path = log_path
        with open(log_path, "w") as log:
            self.process = subprocess.Popen(
                words, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        self.pid = self.process.pid

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    def wait_for_log(self, text, timeout=60):
        def seen():
            ended = self.process.poll() is not None
            assert text in self.log or not ended, f"it exited without saying {text!r}:\n{self.log}"
            return text in self.log

        wait_until(seen, timeout, f"{text!r} in the log")
        return self

    def descendants(self):
        with contextlib.suppress(psutil.Error):
            return psutil.Process(self.pid).children(recursive=True) if self.process.poll() is None else []
        return []

    def signal(self, number, children_too=False):
        others = self.descendants() if children_too else []
        self.process.send_signal(number)
        for process in others:
            with contextlib.suppress(psutil.Error):
                process.send_signal(number)

    def wait(self, timeout=60):
        return self.process.wait(timeout)

    def stop(self):
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self, children_too=False):
        self.signal(signal.SIGKILL, children_too)
        self.wait()


class Project:
    def __init__(self, backend, folder):
        self.backend, self.folder = backend, folder
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("STOKER_")} | backend.env
        self.app = None
        self._commands, self._modules = [], []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for command in self._commands:
            command.kill(children_too=True)
            print(f"--- {command.process.args[3:]}\n{command.log[-5000:]}")  # pytest shows it on a failure
        for module in self._modules:
            module.app.close()
            sys.modules.pop(module.__name__, None)

    def write(self, source, name="tasks"):
        """Saves PRELUDE and `source` as a module, and returns it imported. The first one's app becomes `.app`."""
        path = self.folder / f"{name}.py"
        path.write_text(PRELUDE + textwrap.dedent(source))
        spec = importlib.util.spec_from_file_location(name, path)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        with mock.patch.dict(os.environ, self.env):
            exec(compile(path.read_text(), path, "exec"), vars(module))
        self._modules.append(module)
        self.app = self.app or module.app
        return module

    def start(self, *words, env=None):
        words = [sys.executable, "-m", "stoker", *map(str, words)]
        log_path = self.folder / f"command-{len(self._commands)}.log"
        self._commands.append(Command(words, self.folder, self.env | (env or {}), log_path))
        return self._commands[-1]

    def run(self, *words, env=None, input=None, timeout=90):
        """Runs a command to its end, and returns the CompletedProcess."""
        words = [sys.executable, "-m", "stoker", *map(str, words)]
        env = self.env | (env or {})
        return subprocess.run(
            words, cwd=self.folder, env=env, input=input, capture_output=True, text=True, timeout=timeout
        )

    def worker(self, *flags, app="tasks", env=None, wait=True):
        worker = self.start("worker", app, *flags, env=env)
        return worker.wait_for_log(" is ready") if wait else worker

    def drain(self, *flags, app="tasks", env=None):
        """Runs a worker until no jobs are left."""
        worker = self.worker("--until-empty", *flags, app=app, env=env, wait=False)
        assert worker.wait(90) == 0, worker.log
        return worker

    def release(self, name="go"):
        (self.folder / f"released-{name}").touch()

    def marks(self, event=None):
        path = self.folder / "marks.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [SimpleNamespace(**entry) for entry in map(json.loads, lines) if event in (None, entry["event"])]

    def wait_for_marks(self, count=1, event=None, timeout=60):
        wait_until(lambda: len(self.marks(event)) >= count, timeout, f"{count} marks of {event or 'any kind'}")
        return self.marks(event)

    def wait_for(self, handle, state, timeout=60):
        """Returns the job's info once it is in that state."""
        id = getattr(handle, "id", handle)
        return wait_until(lambda: (job := self.app.get(id)).state == state and job, timeout, f"job {id} to be {state}")
