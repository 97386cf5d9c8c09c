"""Drives each store and the reference model with the same random writes, and compares every read."""

import itertools
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from msgspec.structs import replace

from stoker.model.errors import QueueFull
from stoker.model.ids import new_token
from stoker.model.stored import FINAL, PENDING, STATES, Change, Head, Write, lane_of
from stoker.store.contract import Conflict
from tests.support.reference import Reference, comparable
from tests.support.stores import FAR_OFF, LONG_AGO, ids, move, new_job

LANES = [lane_of("a", "x"), lane_of("a", "y"), lane_of("ü", "x")]
PRIORITIES = [0, -1]
HOLDS = ["g", "h"]
WORKERS = ["w1", "w2"]
NAMES = ["key:1", "key:2", "limit:1", "pause:a"]
NOW = (LONG_AGO + FAR_OFF) / 2

one_of = st.sampled_from
bodies = one_of([b"", b"1", '"é"'.encode(), b'"%b"' % (b"x" * 3000)])
eras = one_of([LONG_AGO, LONG_AGO, FAR_OFF])
moments = one_of([LONG_AGO, FAR_OFF, 0.0])
signals = one_of([b"", b"1\n", b"2\n"])
notes = st.dictionaries(one_of(["log:1", "step:a"]), bodies, max_size=2).map(lambda found: list(found.items()))
seldom = one_of([False] * 7 + [True])
picks = st.integers(0, 50)
new_jobs = st.fixed_dictionaries(
    {
        "lane": one_of(LANES),
        "priority": one_of(PRIORITIES),
        "payload": bodies,
        "spec": bodies,
        "state": one_of(["ready", *PENDING]),
        "hold": one_of(HOLDS),
        "due": eras,
    }
)
move_fields = st.fixed_dictionaries(
    {
        "state": one_of([*PENDING, *sorted(FINAL), None]),
        "due": eras,
        "past": bodies,
        "hold": one_of(HOLDS),
        "result": bodies,
        "purge_at": moments,
        "notes": notes,
        "signal": signals,
    }
)
move_plans = st.lists(st.tuples(picks, seldom, move_fields), max_size=3)
writes = st.dictionaries(one_of(NAMES), st.tuples(seldom, st.none() | bodies, moments), max_size=2)


def outcome(write, *arguments):
    try:
        return write(*arguments)
    except (Conflict, QueueFull) as error:
        return type(error)


