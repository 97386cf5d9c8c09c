"""Draws a mixed load from a seed, and submits it through Python and HTTP as a careful caller would."""

import contextlib
import http.client
import json
import random
import time

from stoker import EnqueueUnknown, StoreUnavailable, chain, group
from tests.chaos.app import BROOD, brood_of, now
from tests.chaos.fleet import API_KEY

BATCH = 50
PATIENCE = 180
ACCOUNTS = 12
WEIGHTS = {"quick": 520, "plain": 220, "slow": 35, "flaky": 40, "doomed": 10, "limited": 40, "charge": 6}


def draw(store, seed, count, lease):
    """Requests, in the shapes that the HTTP API takes, that make at least `count` jobs."""
    chance, made = random.Random(f"load {seed}"), 0
    weights = {task: weight for task, weight in WEIGHTS.items() if task != "charge" or store != "redis"}

    def job(task, **args):
        nonlocal made
        made += 1
        return {"task": task, "args": {"label": f"job-{made}", **args}}

    def any_job():
        (task,) = chance.choices(list(weights), list(weights.values()))
        if task == "slow":
            return job(task, seconds=lease * (1.5 if chance.random() < 0.02 else chance.uniform(0.01, 0.2)))
        if task == "limited":
            return job(task, account=chance.randrange(ACCOUNTS), seconds=chance.uniform(0, 0.4))
        if task == "plain" and chance.random() < 0.02:
            return job(task, seconds=0.3)
        return job(task) | ({"delay": chance.uniform(0.1, 2)} if chance.random() < 0.03 else {})

    def flow():
        nonlocal made
        made += BROOD
        first = job("slow", seconds=chance.uniform(0, 0.5))
        middle = {"group": [any_job() for _ in range(chance.randint(1, 8))]}
        return {"chain": [first, middle, job("gather"), job("parent"), job("gather")]}

    requests = []
    while made < count:
        if len(requests) % 200 == 0:  # enough at once to press on both limits
            crowd = [job("limited", account=0, seconds=0.05) for _ in range(10)]
            requests.append({"jobs": crowd + [job("paced") for _ in range(BATCH)]})
        requests += [{"jobs": [any_job() for _ in range(BATCH)]}, any_job(), flow()]
    return requests


def _members(request):
    parts = request.get("jobs") or request.get("chain") or request.get("group")
    return [job for part in parts for job in _members(part)] if parts else [request]


def _stages(request):
    stages = []
    for part in request["chain"]:
        stages.append([job["args"]["label"] for job in _members(part)])
        if part.get("task") == "parent":
            stages.append(brood_of(part["args"]["label"]))
    return stages


def submit(send, requests, began, length, evidence, on_accepted):
    """Spreads the requests over `length` seconds. `send` gives the ids, or None if it must be called again."""
    for place, request in enumerate(requests):
        time.sleep(max(0.0, began + length * place / len(requests) - now()))
        asked, attempt = now(), send(request)
        while (ids := attempt()) is None:
            assert now() < asked + PATIENCE, f"a request was not accepted in {PATIENCE} s"
            time.sleep(0.1)
        jobs = _members(request)
        if "chain" in request:
            evidence.flows[ids[0]], ids = _stages(request), [None] * len(jobs)
        for job, id in zip(jobs, ids, strict=True):
            evidence.accepted[job["args"]["label"]] = id
            if "delay" in job:
                evidence.not_before[job["args"]["label"]] = asked + job["delay"]
            if id:
                on_accepted(job["task"], id)


def through_python(app):
    def build(part):
        if "task" in part:
            return app.job(part["task"], **part["args"]).options(delay=part.get("delay"))
        return chain(*map(build, part["chain"])) if "chain" in part else group(map(build, part["group"]))

    def send(request):
        work = [build(part) for part in request.get("jobs", [request])]

        def attempt():
            nonlocal work
            try:
                return [handle.id for handle in app.enqueue_many(work)]
            except EnqueueUnknown as error:
                work = error.jobs
            except StoreUnavailable:
                pass  # nothing was written
            return None

        return attempt

    return send


def through_http(gateway, problems):
    def send(request):
        path = "/v1/jobs/batch" if "jobs" in request else "/v1/flows" if "chain" in request else "/v1/jobs"
        headers = {"Authorization": f"Bearer {API_KEY}", "Idempotency-Key": _members(request)[0]["args"]["label"]}

        def attempt():
            if not (address := gateway.address()):
                return None
            try:
                with contextlib.closing(http.client.HTTPConnection(*address, timeout=2)) as connection:
                    connection.request(
                        "POST", path, json.dumps(request), headers | {"Content-Type": "application/json"}
                    )
                    response = connection.getresponse()
                    status, body = response.status, response.read()
            except (OSError, http.client.HTTPException):
                return None
            if status >= 500:
                if status != 503:
                    problems.append(f"gateway: {path} answered {status}: {body[:500]}")
                return None
            assert status in (200, 202, 409), f"{path} answered {status}: {body[:500]}"
            reply = json.loads(body)
            return [one["id"] for one in reply.get("jobs", [reply])]

        return attempt

    return send
