"""Holds the queue's account of a run against the evidence kept outside it. Each problem starts with its kind."""

import math
from collections import Counter, defaultdict

from stoker.model.stored import FINAL
from tests.chaos import app
from tests.chaos.evidence import pid_of
from tests.chaos.excuses import CRASHES, Excuses
from tests.chaos.faults import MAX_LATENCY

MAX_CRASHES = 5
BURST = 0.1  # seconds' worth of a rate that may start at once


def check(evidence):
    checker = Checker(evidence)
    parts = checker.kept, checker.histories, checker.endings, checker.flows, checker.limits, checker.times
    parts += checker.effects, checker.counters
    return evidence.problems + [problem for part in parts for problem in part()]


class Checker:
    def __init__(self, evidence):
        self.evidence, self.excuses, self.jobs = evidence, Excuses(evidence), evidence.jobs
        self.by_label = defaultdict(list)
        for job in self.jobs.values():
            if job.task != "tick":
                self.by_label[job.args["label"]].append(job)

    def runs(self, job):
        return self.evidence.runs.get(job.id, [])

    def winner(self, job):
        """The run whose result the queue kept."""
        return next((run for run in self.runs(job) if run.name == job.result and run.how == "returned"), None)

    def show(self, job):
        history = [(one.outcome, pid_of(one.worker), round(one.start.timestamp(), 2)) for one in job.attempts]
        runs = [(run.name, run.attempt, run.worker, round(run.start, 2), run.how) for run in self.runs(job)]
        return f"{job.task} {job.id} is {job.state} ({job.result or job.error}); history {history}; runs {runs}"

    def kept(self):
        """Each accepted job is stored once and has ended, and nothing else is stored or has run."""
        expected = dict(self.evidence.accepted)
        for job in self.jobs.values():
            if job.task == "parent" and job.state == "succeeded":
                expected |= dict.fromkeys(app.brood_of(job.args["label"]))
            if job.state not in FINAL:
                yield f"stuck: {self.show(job)}"
        for label, id in expected.items():
            ids = [job.id for job in self.by_label.get(label, ())]
            if len(ids) > 1:
                yield f"duplicate: {label} is stored as {ids}"
            elif not ids or id not in (None, ids[0]):
                yield f"lost: {label} was accepted as {id}, and the queue has {ids}"
        for label in self.by_label.keys() - expected.keys():
            yield f"invented: nobody asked for {label}"
        for id in self.evidence.runs.keys() - self.jobs.keys():
            yield f"lost: {id} ran, and the queue has no such job"

    def histories(self):
        """Each run is in its job's history, and each entry but the success has a cause that the test knows of."""
        for job in self.jobs.values():
            runs = self.runs(job)
            if Counter(run.worker for run in runs) - Counter(pid_of(one.worker) for one in job.attempts):
                yield f"repeat: a run is missing from the history: {self.show(job)}"
            failures = Counter(pid_of(one.worker) for one in job.attempts if one.outcome == "failed")
            if failures - Counter(run.worker for run in runs if run.how == "failed"):
                yield f"blamed: a failure is not the handler's own: {self.show(job)}"
            for one in job.attempts:
                if one.outcome == "cancelled" and job.id in self.evidence.cancels:
                    continue
                if one.outcome not in ("succeeded", "failed", "running") and not self.excuses.interruption(
                    pid_of(one.worker), one.outcome, one.start.timestamp(), one.end.timestamp()
                ):
                    yield f"interruption: no fault explains {one.outcome} ({one.error}): {self.show(job)}"
        for worker, time in self.evidence.losses:
            if not self.excuses.lost_lease(worker, time):
                yield f"interruption: no fault explains why worker {worker} lost its lease at {time:.2f}"

    def endings(self):
        """Each job ended as its handler and its faults dictate, and a final state stayed."""
        cancels = self.evidence.cancels
        for job in self.jobs.values():
            outcomes = Counter(one.outcome for one in job.attempts)
            crashes = sum(outcomes[outcome] for outcome in CRASHES)
            if job.state == "succeeded":
                if not (winner := self.winner(job)):
                    yield f"ending: no run returned its result: {self.show(job)}"
                elif winner is not self.runs(job)[-1]:
                    yield f"overwritten: a stale attempt won over a later one: {self.show(job)}"
            elif job.state == "dead" and crashes < MAX_CRASHES and outcomes["failed"] < 2:
                yield f"ending: it died with attempts left: {self.show(job)}"
            elif job.state == "cancelled" and not job.flow_id and cancels.get(job.id, False) is False:
                yield f"ending: nobody cancelled it: {self.show(job)}"
            if crashes > MAX_CRASHES or outcomes["failed"] > 2:
                yield f"ending: it ran past its cap: {self.show(job)}"
            seen = ("cancelled", None) if cancels.get(job.id) else self.evidence.first_ends.get(job.id)
            if seen and seen != (job.state, job.result):
                # The fifth lost lease kills a job, and that attempt's late success replaces the entry.
                late_success = (seen[0], job.state, crashes) == ("dead", "succeeded", MAX_CRASHES - 1)
                if not late_success:
                    yield f"overwritten: it was {seen}: {self.show(job)}"

    def flows(self):
        """A stage starts after the whole stage before has succeeded, and gets its results."""
        for id, labels in self.evidence.flows.items():
            stages = [[job for label in stage for job in self.by_label.get(label, ())] for stage in labels]
            opened, results, failed = 0.0, [], False
            for stage in stages:
                for job in stage:
                    if (job.state == "cancelled") != failed:
                        yield f"flow: the stages before {'failed' if failed else 'succeeded'}: {self.show(job)}"
                    for run in self.runs(job):
                        if failed or run.start < opened:
                            yield f"flow: it started before its turn: {self.show(job)}"
                        elif job.task == "gather" and run.saw != results:
                            yield f"flow: its inputs were {run.saw}, not {results}: {self.show(job)}"
                failed = failed or any(job.state != "succeeded" for job in stage)
                opened = max([opened, *(run.end for job in stage if (run := self.winner(job)))])
                results = [job.result for job in stage]
            states = Counter(job.state for stage in stages for job in stage)
            state, counts = self.evidence.flow_ends.get(id, (None, {}))
            if state != ("dead" if failed else "succeeded") or +Counter(counts) != states:
                yield f"counters: flow {id} is {state} with {counts}, and a recount gives {dict(states)}"

    def limits(self):
        """Only a run whose worker was cut off and lost its lease may exceed a limit, and only from then on."""
        gates = defaultdict(list)
        for job in self.jobs.values():
            if job.task in ("limited", "paced"):
                for run in self.runs(job):
                    if (cut := self.excuses.cut_off_at(run)) > run.start:
                        gates[job.args.get("account", "paced")].append((run.start, min(cut, run.end or run.start), run))
        for gate, spans in gates.items():
            most, inside = app.PACED_AT_ONCE if gate == "paced" else app.CONCURRENCY, []
            for span in sorted(spans, key=lambda span: span[0]):
                inside = [*(other for other in inside if other[1] > span[0]), span]
                if len(inside) > most:
                    yield f"limit: {len(inside)} ran at once for {gate}: {[run for _, _, run in inside]}"
        # A start may lag behind its admission, but only as many as hold permits can be lagging.
        allowance = app.PACED_AT_ONCE + 1 + app.RATE * (BURST + MAX_LATENCY)
        level = last = 0.0
        for start in sorted(span[0] for span in gates["paced"]):
            level, last = max(0.0, level - (start - last) * app.RATE) + 1, start
            if level > allowance:
                yield f"limit: starts ran {level:.0f} ahead of the rate at {start:.2f}"

    def times(self):
        """One job for each tick, and nothing runs early."""
        ticks = defaultdict(list)
        for job in self.jobs.values():
            runs = self.runs(job)
            if job.task == "tick" and runs:
                ticks[job.args["schedule"]].append(runs[0].saw)
            due = runs[0].saw if job.task == "tick" and runs else self.evidence.not_before.get(job.args.get("label"), 0)
            if early := [due - run.start for run in runs if run.start < due]:
                yield f"early: by {max(early):.3f} s: {self.show(job)}"
        for name, (period, since, until) in self.evidence.ticks.items():
            fired = Counter(ticks[name])
            wanted = {period * count for count in range(math.ceil(since / period), math.floor(until / period) + 1)}
            for tick in sorted(wanted | fired.keys()):
                if fired[tick] != 1:
                    yield f"tick: {name} made {fired[tick]} jobs for {tick}"

    def effects(self):
        for job in self.jobs.values():
            rows = self.evidence.effects.get(job.id, 0)
            if job.task == "charge" and (rows > 1 or (job.state == "succeeded" and not rows)):
                yield f"once: its effect was committed {rows} times: {self.show(job)}"

    def counters(self):
        counts = self.evidence.counts
        said = +Counter({(queue, state): count for queue in counts for state, count in counts[queue].items()})
        if said != (found := Counter((job.queue, job.state) for job in self.jobs.values())):
            yield f"counters: the queue says {dict(said)}, and a recount gives {dict(found)}"
