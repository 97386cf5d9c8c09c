"""Lays a job or flow out as the rows and records that stand for it."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from stoker.model.details import Path, Spec, pack, read_spec, to_json
from stoker.model.errors import TooLarge
from stoker.model.ids import new_id
from stoker.model.options import Limit, QueueRules, TaskRules
from stoker.model.signals import Grew, Parked, lines
from stoker.model.specs import MAX_NESTING, FlowSpec, JobSpec, Work
from stoker.model.stored import Job, NewJob, Write, split_lane
from stoker.policy import flows, keys, limits
from stoker.policy.outcomes import KEY_LIFE

PARK_ABOVE = 100
NO_SPEC = Spec()


class Submission(Struct, gc=False):
    """A job or flow with its ids chosen, so that submitting it again makes no duplicate."""

    id: str
    work: Work
    jobs: Sequence[NewJob]
    writes: Sequence[Write] = ()
    key_name: str = ""
    key: keys.Key | None = None
    debounce: float = 0.0

    def add_meta(self, meta: dict[str, str]) -> None:
        for job in self.jobs:
            spec = read_spec(job.spec)
            job.spec = pack(replace(spec, meta=meta | (spec.meta or {})))


class Layout:
    """`base` holds what every job laid out here has in its spec."""

    def __init__(self, rules: Callable[[str], TaskRules], now: Callable[[], float], base: Spec = NO_SPEC) -> None:
        self._rules, self._now, self._base = rules, now, base

    def submission(self, work: Work, claim: tuple[str, str] | None = None) -> Submission:
        """`claim` is a record name and fingerprint for the work's key, where the caller has its own rule for those."""
        if isinstance(work, FlowSpec):
            return self._flow(work, claim)
        rules = work.rules or self._rules(work.task)
        job = self.job(work, rules, self._base, rules.debounce)
        made = Submission(job.id, work, (job,))
        if work.key is not None:
            made.key_name, fingerprint = claim or (keys.key_name(rules.name, work.key), keys.fingerprint(work, rules))
            made.key = keys.Key(job.id, fingerprint, self._now() + KEY_LIFE)
        elif rules.unique:
            made.key_name = keys.unique_name(rules.name, keys.fingerprint(work, rules))
            made.key, made.debounce = keys.Key(job.id), rules.debounce
        return made

    def job(self, work: JobSpec[Any], rules: TaskRules, spec: Spec, least_delay: float = 0.0) -> NewJob:
        priority = rules.priority if work.priority is None else work.priority
        job = NewJob(new_id(), f"{work.queue or rules.queue}\t{rules.name}", priority, work.payload)
        if work.at or work.delay or least_delay:
            now = self._now()
            due = work.at or now + max(work.delay, least_delay)
            if due > now:
                job.state, job.due = "scheduled", due
        if work.key is not None:
            spec = replace(spec, key=work.key)
        if work.expires_at or work.expires_in:
            spec = replace(spec, expires=work.expires_at or self._now() + work.expires_in)
        if spec is not NO_SPEC:
            job.spec = pack(spec)
        return job

    def _flow(self, work: FlowSpec, claim: tuple[str, str] | None) -> Submission:
        now, members = self._now(), _Members(self, new_id(), "")
        members.add(work, (), "", flows.RESULTS, "")
        flow = flows.Flow(
            open=work.size, created=now, ended=0 if work.size else now, keep=flows.longest(members.keeps), key=work.key
        )
        made = Submission(members.flow, work, members.jobs, members.writes)
        if work.key is not None:
            flow.keep_until = now + KEY_LIFE
            made.key_name, fingerprint = claim or (keys.key_name("", work.key), keys.flow_fingerprint(work))
            made.key = keys.Key(made.id, fingerprint, flow.keep_until, flow=True)
        members.writes.append(Write(flows.flow_name(made.id), "", to_json(flow), flow.due(now)))
        return made

    def growth(self, work: Work, job: Job, rules: TaskRules) -> Grew:
        """What a job's `then` adds. The new jobs join its stage, so later stages wait for them."""
        spec = read_spec(job.spec)
        members = _Members(self, spec.flow or job.id, f"{job.id}-")
        members.keeps.add(rules.keep)
        members.add(work, spec.path, f"={job.id}", flows.then_part(job.id), "")
        keep_until = job.created + KEY_LIFE if spec.key else 0.0
        return Grew(members.flow, spec.path, members.jobs, members.writes, flows.longest(members.keeps), keep_until)


