"""Which fault, if any, the promises accept as the cause of an interruption."""

import math

from tests.chaos.faults import CUTS

CRASHES = ("lost", "stale", "crashed")  # five of these kill a job
_CHILD_KILLS = ("kill child",)
_TERMS = ("term worker", "term worker and children")
_CAUSES = {
    "crashed": _CHILD_KILLS,
    # A shared child is also killed when a job in it can't be stopped in time, or when it shuts down frozen.
    "interrupted": (*_CHILD_KILLS, "stop child", *CUTS, *_TERMS),
    "handed_back": (*_TERMS, "term child"),
}


class Excuses:
    def __init__(self, evidence):
        self._evidence, self._lease = evidence, evidence.lease
        self._struck = {}
        for fault in evidence.faults:
            self._struck.setdefault(fault.pid, []).append(fault)

    def _silences(self, worker):
        """The spells in which this worker, and not the whole store, may have missed a lease's worth of renewals."""
        for fault in self._struck.get(worker, ()):
            if fault.kind in CUTS and fault.seconds > self._lease / 2:
                yield fault.start, fault.end + self._lease
            elif fault.kind == "kill worker" or (fault.kind in _TERMS and self._could_not_leave(fault)):
                yield fault.start, math.inf

    def _could_not_leave(self, term):
        """A worker that shuts down while it can't write leaves its jobs to be recovered."""
        for fault in self._evidence.faults:
            # On SQLite, a process that is frozen in mid-write holds the only lock.
            locks = self._evidence.store == "sqlite" and fault.kind.startswith("stop")
            outage = locks or fault.kind in ("restart store", "lock store")
            if outage and fault.start < term.end and term.start < fault.end + 1:
                return True
            if fault.kind == "partition" and fault.pid == term.pid and term.start < fault.end + self._lease:
                return True
        return False

    def lost_lease(self, worker, time):
        return any(start <= time <= end for start, end in self._silences(worker))

    def interruption(self, worker, outcome, start, end):
        """An attempt may end a little before the fault that keeps its ending from the store."""
        if outcome in ("lost", "stale"):
            return any(first <= end + self._lease and start <= last for first, last in self._silences(worker))
        return any(
            # A child turns its first failure after a SIGTERM into a hand-back, however much later that comes.
            fault.start <= end + 1 and (start <= fault.end + self._lease or fault.kind == "term child")
            for fault in self._struck.get(worker, ())
            if fault.kind in _CAUSES.get(outcome, ())
        )

    def cut_off_at(self, run):
        """When a run stopped counting against its limit: its worker lost its lease while frozen or partitioned."""
        return min(
            (
                time
                for fault in self._struck.get(run.worker, ())
                if fault.kind in CUTS and run.start <= fault.end + self._lease
                for worker, time in self._evidence.losses
                if worker == run.worker and fault.start <= time <= fault.end + self._lease
            ),
            default=math.inf,
        )
