"""`python -m benchmarks.peers.produce QUEUE bulk|one|trickle COUNT`: enqueues, and prints the seconds spent.

Each `with_QUEUE` module has `senders()`, which gives a call for one job, and one for many or None.
"""

import asyncio
import importlib
import inspect
import os
import sys
import time

import uvloop

from benchmarks.evidence import TRICKLE_GAP, batches, make


async def produce(queue, mode, count):
    payload = int(os.environ["BENCH_PAYLOAD"])
    one, many = await importlib.import_module(f"benchmarks.peers.with_{queue}").senders()
    if mode == "bulk" and many:
        send, items = many, ([make(number, payload) for number in numbers] for numbers in batches(count, payload))
    else:
        send, items = one, (make(number, payload) for number in range(count))
    start = time.perf_counter()
    for item in items:
        if inspect.isawaitable(sent := send(item)):
            await sent
        if mode == "trickle":
            await asyncio.sleep(TRICKLE_GAP)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    uvloop.run(produce(sys.argv[1], sys.argv[2], int(sys.argv[3])))
