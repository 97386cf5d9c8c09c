"""Flows as people look at them: a listing, and one flow as a tree. Of a large flow it reads only a sample."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Literal

import msgspec
from msgspec import Struct

from stoker.engine import reads
from stoker.model.details import Tallies, read_past, read_spec
from stoker.model.stored import FINAL, Job, split_lane
from stoker.policy.flows import RESULTS, Chain, Flow, Stage, chain_name, flow_name, stage_name
from stoker.store.contract import Store

SHOWN = 10
SAMPLE = 100  # jobs read from each part of a flow
MAX_READS = 100  # parts of a flow that are sampled
MAX_JOBS = 500
MAX_NOTABLE = 2000  # the newest dead jobs, and running ones, that are looked through for those of this flow
_NOTABLE = "dead", "running"

Place = tuple[str, int] | None  # a stage of a chain, or the flow itself


class Node(Struct, kw_only=True):
    """A flow or stage holds jobs and chains that run side by side. A chain holds stages that run in order."""

    kind: Literal["flow", "chain", "stage", "job"]
    name: str  # a job's task, or such as "stage 2"
    state: str  # a job's state, or a flow's, or "waiting" for a stage whose turn hasn't come
    id: str | None = None  # of a job or the flow
    counts: dict[str, int] = {}  # of every job under it: unfinished, succeeded, dead and cancelled
    tallies: Tallies = {}
    error: str | None = None
    children: "list[Node]" = []
    folded: int = 0  # jobs under it that none of its children stands for

    @property
    def size(self) -> int:
        return sum(self.counts.values())


def flows(store: Store, before: str = "") -> Iterator[tuple[str, Flow]]:
    """Each flow with its id, newest first, fetched as they are read. `before` is a flow's id."""
    after = flow_name(before) if before else ""
    while page := store.scan("flow:", after, 200, reverse=True):
        for record in page:
            if not (flow := msgspec.json.decode(record.data, type=Flow)).purging:
                yield record.name.removeprefix("flow:"), flow
        after = page[-1].name


def counts_of(stage: Stage) -> dict[str, int]:
    return {"unfinished": stage.open, "succeeded": stage.succeeded, "dead": stage.dead, "cancelled": stage.cancelled}


def first_task(store: Store, flow_id: str) -> str | None:
    """A flow has no name, so people know it by a task at its start."""
    ids = [flow_id, *(job_id for _, job_id in store.members(f"{flow_id}/", "", 1))]
    return next((split_lane(job.lane)[1] for job in store.get(ids, bodies=False)), None)


def tree(store: Store, flow_id: str, shown: int | None = SHOWN) -> Node | None:
    """No node gets more than `shown` children, and trouble comes first. None reads and shows every job."""
    record = store.read([flow_name(flow_id)]).get(flow_name(flow_id))
    if record is None or (flow := msgspec.json.decode(record.data, type=Flow)).purging:
        return None
    jobs = _every_job(store, flow_id) if shown is None else _sample(store, flow_id, flow, max(shown, SAMPLE))
    root = Node(kind="flow", name="flow", id=flow_id, state=flow.state, counts=counts_of(flow), tallies=flow.tallies)
    builder = _Builder(store, flow_id, shown)
    builder.add(jobs + store.get([flow_id], bodies=False))
    builder.fill(root, None)
    if missed := list(islice(builder.unsampled(root), MAX_READS)):
        ids = [job_id for part in missed for _, job_id in store.members(f"{flow_id}/{part}/", "", shown or SAMPLE)]
        builder.add(store.get(ids, bodies=False))
        builder.fill(root, None)
    return root


def _every_job(store: Store, flow_id: str) -> list[Job]:
    return [job for page in reads.member_pages(store, f"{flow_id}/") for job in page]


def _sample(store: Store, flow_id: str, flow: Flow, each: int) -> list[Job]:
    """The start of each part, and the dead and running jobs that may lie deeper in."""
    ids: list[str] = []
    after, whole = "", False
    for _ in range(MAX_READS):
        members = store.members(f"{flow_id}/", after, each)
        ids += [job_id for _, job_id in members]
        if whole := len(members) < each and len(ids) >= sum(counts_of(flow).values()) - 1:
            break
        if len(members) < each or len(ids) >= max(MAX_JOBS, each):
            break
        part = members[-1][0].rpartition("/")[0]
        after = f"{part}/~" if members[0][0].startswith(f"{part}/") else members[-1][0]
    ids += [job_id for _, job_id in store.members(f"{flow_id}/{RESULTS}/", "", each)]
    jobs = {job.id: job for job in store.get(list(set(ids)), bodies=False)}
    lanes = {job.lane for job in jobs.values()}
    for state in () if whole else _NOTABLE:
        groups = [group for group in store.counts() if group[1] == state and group[0] in lanes]
        others = store.page(groups, "", MAX_NOTABLE) if groups else []
        own = (job for job in store.get(others, bodies=False) if read_spec(job.spec).flow == flow_id)
        jobs |= {job.id: job for job in islice(own, each)}
    return list(jobs.values())


