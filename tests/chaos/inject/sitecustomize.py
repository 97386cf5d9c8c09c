"""Loaded by every process that the chaos run starts. It skews the clock, and breaks the store when asked to."""

import itertools
import mmap
import os
import struct
import time


def _skew_clock(path):
    """The run can step the clock at any moment, by writing a new shift to the file."""
    with open(path, "rb") as file:
        shared = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    real, real_ns = time.time, time.time_ns
    time.time = lambda: real() + struct.unpack("i", shared)[0]
    time.time_ns = lambda: real_ns() + struct.unpack("i", shared)[0] * 10**9


def _break_fencing(store_class):
    """A success is written whoever holds the job now."""
    settle = store_class.settle

    def unfenced(store, moves, signal=b""):
        current = {job.id: job for job in store.get([move.job.id for move in moves], False)}
        for move in moves:
            if move.state == "succeeded":
                move.job = current[move.job.id]
        return settle(store, moves, signal)

    store_class.settle = unfenced


def _break_acknowledgement(store_class):
    """Some enqueues are acknowledged and never stored, and some successes put their job back."""
    commit, settle, commits, successes = store_class.commit, store_class.settle, itertools.count(), itertools.count()

    def forgetful_commit(store, change):
        if not (change.jobs and not change.handled and next(commits) % 3 == 1):
            commit(store, change)

    def forgetful_settle(store, moves, signal=b""):
        for move in moves:
            if move.state == "succeeded" and not move.signal and next(successes) % 10 == 1:
                move.state, move.purge_at = "ready", 0.0
        return settle(store, moves, signal)

    store_class.commit, store_class.settle = forgetful_commit, forgetful_settle


_skew_clock(os.environ["CHAOS_CLOCK"])
if broken := os.environ.get("CHAOS_BREAK"):
    from stoker.store import open_store

    breaker = {"fencing": _break_fencing, "acknowledgement": _break_acknowledgement}[broken]
    breaker(type(open_store(os.environ["STOKER_URL"])))
