"""Random flows, failures and retries through the real engine, against a direct reading of the rules."""

import random

import pytest

from stoker import FlowSpec, Stoker, chain, group
from stoker.engine import flows
from stoker.engine.advance import catch_up
from stoker.model.details import Ending
from stoker.model.options import TaskRules
from stoker.policy.outcomes import after_attempt
from tests.support.stores import take


def random_flow(app, chance, names, depth=0):
    if depth and (depth > 3 or chance.random() < 0.5):
        names.append(len(names))
        return app.job("t", name=names[-1])
    members = [random_flow(app, chance, names, depth + 1) for _ in range(chance.randrange(5))]
    return group(members) if chance.random() < 0.4 else chain(members, on_failure=chance.choice(["stop", "continue"]))


def read_rules(work, bad, states, needs, after=frozenset(), skipped=False):
    """Fills in each job's final state and the jobs that must end before it. Returns the names under `work`."""
    if not isinstance(work, FlowSpec):
        name = len(states)
        states.append("cancelled" if skipped else "dead" if name in bad else "succeeded")
        needs.append(after)
        return {name}
    under = set()
    for member in work.members:
        names = read_rules(member, bad, states, needs, after | under if work.ordered else after, skipped)
        under |= names
        if work.ordered and work.on_failure == "stop" and any(states[name] != "succeeded" for name in names):
            skipped = True
    return under


def run_to_the_end(app, chance, bad, needs, flow):
    running = []
    while True:
        catch_up(app.catalog, 30)
        running += take(app.store, 100, lane="default\tt")
        if not running:
            return
        job = running.pop(chance.randrange(len(running)))
        name, now = app.get(job.id).args["name"], app.get_flow(flow.id)
        assert now.state == "running"
        assert {now.jobs[earlier].state for earlier in needs[name]} <= {"succeeded", "dead", "cancelled"}
        ending = Ending("failed" if name in bad else "succeeded", 1.0, app.store.now(), tallies={"n": 1}, final=True)
        assert app.store.settle([after_attempt(job, ending, TaskRules("t"))]) == []


@pytest.mark.stores("sqlite", "postgres", "redis")
def test_random_flows_end_as_the_rules_say(backend, monkeypatch):
    monkeypatch.setattr(flows, "PAGE", 3)  # so that opening and reviving take several passes
    monkeypatch.setattr(flows, "BUDGET", 5)
    app = Stoker(backend.url, namespace=backend.namespace)
    for seed in range(25):
        chance, names = random.Random(seed), []
        work = random_flow(app, chance, names)
        flow, bad = app.enqueue(work), {name for name in names if chance.random() < 0.2}
        while True:
            states, needs = [], []
            read_rules(work, bad, states, needs)
            run_to_the_end(app, chance, bad, needs, flow)
            info = app.get_flow(flow.id)
            assert [job.state for job in info.jobs] == states, seed
            assert info.state == ("dead" if "dead" in states else "succeeded")
            assert info.tallies.get("n", 0) == len(states) - states.count("cancelled")
            if "dead" not in states:
                break
            bad = {name for name in bad if chance.random() < 0.4}
            assert app.retry(flow.id) if seed % 2 else app.retry_many()
    app.close()
