"""The checker can fail: on a store that is broken on purpose, and on evidence that is falsified."""

import copy

import pytest
from msgspec.structs import replace

from tests.chaos import faults
from tests.chaos.checker import check
from tests.chaos.faults import Fault
from tests.chaos.run import run_chaos
from tests.chaos.soak import MB, growth

LEASE = 2

pytestmark = pytest.mark.timeout(300)


def kinds_of(problems):
    return {problem.partition(":")[0] for problem in problems}


def test_broken_fencing_is_caught(tmp_path_factory):
    folder = tmp_path_factory.mktemp
    # The frozen supervisors' children finish their jobs, whose results then arrive after their successors'.
    plan = [Fault("stop worker", f"worker-{number}", 1.5 + 6 * number, 2.5 * LEASE) for number in range(2)]
    # A stop can fall where no job is in flight, and then there is nothing to catch, so it may take another run.
    runs = (
        run_chaos("redis", folder(f"seed{seed}"), seed, 3000, plan, 2, LEASE, broken="fencing") for seed in (1, 2, 3)
    )
    assert any("overwritten" in kinds_of(check(evidence)) for evidence in runs)


def test_broken_acknowledgement_is_caught(tmp_path):
    evidence = run_chaos("sqlite", tmp_path, 1, 400, [], 1, LEASE, broken="acknowledgement")
    assert {"lost", "repeat"} <= kinds_of(check(evidence))


def jobs_of(evidence, task):
    return [job for job in evidence.jobs.values() if job.task == task and job.state == "succeeded"]


def runs_of(evidence, task):
    return [evidence.runs[job.id][-1] for job in jobs_of(evidence, task)]


def change(evidence, job, **fields):
    evidence.jobs[job.id] = replace(job, **fields)


def add_attempt(evidence, outcome):
    job = jobs_of(evidence, "quick")[0]
    change(evidence, job, attempts=[replace(job.attempts[0], outcome=outcome), *job.attempts])


def store_twice(evidence):
    evidence.jobs["twin"] = replace(jobs_of(evidence, "quick")[0], id="twin")


def start_together(runs, seconds):
    for run in runs:
        run.start, run.end = runs[0].start, runs[0].start + seconds


def fire_twice(evidence):
    first, second = runs_of(evidence, "tick")[:2]
    first.saw = second.saw


FALSEHOODS = [
    ("lost", lambda evidence: evidence.jobs.pop(jobs_of(evidence, "quick")[0].id)),
    ("duplicate", store_twice),
    ("invented", lambda evidence: evidence.accepted.popitem()),
    ("stuck", lambda evidence: change(evidence, jobs_of(evidence, "quick")[0], state="ready")),
    ("ending", lambda evidence: change(evidence, jobs_of(evidence, "quick")[0], state="dead")),
    ("ending", lambda evidence: change(evidence, jobs_of(evidence, "quick")[0], result="another")),
    ("blamed", lambda evidence: add_attempt(evidence, "failed")),
    ("interruption", lambda evidence: add_attempt(evidence, "lost")),
    ("interruption", lambda evidence: add_attempt(evidence, "crashed")),
    ("interruption", lambda evidence: evidence.losses.add((1, 0.0))),
    ("overwritten", lambda evidence: evidence.first_ends.update({jobs_of(evidence, "quick")[0].id: ("dead", None)})),
    ("overwritten", lambda evidence: evidence.cancels.update({jobs_of(evidence, "quick")[0].id: True})),
    ("flow", lambda evidence: setattr(runs_of(evidence, "gather")[0], "start", 0.0)),
    ("flow", lambda evidence: runs_of(evidence, "gather")[0].saw.pop()),
    ("limit", lambda evidence: start_together(runs_of(evidence, "limited"), 1)),
    ("limit", lambda evidence: start_together(runs_of(evidence, "paced"), 0)),
    ("early", lambda evidence: evidence.not_before.update(dict.fromkeys(evidence.accepted, 4e9))),
    ("tick", fire_twice),
    ("once", lambda evidence: evidence.effects.update([jobs_of(evidence, "charge")[0].id])),
    ("once", lambda evidence: evidence.effects.clear()),
    ("counters", lambda evidence: evidence.counts["default"].update(ready=1)),
    ("counters", lambda evidence: evidence.flow_ends.popitem()),
]


def test_each_kind_of_false_evidence_is_caught(tmp_path):
    plan = [Fault("lock store", "store", 1.5, faults.GAP)]  # long enough for some ticks
    honest = run_chaos("sqlite", tmp_path, 1, 500, plan, 1, 10)
    assert check(honest) == []
    for place, (kind, falsify) in enumerate(FALSEHOODS):
        evidence = copy.deepcopy(honest)
        falsify(evidence)
        assert kind in kinds_of(check(evidence)), f"falsehood {place}"


def test_the_soak_tells_a_leak_from_a_warm_up():
    samples = [
        {"warming memory": min(turn, 8) * MB, "leaking memory": turn * MB // 4, "leaking descriptors": turn}
        for turn in range(30)
    ]
    assert [level for _, _, level in growth(samples)] == [True, False, False]
