"""When a worker may be declared lost.

After an outage every lease looks lapsed. So a lease counts only the time in which the store is known to have taken
writes: an unbroken spell of renewals, by any workers, that reaches up to now.
"""

from collections.abc import Iterable

from stoker.model.info import WorkerInfo


def renewal_period(lease: float) -> float:
    return min(1.0, lease / 5)


def late_after(lease: float) -> float:
    """A longer gap between renewals breaks the spell."""
    return 3 * renewal_period(lease)


def writable_since(workers: Iterable[WorkerInfo], now: float) -> float:
    return min((_spell(one) for one in workers if now - one.renewed <= late_after(one.lease)), default=now)


def _spell(worker: WorkerInfo) -> float:
    """A renewal that an outage held up was written before its worker knew of the gap."""
    broken = worker.renewals and worker.renewed - worker.renewals[-1] > late_after(worker.lease)
    return worker.renewed if broken else worker.writable_since


def is_lost(worker: WorkerInfo, since: float, now: float, seen_dead: bool) -> bool:
    """`seen_dead`: it ran on this machine, and its process is gone. Being late as well guards against cloned hosts."""
    if seen_dead and now - worker.renewed > late_after(worker.lease):
        return True
    return now - max(worker.renewed, since) > worker.lease