class _Members:
    def __init__(self, layout: Layout, flow: str, prefix: str) -> None:
        self._layout, self.flow, self._prefix = layout, flow, prefix
        self._chains = 0
        self.keeps: set[float | None] = set()
        self.jobs: list[NewJob] = []
        self.writes: list[Write] = []

    def add(self, work: Work, path: Path, reads: str, feeds: str, hold: str) -> None:
        """`work` takes its inputs from the part `reads`, gives its results to `feeds`, and waits in the line `hold`."""
        if isinstance(work, JobSpec):
            self._add_job(work, path, reads, feeds, hold)
        elif not work.ordered:
            for member in work.members:
                self.add(member, path, reads, feeds, hold)
        elif work.size:
            self._add_chain(work, path, reads, feeds, hold)

    def _add_job(self, work: JobSpec[Any], path: Path, reads: str, feeds: str, hold: str) -> None:
        rules = work.rules or self._layout._rules(work.task)
        self.keeps.add(rules.keep)
        spec = replace(self._layout._base, flow=self.flow, path=path, reads=reads, delay=work.delay if hold else 0.0)
        job = self._layout.job(work, rules, spec)
        job.member = f"{self.flow}/{feeds}/{job.id}"
        if hold:
            job.state, job.hold, job.due = "waiting", hold, work.at
        self.jobs.append(job)

    def _add_chain(self, work: FlowSpec, path: Path, reads: str, feeds: str, hold: str) -> None:
        if len(path) >= MAX_NESTING:
            raise TooLarge(
                f"chains nest at most {MAX_NESTING} deep, counting those that then() adds; to loop, add a group"
            )
        name = f"{self._prefix}{self._chains}"
        self._chains += 1
        sizes = [stage.size if isinstance(stage, FlowSpec) else 1 for stage in work.members]
        first = next(index for index, size in enumerate(sizes) if size)
        chain = flows.Chain(len(sizes), work.on_failure == "continue", at=first, opened=first)
        self.writes.append(Write(flows.chain_name(self.flow, name), "", to_json(chain)))
        for index, stage in enumerate(work.members):
            line = flows.stage_name(self.flow, name, index)
            self.writes.append(Write(line, "", to_json(flows.Stage(open=sizes[index]))))
            self.add(
                stage,
                (*path, (name, index)),
                f"{name}.{index}" if index else reads,
                f"{name}.{index + 1}" if index + 1 < len(sizes) else feeds,
                line if index > first else hold,
            )


def park_floods(
    jobs: list[NewJob], task: Callable[[str], TaskRules], queue: Callable[[str, str], QueueRules | None]
) -> bytes:
    """Puts a flood of jobs for one limit straight into its line, where they stand in nobody's way."""
    limited = {}
    for lane in {job.lane for job in jobs}:
        queue_name, task_name = split_lane(lane)
        rules = task(task_name), queue(queue_name, task_name)
        if rules[0].limit or (rules[1] and rules[1].limit):
            limited[lane] = rules
    floods: dict[tuple[str, Limit], list[int]] = {}
    for index, job in enumerate(jobs if limited else ()):
        if job.lane in limited and job.state == "ready":
            floods.setdefault(limits.gates_of(*limited[job.lane], job.payload)[0], []).append(index)
    parked = [Parked(gate, limit) for (gate, limit), flood in floods.items() if len(flood) > PARK_ABOVE]
    for one in parked:
        for index in floods[one.gate, one.limit]:
            jobs[index] = replace(jobs[index], state="waiting", hold=one.gate)  # a copy, as the write may be repeated
    return lines(parked)
