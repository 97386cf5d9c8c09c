"""Deliveries per second to a loopback receiver: one Stoker worker, beside a bare aiohttp loop. Prints JSON.

    python benchmarks/webhooks.py [--url STORE] [--jobs 20000] [--hosts 1]

The receiver times both, from its first request to its last. STOKER_WEBHOOK_ settings pass through to the worker.
"""

import argparse
import asyncio
import base64
import json
import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from multiprocessing.connection import Connection

import aiohttp
import psutil
from aiohttp import web

from stoker import Stoker

PAYLOAD = {"type": "order.paid", "data": {"id": 1234, "note": "x" * 200}}
CONNECTIONS = 100  # as many as a worker's loop has slots
PATIENCE = 300


def receive(listeners: list[socket.socket], jobs: int, pipe: Connection) -> None:
    """Reports the rate of each run of so many requests."""
    count, first = 0, 0.0

    async def handle(request: web.BaseRequest) -> web.Response:
        nonlocal count, first
        await request.read()
        count, first = count + 1, first if count else time.perf_counter()
        if count == jobs:
            pipe.send((jobs - 1) / (time.perf_counter() - first))
            count = 0
        return web.Response(text="ok")

    async def serve() -> None:
        server = web.Server(handle, access_log=None)
        for listener in listeners:
            await asyncio.get_running_loop().create_server(server, sock=listener, backlog=1024)
        await asyncio.Event().wait()

    asyncio.run(serve())


async def send_bare(urls: list[str]) -> None:
    left = iter(urls)

    async def send() -> None:
        for url in left:
            async with session.post(url, json=PAYLOAD) as response:
                await response.read()

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(send() for _ in range(CONNECTIONS)))


def rate(pipe: Connection) -> float:
    if not pipe.poll(PATIENCE):
        sys.exit(f"the receiver had not had all its requests after {PATIENCE} s")
    return float(pipe.recv())


def send_with_stoker(urls: list[str], store: str, pipe: Connection) -> tuple[float, float, float]:
    """The rate, and the CPU seconds of the supervisor and of its children."""
    os.environ.update(
        STOKER_URL=store,
        STOKER_NAMESPACE=f"bench_{uuid.uuid4().hex[:8]}",
        STOKER_WEBHOOK_SECRET="whsec_" + base64.b64encode(os.urandom(32)).decode(),
        STOKER_WEBHOOK_ALLOW="127.0.0.1",
    )
    app = Stoker()
    app.enqueue_many(app.webhook(url, PAYLOAD) for url in urls)
    command = [sys.executable, "-m", "stoker", "worker", "stoker.client.relay", "--log-level", "warning"]
    with subprocess.Popen(command) as worker:
        try:
            measured, process = rate(pipe), psutil.Process(worker.pid)
            cpu = sum(process.cpu_times()[:2]), sum(sum(child.cpu_times()[:2]) for child in process.children())
        finally:
            worker.terminate()
    if (succeeded := app.counts()["webhooks"]["succeeded"]) != len(urls):
        sys.exit(f"only {succeeded} of {len(urls)} jobs succeeded")
    app.delete_many(state="succeeded")
    return measured, *cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--url", help="the store; by default a temporary SQLite file")
    parser.add_argument("--jobs", type=int, default=20_000)
    parser.add_argument("--hosts", type=int, default=1, help="ports of the receiver, each of which counts as a host")
    options = parser.parse_args()
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(options.hosts)]
    urls = [f"http://127.0.0.1:{listeners[n % options.hosts].getsockname()[1]}/hook" for n in range(options.jobs)]
    pipe, far_end = multiprocessing.Pipe(duplex=False)
    context = multiprocessing.get_context("spawn")
    context.Process(target=receive, args=(listeners, options.jobs, far_end), daemon=True).start()
    start = time.process_time()
    asyncio.run(send_bare(urls))
    bare, bare_cpu = rate(pipe), time.process_time() - start
    with tempfile.TemporaryDirectory() as folder:
        store = options.url or f"sqlite:///{folder}/jobs.db"
        stoker, supervisor_cpu, child_cpu = send_with_stoker(urls, store, pipe)
    cpu = {"bare": bare_cpu, "supervisor": supervisor_cpu, "child": child_cpu}
    report = {
        "store": store.partition(":")[0],
        "jobs": options.jobs,
        "hosts": options.hosts,
        "bare_per_second": round(bare),
        "stoker_per_second": round(stoker),
        "ratio": round(stoker / bare, 2),
        "cpu_microseconds_each": {name: round(1e6 * spent / options.jobs) for name, spent in cpu.items()},
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
