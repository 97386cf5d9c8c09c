"""The store contract in its plainest form, for real stores to be compared with."""

from collections import Counter

from msgspec.structs import replace

from stoker.model.errors import QueueFull
from stoker.model.stored import FINAL, PENDING, Job, split_lane
from stoker.store.contract import Conflict


def comparable(job):
    """The job without what a store stamps, or need not keep."""
    job = replace(job, created=0.0)
    if job.state in FINAL:
        return job
    return replace(job, worker=job.worker if job.state == "running" else "", started=0.0, ended=0.0, result=b"")


class Reference:
    def __init__(self):
        self.jobs = {}
        self.purge_at = {}
        self.members = {}
        self.notes = {}
        self.records = {}  # name: (version, data, due)
        self.signals = []

    def commit(self, change, handled):
        """`handled` gives the places of the change's handled signals."""
        if (
            any(job.id in self.jobs for job in change.jobs)
            or not all(map(self._fence_holds, change.moves))
            or any(write.expect not in (None, self.records.get(write.name, [""])[0]) for write in change.writes)
        ):
            raise Conflict
        after = {job.id: (job.lane, job.state) for job in [*self.jobs.values(), *change.jobs]}
        after |= {move.job.id: (move.job.lane, move.state) for move in change.moves}
        pending = Counter(split_lane(lane)[0] for lane, state in after.values() if state in PENDING)
        if any(pending[queue] > cap for queue, cap in change.caps.items()):
            raise QueueFull

        for new in change.jobs:
            fixed = (new.id, new.lane, new.priority, 0.0, new.spec, new.payload)
            self.jobs[new.id] = Job(*fixed, new.state, "", new.due, hold=new.hold)
            self.members[new.id] = new.member
        for write in change.writes:
            self.records.pop(write.name, None)
            if write.data is not None:
                self.records[write.name] = (change.version, write.data, write.due)
        self.signals = [data for place, data in enumerate(self.signals) if place not in handled]
        self.settle(change.moves, change.signal)

    def settle(self, moves, signal):
        refused = [move.job.id for move in moves if not self._fence_holds(move)]
        applied = [move for move in moves if move.job.id not in refused]
        for move in applied:
            job_id = move.job.id
            changing = ("state", "token", "due", "past", "hold", "worker", "started", "ended", "result")
            self.jobs[job_id] = replace(self.jobs[job_id], **{name: getattr(move, name) for name in changing})
            self.purge_at[job_id] = move.purge_at
            self.notes.setdefault(job_id, {}).update(move.notes)
            if move.state is None:
                self._delete(job_id)
        if joined := b"".join(move.signal for move in applied) + signal:
            self.signals.append(joined)
        return refused

    def claimable(self, lane, priority):
        if f"pause:{split_lane(lane)[0]}" in self.records:
            return []
        return [job.id for job in self.where("ready") if (job.lane, job.priority) == (lane, priority)]

    def start(self, job_id, worker, token):
        self.jobs[job_id] = replace(self.jobs[job_id], state="running", worker=worker, token=token)

    def promote(self, now, limit):
        ripe = [job for job in self.where("scheduled") if job.due <= now][:limit]
        self.jobs |= {job.id: replace(job, state="ready") for job in ripe}
        return len(ripe)

    def purge(self, now):
        expired = [job.id for state in FINAL for job in self.where(state) if 0 < self.purge_at[job.id] <= now]
        for job_id in expired:
            self._delete(job_id)
        return len(expired)

    def annotate(self, job_id, token, notes):
        if job_id not in self.jobs or token not in (None, self.jobs[job_id].token):
            return [job_id]
        self.notes.setdefault(job_id, {}).update(notes)
        return []

    def where(self, state):
        return sorted((job for job in self.jobs.values() if job.state == state), key=lambda job: (job.due, job.id))

    def _fence_holds(self, move):
        job = self.jobs.get(move.job.id)
        return job is not None and (job.state, job.token) == (move.job.state, move.job.token)

    def _delete(self, job_id):
        for table in (self.jobs, self.purge_at, self.members, self.notes):
            table.pop(job_id, None)
