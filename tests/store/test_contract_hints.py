"""The store contract: wake-up hints."""

import time

import pytest

from stoker.model.stored import Change, Head, lane_of
from stoker.store.contract import RING_GAP
from tests.support.stores import FAR_OFF, LANE, LONG_AGO, add, fork, ids, listening, move, stored, take


def next_heads(hints, lane=LANE):
    """The heads of the next hint that names the lane."""
    while not (heads := [head for head in hints.get(timeout=30) if head.lane == lane]):
        pass
    return heads


def flush(store, hints):
    """Drop the hints sent so far, and let the gap pass in which a store may leave one out."""
    store.ring([Head("flush\tflush", 0, 0.0)])
    next_heads(hints, "flush\tflush")
    time.sleep(RING_GAP * 2)


def test_every_listener_hears_of_a_job_and_can_claim_from_the_head(backend, store):
    lane = lane_of("почта 🔥", "a'b\"c")
    with listening(backend.open()) as one, listening(store) as two:
        made = add(store, 3, lane=lane, priority=-4)
        [head] = next_heads(one, lane)
        assert next_heads(two, lane) == [head]
        assert ids(backend.open().claim("w1", "t1", [(head, 9)])) == made


def test_each_way_of_making_a_job_ready_sends_a_hint(store):
    waiting = stored(store, state="waiting", hold="h")
    add(store, state="scheduled", due=LONG_AGO)
    with listening(store) as hints:

        def claim_after(write):
            flush(store, hints)
            write()
            [job] = store.claim("w1", "t1", [(next_heads(hints)[0], 9)])
            return job

        released = claim_after(lambda: store.commit(Change(moves=[move(waiting, "ready")])))
        assert claim_after(lambda: store.settle([move(released, "ready")])).id == waiting.id
        assert claim_after(lambda: store.promote(9)).due == LONG_AGO


def test_scheduled_jobs_signals_and_a_bare_ring_ask_for_a_survey(store):
    job = stored(store)
    with listening(store) as hints:
        for write in (
            lambda: add(store, state="scheduled", due=FAR_OFF),
            lambda: store.settle([move(job, "scheduled", due=FAR_OFF)]),
            lambda: store.commit(Change(signal=b"1\n")),
            lambda: store.settle([], b"2\n"),
            store.ring,
        ):
            flush(store, hints)
            write()
            assert hints.get(timeout=30) == []


def test_a_write_to_hundreds_of_lanes_still_wakes_a_listener(store):
    jobs = [stored(store, lane=lane_of("q" * 100, f"task{place}"), state="waiting", hold="h") for place in range(120)]
    with listening(store) as hints:
        flush(store, hints)
        store.commit(Change(moves=[move(job, "ready") for job in jobs]))
        assert {head.lane for head in hints.get(timeout=30)} <= {job.lane for job in jobs}


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_hint_crosses_processes(store):
    store.migrate()
    with listening(store) as hints:
        fork(lambda: add(store))()
        assert len(next_heads(hints)) == len(take(store)) == 1
