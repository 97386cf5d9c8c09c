"""All that is known of a run: what the test did, what the handlers wrote, and what the queue says at the end."""

import json
from collections import defaultdict
from dataclasses import dataclass, field


@dataclass(slots=True)
class Run:
    """One call of a handler."""

    name: str
    job: str
    attempt: int
    worker: int  # its supervisor's process id
    start: float
    saw: object  # its inputs, or its tick
    end: float | None = None  # None if it was killed
    how: str = "killed"


@dataclass
class Evidence:
    store: str
    lease: float
    faults: list
    # From the producers:
    accepted: dict = field(default_factory=dict)  # label: the id that came back, or None in a flow
    not_before: dict = field(default_factory=dict)  # label: time
    flows: dict = field(default_factory=dict)  # id: the labels of each stage
    cancels: dict = field(default_factory=dict)  # id: what cancel() returned, or None if it raised
    ticks: dict = field(default_factory=dict)  # schedule: (period, from, until)
    # From watching the store during the run:
    first_ends: dict = field(default_factory=dict)  # id: the first final (state, result) that was seen
    losses: set = field(default_factory=set)  # (worker's process id, time)
    # From the handlers:
    runs: dict = field(default_factory=dict)  # id: runs
    effects: dict = field(default_factory=dict)  # id: committed rows
    # From the queue, at the end:
    jobs: dict = field(default_factory=dict)  # id: JobInfo
    flow_ends: dict = field(default_factory=dict)  # id: (state, counts)
    counts: dict = field(default_factory=dict)
    problems: list = field(default_factory=list)  # those that showed while it ran


def read_runs(folder):
    """By job, in the order of their attempts."""
    runs = defaultdict(list)
    for path in folder.glob("evidence-*.jsonl"):
        named = {}
        for line in path.read_text().split("\n")[:-1]:
            event, name, *rest = json.loads(line)
            if event == "start":
                named[name] = run = Run(name, *rest)
                runs[run.job].append(run)
            else:
                named[name].end, named[name].how = rest
    return {id: sorted(some, key=lambda run: (run.attempt, run.start)) for id, some in runs.items()}


def pid_of(worker_id):
    return int(worker_id.split(":")[-2])
