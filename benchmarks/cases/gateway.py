"""Jobs in over HTTP, and webhooks out."""

import asyncio
import base64
import json
import math
import os
import shutil
import sys
import time
from pathlib import Path

import aiohttp

from benchmarks import figures
from benchmarks.bench import Unavailable
from benchmarks.evidence import make
from tests.support.programs import free_port

SCRIPT = Path(__file__).parent.parent / "post.lua"
PAYLOAD = {"type": "order.paid", "data": {"id": 1234, "note": "x" * 200}}
CONNECTIONS = 100  # as many as a worker's loop has slots


def post(site, port, path, body, seconds):
    """Posts with idempotency keys over 50 connections, and returns wrk's figures."""
    if not shutil.which("wrk"):
        raise Unavailable("it needs wrk")
    flags = "-t1", "-c50", f"-d{math.ceil(seconds)}s", "-s", SCRIPT, "-H", f"Authorization: Bearer {site.key}"
    return json.loads(site.run("wrk", *flags, f"http://127.0.0.1:{port}{path}", "--", json.dumps(body)))


def ingest(bench):
    """POST /v1/jobs with idempotency keys, over 50 connections, with no worker running."""
    with bench.site() as site, site.gateway() as port:
        found = post(site, port, "/v1/jobs", {"task": "async", "args": {"job": make(0)}}, bench.seconds(3))
        bench.report("POST /v1/jobs", **found, stored=site.count("ready"))


def receiver(site, delay=0):
    """Starts one, lets the site's workers reach it, and returns its URL."""
    secret = "whsec_" + base64.b64encode(os.urandom(32)).decode()
    site.env |= {"STOKER_WEBHOOK_SECRET": secret, "STOKER_WEBHOOK_ALLOW": "127.0.0.1"}
    port = free_port()
    site.start(sys.executable, "-m", "benchmarks.receiver", port, delay).wait_for_log(" is ready")
    return f"http://127.0.0.1:{port}/hook"


async def send(url, bodies, headers=None):
    """A bare aiohttp loop. Returns the last reply."""
    left, replies = iter(bodies), [b""]

    async def keep_sending():
        for body in left:
            async with session.post(url, json=body) as response:
                replies[0] = await response.read()

    async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as session:
        await asyncio.gather(*(keep_sending() for _ in range(CONNECTIONS)))
    return replies[0]


def submit(site, port, url, count):
    """Stores webhooks by way of the gateway, which has the secret, and returns the id of one."""
    bodies, key = [{"url": url, "payload": PAYLOAD}] * count, {"Authorization": f"Bearer {site.key}"}
    return json.loads(asyncio.run(send(f"http://127.0.0.1:{port}/v1/webhooks", bodies, key)))["id"]


def deliveries(bench):
    """Signed deliveries to a loopback receiver, against a bare aiohttp loop; the receiver times both."""
    count = bench.size(10_000)
    with bench.site() as site:
        url, cpu = receiver(site), time.process_time()
        asyncio.run(send(url, [PAYLOAD] * count))
        cpu, bare = time.process_time() - cpu, figures.rate(site.evidence.read())
        bench.report("bare aiohttp", per_s=bare, cpu_us=1e6 * cpu / count)
        site.evidence.clear()
        with site.gateway() as port:
            submit(site, port, url, count)
        drain = site.drain(count)
        bench.report("Stoker", **drain.figures(), of_bare=drain.rate / bare)


def fate(site, id):
    site.wait(lambda: any(attempt.end for attempt in site.app.get(id).attempts), "the first delivery to end")
    job = site.app.get(id)
    return f"{job.state} ({job.error})" if job.error else job.state


def slow_receiver(bench):
    """POST /v1/webhooks beside a worker whose receiver answers at once, or after 4 s with a timeout of 1 s."""
    for delay in 0, 4:
        with bench.site() as site:
            url = receiver(site, delay)
            site.env |= {"STOKER_WEBHOOK_TIMEOUT": "1s"}
            site.workers()
            with site.gateway() as port:
                first = submit(site, port, url, 1)
                found = post(site, port, "/v1/webhooks", {"url": url, "payload": PAYLOAD}, bench.seconds(3))
            found |= {"received": len(site.evidence), "first_job": fate(site, first)}
            bench.report(f"receiver delayed by {delay} s", **found)
