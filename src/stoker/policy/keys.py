"""Keys: `key=` makes a repeat give back the first job, and `unique` merges with a twin that hasn't started."""

import hashlib

import msgspec
from msgspec import Struct

from stoker.model import codec
from stoker.model.details import read_past
from stoker.model.options import TaskRules
from stoker.model.specs import FlowSpec, JobSpec, Work
from stoker.model.stored import PENDING, Job

MAX_DEBOUNCE_WINDOWS = 10
RECHECK = 60.0  # how long a key that has run out of time waits between looks at its unfinished holder


class Key(Struct, omit_defaults=True, gc=False):
    """The record under a key."""

    holder: str
    fingerprint: str = ""  # empty for a unique job's, as its name already covers the arguments
    until: float = 0.0
    flow: bool = False


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def key_name(task: str, key: str) -> str:
    """Flows share one space of keys, under the task name ""."""
    return "key:" + _digest(f"{task}\0{key}".encode())


def unique_name(task: str, arguments: str) -> str:
    return "key:" + _digest(f"{task}\1{arguments}".encode())


def fingerprint(spec: JobSpec[object], rules: TaskRules) -> str:
    """Equal for calls that mean the same: the order of keys and sets, and spelling out a default, don't count."""
    typed = spec.signature if b"[" in spec.payload else None  # only a hint can tell a set from a list
    arguments = typed.decode(spec.payload) if typed else msgspec.json.decode(spec.payload)
    for name, default in rules.defaults.items():
        if name in arguments and codec.canonical(arguments[name]).decode() == default:
            del arguments[name]
    return _digest(codec.canonical(arguments) if typed else msgspec.json.encode(arguments, order="sorted"))


def flow_fingerprint(work: Work) -> str:
    if isinstance(work, FlowSpec):
        return _digest(f"{work.ordered} {work.on_failure} {','.join(map(flow_fingerprint, work.members))}".encode())
    return _digest(f"{work.task}\0{fingerprint(work, work.rules or TaskRules(work.task))}".encode())


def can_merge(job: Job) -> bool:
    return job.state in PENDING and not read_past(job.past).began


def debounced(job: Job, window: float, now: float) -> float:
    return max(job.due, min(now + window, job.created + MAX_DEBOUNCE_WINDOWS * window))