class Machine(RuleBasedStateMachine):
    def __init__(self, backend, namespace):
        super().__init__()
        self.store = backend.open(namespace=namespace)
        self.model = Reference()
        # Redis serves ready jobs as they arrived, which need not be by due time.
        self.ordered = backend.kind != "redis"
        self.made = []
        self.ticks = itertools.count(1)

    def teardown(self):
        self.store.close()

    def due(self, era):
        """No two times are the same, and they come out of order."""
        return era + next(self.ticks) * 37 % 1009

    def moves(self, plans):
        jobs, found = self.store.get(self.made, bodies=False), {}
        for pick, stale, fields in plans if jobs else []:
            job = jobs[pick % len(jobs)]
            fields = {**fields, "due": job.due if job.state == "running" and pick % 2 else self.due(fields["due"])}
            if fields["state"] is None:
                fields["notes"] = []
            found[job.id] = move(replace(job, token="old") if stale else job, worker="w1", ended=7.5, **fields)
        return list(found.values())

    @rule(plans=st.lists(new_jobs, min_size=1, max_size=5), cap=st.none() | st.integers(0, 8))
    def add(self, plans, cap):
        jobs = [new_job(**{**plan, "due": self.due(plan["due"]), "member": f"m{next(self.ticks)}"}) for plan in plans]
        self.made += ids(jobs)
        change = Change(jobs=jobs, caps={} if cap is None else {"a": cap})
        assert outcome(self.store.commit, change) == outcome(self.model.commit, change, [])

    @rule(plans=move_plans, records=writes, signal=signals, handle=st.integers(0, 2))
    def commit(self, plans, records, signal, handle):
        change = Change(moves=self.moves(plans), version=new_token(), signal=signal)
        for name, (stale, data, era) in records.items():
            expect = "old" if stale else self.model.records.get(name, [""])[0]
            change.writes.append(Write(name, expect, data, era and self.due(era)))
        change.handled = [signal_id for signal_id, _ in self.store.signals(9)[:handle]]
        assert outcome(self.store.commit, change) == outcome(self.model.commit, change, range(handle))

    @precondition(lambda self: self.model.jobs)
    @rule(plans=move_plans, signal=signals)
    def settle(self, plans, signal):
        chosen = self.moves(plans)
        assert sorted(self.store.settle(chosen, signal)) == sorted(self.model.settle(chosen, signal))

    @precondition(lambda self: self.model.where("ready"))
    @rule(worker=one_of(WORKERS), pick=picks, count=st.integers(1, 3))
    def claim(self, worker, pick, count):
        ready, token = self.model.where("ready"), new_token()
        lane, priority = ready[pick % len(ready)].lane, ready[pick % len(ready)].priority
        expected = self.model.claimable(lane, priority)
        jobs = self.store.claim(worker, token, [(Head(lane, priority, 0.0), count)])
        assert len(set(ids(jobs)) & set(expected)) == len(jobs) == len(expected[:count])
        assert not self.ordered or ids(jobs) == expected[:count]
        for job in jobs:
            self.model.start(job.id, worker, token)
            assert comparable(job) == comparable(self.model.jobs[job.id])

    @precondition(lambda self: self.model.jobs)
    @rule(limit=st.integers(1, 3))
    def promote_and_purge(self, limit):
        assert self.store.promote(limit) == self.model.promote(NOW, limit)
        assert self.store.purge(1000) == self.model.purge(NOW)

    @precondition(lambda self: self.made)
    @rule(pick=picks, token=one_of([None, "", "old"]), entries=notes)
    def annotate(self, pick, token, entries):
        entry = (self.made[pick % len(self.made)], token, entries)
        assert self.store.annotate([entry]) == self.model.annotate(*entry)

    @invariant()
    def jobs_agree(self):
        store, jobs = self.store, self.model.jobs
        assert [comparable(job) for job in store.get(self.made)] == [comparable(job) for job in jobs.values()]
        assert store.counts() == Counter((job.lane, job.state) for job in jobs.values())
        assert store.notes(self.made, [""]) == {job_id: found for job_id, found in self.model.notes.items() if found}
        assert store.members("m", "", 1000) == sorted((name, job_id) for job_id, name in self.model.members.items())
        for states in (STATES[::2], STATES[1::2]):
            listed = sorted((job.id for job in jobs.values() if job.state in states), reverse=True)
            assert store.page(list(itertools.product(LANES, states)), "", 1000) == listed
        running = self.model.where("running")
        assert sorted(store.holders()) == sorted({job.worker for job in running})
        assert store.held("w1") == {job.id: job.token for job in running if job.worker == "w1"}
        waiting = sorted(self.model.where("waiting"), key=lambda job: -job.priority)
        lines = {hold: line[:3] for hold in HOLDS if (line := [job.id for job in waiting if job.hold == hold])}
        assert {hold: ids(line) for hold, line in store.lines(dict.fromkeys(HOLDS, 3)).items()} == lines

    @invariant()
    def records_and_signals_agree(self):
        records = self.model.records
        assert {name: (r.version, r.data, r.due) for name, r in self.store.read(NAMES).items()} == records
        keys = sorted((due, name) for name, (_, _, due) in records.items() if name.startswith("key:") and 0 < due < NOW)
        assert [(record.due, record.name) for record in self.store.due("key", 9)] == keys
        assert [data for _, data in self.store.signals(1000)] == self.model.signals

    @invariant()
    def the_survey_agrees(self):
        survey, model = self.store.survey(), self.model
        firsts = {(job.lane, job.priority): job for job in reversed(model.where("ready"))}
        assert sorted((head.lane, head.priority) for head in survey.heads) == sorted(firsts)
        for head in survey.heads if self.ordered else []:
            first = firsts[head.lane, head.priority]
            assert (head.due, head.id) == (first.due, first.id)
        assert survey.paused == (["a"] if "pause:a" in model.records else [])
        assert survey.next_job == min((job.due for job in model.where("scheduled")), default=0)
        timers = sorted(((due, name) for name, (_, _, due) in model.records.items() if due), reverse=True)
        assert survey.next_record == {name.partition(":")[0]: due for due, name in timers}
        assert survey.signals == bool(model.signals)


@pytest.mark.stores("sqlite", "postgres", "redis")
def test_a_store_behaves_like_the_reference_model(backend):
    runs = itertools.count()
    run_state_machine_as_test(
        lambda: Machine(backend, f"{backend.namespace}-{next(runs)}"),
        settings=settings(
            max_examples=15,
            stateful_step_count=30,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
