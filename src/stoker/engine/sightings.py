"""Finds what is wrong from what the store holds, so the answer is true whoever is or isn't running."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice

import msgspec
from msgspec.structs import replace

from stoker.engine import reads, schedules
from stoker.engine.catalog import Catalog
from stoker.engine.draft import Draft
from stoker.model.alerts import ALERT_QUEUE, CALLBACK, Raised, Report
from stoker.model.info import WorkerInfo
from stoker.model.options import QueueRules
from stoker.model.stored import FINAL, Head, State, split_lane
from stoker.policy import alerts
from stoker.policy.alerts import Fleet, Sighting

MAX_EXAMPLES = 20  # each costs a round trip; the rest are found by later looks
PROMOTE_BATCH = 1000


def alert_name(kind: str, subject: str) -> str:
    return f"alert:{kind}:{subject}"


class Look:
    """One reading of the store. Reports that have had their time are deleted in `draft`, if that is committed."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._store = catalog, (store := catalog.store)
        self.draft = draft = Draft(store)
        names = draft.adopt(reads.records(store, "alert:"))
        self.raised: Mapping[str, Raised] = {name: one for name in names if (one := draft.get(name, Raised))}
        self.now = store.now()  # before the workers are read, so that a slow read makes no lease look lapsed
        self.survey = store.survey()
        self.fleet = Fleet.of([worker for _, worker in reads.workers(store)], self.now)
        self._counts = store.counts()
        self._reaped = list(self._read_reaped())
        found = [*self._lost(), *self._waiting(), *self._dead(), *self._reported(), *self._schedules()]
        self.sightings = {alert_name(one.alert.kind, one.alert.subject): one for one in found}

    def callbacks(self) -> set[str]:
        """The tasks that run `@app.on_alert`, in this program's code or else in the workers'."""
        workers = self.fleet.live or self.fleet.lapsed + self._reaped
        own = {task for task in self._catalog.tasks if task.startswith(CALLBACK)}
        return own or {task for worker in workers for task in worker.tasks if task.startswith(CALLBACK)}

    def _read_reaped(self) -> Iterator[WorkerInfo]:
        for record in reads.records(self._store, "lost:") if "lost" in self.survey.next_record else ():
            if record.due > self.now:
                worker = msgspec.json.decode(record.data, type=WorkerInfo)
                worker.renewed = record.written
                yield worker

    def _lost(self) -> list[Sighting]:
        holders = self._store.holders() if self.fleet.lapsed else []
        return alerts.lost_workers(self.fleet, self._reaped, holders, self.now)

    def _heads(self) -> list[Head]:
        survey = self.survey
        # Only workers make due jobs ready, and with none left those jobs are just as stranded.
        if 0 < survey.next_job <= self.now - alerts.UNSERVED_AFTER and not self.fleet.live:
            self._store.promote(PROMOTE_BATCH)
            survey, self._counts = self._store.survey(), self._store.counts()
        exempt = {*survey.paused, ALERT_QUEUE}
        return [head for head in survey.heads if split_lane(head.lane)[0] not in exempt]

    def _waiting(self) -> list[Sighting]:
        heads, declared, draft = self._heads(), self._catalog.queues, self.draft
        draft.load(f"queue:{queue}" for head in heads if (queue := split_lane(head.lane)[0]) not in declared)

        def allowed(queue: str) -> float | None:
            return (declared.get(queue) or draft.get(f"queue:{queue}", QueueRules) or QueueRules(queue)).backlog

        found = list(alerts.backlogs(heads, self._counts, allowed, self.now))
        found += alerts.unserved(heads, self._counts, self.fleet, self.now)
        self._name_jobs(found)
        return found

    def _name_jobs(self, found: list[Sighting]) -> None:
        # Each comes with the time by which a job must have been ready to be at fault.
        wanted = [(one, one.head, self.now - one.alert.since.timestamp() + one.head.due) for one in found if one.head]
        ids = [head.id or self._made_before(head.lane, by) for _, head, by in wanted]
        jobs = {job.id: job for job in self._store.get(list(set(ids) - {""}), bodies=False)} if ids else {}
        for (one, _, by), id in zip(wanted, ids, strict=True):
            job = jobs[id] if id in jobs and jobs[id].due <= by else None
            one.alert = replace(one.alert, job_id=job.id if job else None)
            if one.alert.kind == "backlog":
                one.sure = job is not None and not alerts.came_back(job)

    def _made_before(self, lane: str, time: float) -> str:
        """A ready job, for a store whose heads name none. Ids begin with the microsecond of their making."""
        ready: list[tuple[str, State]] = [(lane, "ready")]
        ids = self._store.page(ready, f"{int(time * 1e6):013x}".ljust(24, "f"), 1) or self._store.page(ready, "", 1)
        return ids[0] if ids else ""

    def _dead(self) -> list[Sighting]:
        totals: Counter[str] = Counter()
        groups: dict[str, list[tuple[str, State]]] = {}
        for (lane, state), count in self._counts.items():
            if state == "dead":
                totals[task := split_lane(lane)[1]] += count
                groups.setdefault(task, []).append((lane, state))
        known = {task: old for task in totals if (old := self.raised.get(alert_name("dead", task)))}
        ids = [old.job_id for old in known.values() if old.job_id]
        jobs = self._store.get(ids, bodies=False) if ids else []
        examples = {split_lane(job.lane)[1]: job for job in jobs if job.state == "dead"}
        stale = [task for task in totals if task not in examples]
        stale += [task for task in examples if known[task].count != totals[task]]
        if ids := [id for task in islice(stale, MAX_EXAMPLES) for id in self._store.page(groups[task], "", 1)]:
            examples |= {split_lane(job.lane)[1]: job for job in self._store.get(ids, False) if job.state == "dead"}
        return [alerts.dead(task, count, examples.get(task), self.now) for task, count in totals.items()]

    def _reported(self) -> Iterator[Sighting]:
        draft, live = self.draft, {worker.id for worker in self.fleet.live}
        reports: dict[str, Report] = {}
        for name in draft.adopt(reads.records(self._store, "report:")):
            if not name.startswith("report:silent:"):
                if report := draft.get(name, Report):
                    reports[name] = report
            elif name.removeprefix("report:silent:") in live:
                for report in draft.get(name, list[Report]) or ():
                    reports[f"silent:{report.task}"] = alerts.join(reports.get(f"silent:{report.task}"), report)
            else:
                draft.put(name, None)
        ids = [id for report in reports.values() if report.kind == "looping" for id in report.jobs]
        unfinished = {job.id for job in self._store.get(ids, bodies=False) if job.state not in FINAL} if ids else ()
        for name, report in reports.items():
            if sighting := alerts.reported(report, unfinished, self.now):
                yield sighting
            else:
                draft.put(name, None)

    def _schedules(self) -> list[Sighting]:
        infos = schedules.describe(self._store) if "schedule" in self.survey.next_record else []
        return [sighting for info in infos if (sighting := alerts.schedule(info, self.now))]
