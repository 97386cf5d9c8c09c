"""Applies signals to flows: counts members, opens the stages whose turn has come, revives and purges."""

from collections.abc import Sequence

from stoker.engine.catalog import Catalog
from stoker.engine.draft import Draft
from stoker.model.details import Path, read_past, read_spec
from stoker.model.signals import Grew, Moved, Ordered, read_signals
from stoker.model.stored import Job, Move, Write
from stoker.policy import outcomes
from stoker.policy.flows import Chain, Flow, Stage, chain_name, flow_name, judge, longest, stage_name

PAGE = 1000
BUDGET = 2000  # about the most jobs that one pass moves


class FlowPass:
    """Every flow that it touches has its own record rewritten, so two passes over one flow can't both commit."""

    def __init__(self, draft: Draft, catalog: Catalog, now: float) -> None:
        self._draft, self._catalog, self._now = draft, catalog, now
        self._flows: dict[str, Flow] = {}
        self._chains: dict[tuple[str, str], Chain] = {}
        self._grown: set[str] = set()
        self._budget = BUDGET

    def run(self, signals: Sequence[Moved | Grew | Ordered], due_flows: list[str], due_chains: list[str]) -> None:
        places = {(one.flow, () if isinstance(one, Ordered) else one.path) for one in signals}
        chains = [
            (flow, chain) for flow, _, chain in (name.removeprefix("chain:").partition("/") for name in due_chains)
        ]
        self._load(places | {(flow, ()) for flow, _ in chains})
        for signal in signals:
            if isinstance(signal, Moved):
                self._count(signal, revive=True)
            elif isinstance(signal, Grew):
                self._grow(signal)
            else:
                self._obey(signal)
        for name in due_flows:
            self._flow(name.removeprefix("flow:"))
        for flow_id, chain in chains:
            if self._flow(flow_id):
                self._chain(flow_id, chain)
        self._advance()
        self._open_lines()
        for flow_id, flow in list(self._flows.items()):
            if flow.reviving and self._budget > 0:
                self._revive(flow_id, flow)
        self._advance()
        self._save()

    def _load(self, places: set[tuple[str, Path]]) -> None:
        names = []
        for flow, path in places:
            names.append(flow_name(flow))
            for chain, index in path:
                names += chain_name(flow, chain), stage_name(flow, chain, index), stage_name(flow, chain, index + 1)
        self._draft.load(names)

    def _flow(self, flow_id: str) -> Flow | None:
        if flow_id not in self._flows and (flow := self._draft.get(flow_name(flow_id), Flow)):
            self._flows[flow_id] = flow
        return self._flows.get(flow_id)

    def _chain(self, flow_id: str, name: str) -> Chain:
        if (flow_id, name) not in self._chains:
            self._chains[flow_id, name] = self._draft.get(chain_name(flow_id, name), Chain) or Chain(0)
        return self._chains[flow_id, name]

    def _stage(self, flow_id: str, chain: str, index: int, changing: bool = False) -> Stage:
        name = stage_name(flow_id, chain, index)
        stage = self._draft.get(name, Stage) or Stage()
        if changing:
            self._draft.put(name, stage)
        return stage

    def _count(self, moved: Moved, revive: bool) -> None:
        flow = self._flow(moved.flow)
        if not flow or flow.purging:
            return
        flow.count(moved)
        reopened = moved.was != "open"
        for name, index in moved.path:
            self._stage(moved.flow, name, index, changing=True).count(moved)
            chain = self._chain(moved.flow, name)
            if reopened:
                chain.rewind(index)
        if reopened and revive:
            flow.stopped = flow.stopped and moved.now != "open"
            flow.opening = True
            if flow.skipped and not flow.stopped:
                flow.reviving, flow.cursor = flow.reviving or "skipped", ""

    def _grow(self, grew: Grew) -> None:
        flow = self._flow(grew.flow)
        if not flow:  # the job that began it counts as a member, and its success is the next signal
            flow = self._flows[grew.flow] = Flow(open=1, created=self._now, keep=grew.keep)
        flow.open += len(grew.jobs)
        flow.keep, flow.keep_until = longest([flow.keep, grew.keep]), max(flow.keep_until, grew.keep_until)
        for name, index in grew.path:
            self._stage(grew.flow, name, index, changing=True).open += len(grew.jobs)
        if flow.stopped:
            flow.opening = True
            self._grown.add(grew.flow)
            for job in grew.jobs:
                job.state, job.hold = "waiting", flow_name(grew.flow)
        self._draft.change.jobs += grew.jobs
        self._draft.change.writes += grew.writes

    def _obey(self, ordered: Ordered) -> None:
        flow = self._flow(ordered.flow)
        if not flow or flow.purging:
            return
        if ordered.order == "stop":
            flow.stopped, flow.reviving, flow.opening = True, "", True
        elif ordered.order == "resume":
            flow.stopped, flow.reviving, flow.cursor = False, "all", ""
        else:
            flow.forgotten += 1

    def _advance(self) -> None:
        for (flow_id, name), chain in self._chains.items():
            chain.advance(lambda index: self._stage(flow_id, name, index))  # noqa: B023

    def _open_lines(self) -> None:
        """Lines stay shut while jobs are being revived, since the cursors aren't final until all are back."""
        own = {
            flow_name(flow_id): flow
            for flow_id, flow in self._flows.items()
            if flow.opening and not flow.reviving and flow_id not in self._grown
        }
        wanted = dict.fromkeys(own, PAGE)
        stages = [
            (chain, index, stage_name(flow_id, name, index))
            for (flow_id, name), chain in self._chains.items()
            if not self._flows[flow_id].reviving
            for index in chain.unopened[:PAGE]
        ]
        self._draft.load(line for _, _, line in stages)
        for _, _, line in stages:
            if self._budget > 0:
                wanted[line] = min(PAGE, (self._draft.get(line, Stage) or Stage()).open + 1)
                self._budget -= wanted[line]
        found = self._draft.store.lines(wanted) if wanted else {}
        emptied = {line for line, count in wanted.items() if len(found.get(line, ())) < count}
        for line in emptied & own.keys():
            own[line].opening = False
        for chain, index, line in stages:
            if line in emptied and index == chain.opened + 1:
                chain.opened = index
        self._release([job for jobs in found.values() for job in jobs])

    def _release(self, jobs: list[Job]) -> None:
        specs = [read_spec(job.spec) for job in jobs]
        self._draft.load(chain_name(spec.flow, name) for spec in specs for name, _ in spec.path)
        for job, spec in zip(jobs, specs, strict=True):
            chains = [self._draft.get(chain_name(spec.flow, name), Chain) or Chain(0) for name, _ in spec.path]
            verdict = "skip" if self._flows[spec.flow].stopped else judge(spec.path, chains)
            if verdict == "skip":
                self._flows[spec.flow].skipped = True
                move = outcomes.cancel(job, self._now, self._catalog.rules_of(job), skipped=True)
            elif verdict == "go":
                due = max(self._now + spec.delay, job.due)
                move = Move(job, "scheduled" if due > self._now else "ready", job.token, due, job.past)
            else:
                move = Move(job, "waiting", job.token, job.due, job.past, stage_name(spec.flow, *verdict))
            self._draft.change.moves.append(move)

    def _members(self, flow_id: str, after: str) -> tuple[list[Job], str]:
        """A page of the flow's jobs, and the cursor for the next if there may be one."""
        members = self._draft.store.members(f"{flow_id}/", after, PAGE)
        self._budget -= len(members) + 10
        jobs = self._draft.store.get([job_id for _, job_id in members], bodies=False) if members else []
        return jobs, members[-1][0] if len(members) == PAGE else ""

    def _revive(self, flow_id: str, flow: Flow) -> None:
        jobs, flow.cursor = self._members(flow_id, flow.cursor)
        moves = [
            outcomes.retry(job, self._now)
            for job in jobs
            if job.state in ("dead", "cancelled") and (flow.reviving == "all" or read_past(job.past).skipped)
        ]
        # Counted here and now: as signals, they would set off another revival.
        signals = [one for move in moves for one in read_signals(move.signal) if isinstance(one, Moved)]
        self._load({(flow_id, moved.path) for moved in signals})
        for move, moved in zip(moves, signals, strict=True):
            move.signal = b""
            self._count(moved, revive=False)
        self._draft.change.moves += moves
        if not flow.cursor:
            flow.reviving, flow.opening = "", True

    def _purge(self, flow_id: str) -> bool:
        """Deletes a page of the flow, and says whether nothing else is left."""
        store, change = self._draft.store, self._draft.change
        jobs, more = self._members(flow_id, "")
        if not more:
            records = store.scan(f"stage:{flow_id}/", limit=PAGE) + store.scan(f"chain:{flow_id}/", limit=PAGE)
            change.writes += [Write(record.name, None, None) for record in records]
            self._budget -= len(records)
            if len(records) < PAGE:
                jobs += store.get([flow_id], bodies=False)
            else:
                more = "records"
        change.moves += [Move(job, None, "", 0.0) for job in jobs]
        return not more

    def _save(self) -> None:
        busy = {flow_id for flow_id, _ in self._chains}
        for (flow_id, name), chain in self._chains.items():
            if chain.size:
                self._draft.put(chain_name(flow_id, name), chain, self._now if chain.unopened else 0.0)
        for flow_id, flow in self._flows.items():
            flow.ended = 0.0 if flow.state == "running" else flow.ended or self._now
            due = flow.due(self._now)
            if 0 < due <= self._now and flow.ended and not flow.opening and flow_id not in busy and self._budget > 0:
                flow.purging = True
                if self._purge(flow_id):
                    self._draft.put(flow_name(flow_id), None)
                    continue
            self._draft.put(flow_name(flow_id), flow, due)
