"""A short chaos run on each set-up, with every kind of fault once."""

import pytest

from tests.chaos import faults
from tests.chaos.checker import check
from tests.chaos.run import names_of, run_chaos
from tests.support.stores import KINDS

SEED, JOBS, WORKERS, LEASE = 1, 1200, 3, 4


@pytest.mark.timeout(300)
@pytest.mark.parametrize("kind", KINDS)
def test_the_promises_hold_under_faults(kind, tmp_path):
    plan = faults.draw(kind, SEED, len(faults.WEIGHTS[kind]), names_of(WORKERS), LEASE)
    evidence = run_chaos(kind, tmp_path, SEED, JOBS, plan, WORKERS, LEASE)
    assert check(evidence) == []
    assert len(evidence.jobs) >= JOBS
    assert {fault.kind for fault in plan if fault.end} == set(faults.WEIGHTS[kind])


def test_a_seed_gives_one_plan():
    plans = [faults.draw("redis", seed, 200, names_of(WORKERS), LEASE) for seed in (1, 1, 2)]
    assert plans[0] == plans[1] != plans[2]