class _Outline(Struct):
    at: int  # the stage whose turn it is
    total: Stage
    kept: dict[int, Stage]


_read_stage = msgspec.json.Decoder(Stage).decode


class _Builder:
    def __init__(self, store: Store, flow_id: str, shown: int | None) -> None:
        self._store, self._flow, self._shown = store, flow_id, shown
        # What lies directly in each place: jobs by id, and chains by name, each with the id that sorts it.
        self._inside: dict[Place, dict[str, tuple[str, Job | None]]] = defaultdict(dict)
        self._chains: dict[str, _Outline] = {}
        self._parts: dict[int, str] = {}  # by a stage node's identity, the part that holds its results

    def add(self, jobs: list[Job]) -> None:
        names = set()
        for job in jobs:
            place: Place = None
            for name, index in read_spec(job.spec).path:
                self._inside[place].setdefault(name, (job.id, None))
                place = name, index
                names.add(name)
            self._inside[place][job.id] = job.id, job
        records = self._store.read([chain_name(self._flow, name) for name in names - self._chains.keys()])
        chains = {name.partition("/")[2]: msgspec.json.decode(one.data, type=Chain) for name, one in records.items()}
        wanted = {name: [stage_name(self._flow, name, at) for at in range(one.size)] for name, one in chains.items()}
        records = self._store.read([stage for stages in wanted.values() for stage in stages])
        for name, chain in chains.items():
            stages = [_read_stage(records[stage].data) if stage in records else Stage() for stage in wanted[name]]
            # Stages are a flow's outline, so more of them are kept than of a group's members.
            urgency = [(not stage.dead, at != chain.at) for at, stage in enumerate(stages)]
            kept = {at: stages[at] for at in _most_urgent(urgency, self._shown and 5 * self._shown)}
            self._chains[name] = _Outline(chain.at, _sum(stages), kept)

    def unsampled(self, node: Node) -> Iterator[str]:
        """The parts that hold the jobs of stages that are shown empty."""
        if node.folded and not node.children and id(node) in self._parts:
            yield self._parts[id(node)]
        for child in node.children:
            yield from self.unsampled(child)

    def fill(self, node: Node, place: Place) -> Node:
        children = []
        for name, (_, job) in sorted(self._inside.get(place, {}).items(), key=lambda entry: entry[1][0]):
            if job:
                children.append(_job_node(job))
            elif name in self._chains:  # or it has just been purged
                children.append(self._chain(name, node.state == "waiting"))
        urgency = [(not child.counts["dead"], child.state != "running") for child in children]
        return _adopt(node, [children[at] for at in _most_urgent(urgency, self._shown)])

    def _chain(self, name: str, waiting: bool) -> Node:
        outline, children = self._chains[name], []
        for at, stage in outline.kept.items():
            child = _stage_node("stage", f"stage {at + 1}", stage, waiting or at > outline.at)
            children.append(self.fill(child, (name, at)))
            self._parts[id(child)] = f"{name}.{at + 1}"
        return _adopt(_stage_node("chain", "chain", outline.total, waiting), children)


def _most_urgent(urgency: list[tuple[bool, bool]], most: int | None) -> list[int]:
    """The places of the lowest so many, in their own order."""
    return sorted(sorted(range(len(urgency)), key=urgency.__getitem__)[:most])


def _adopt(node: Node, children: list[Node]) -> Node:
    node.children, node.folded = children, max(0, node.size - sum(child.size for child in children))
    return node


def _sum(stages: list[Stage]) -> Stage:
    total = Stage()
    for stage in stages:
        total.open += stage.open
        total.succeeded += stage.succeeded
        total.dead += stage.dead
        total.cancelled += stage.cancelled
        for tally, amount in stage.tallies.items():
            total.tallies[tally] = total.tallies.get(tally, 0) + amount
    return total


def _stage_node(kind: Literal["chain", "stage"], name: str, stage: Stage, waiting: bool) -> Node:
    flow = Flow(open=stage.open, dead=stage.dead, cancelled=stage.cancelled)
    state = "waiting" if waiting and stage.open else flow.state
    return Node(kind=kind, name=name, state=state, counts=counts_of(stage), tallies=stage.tallies)


def _job_node(job: Job) -> Node:
    past = read_past(job.past)
    return Node(
        kind="job",
        name=split_lane(job.lane)[1],
        id=job.id,
        state=job.state,
        counts=counts_of(Stage()) | {job.state if job.state in FINAL else "unfinished": 1},
        tallies=past.tallies or {},
        error=past.error or None,
    )
