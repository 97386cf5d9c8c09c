"""Draws faults from a seed, and strikes them. Each target suffers one at a time, and all targets at once."""

import contextlib
import random
import signal
import sqlite3
import time
from dataclasses import dataclass

import psutil

from tests.chaos.app import now

GAP = 0.6  # the mean time between faults
RESTART_TIME = 2.5
MAX_LATENCY = 0.3
SKEW = 300

ANYWHERE = {
    "kill child": 10,
    "term child": 4,
    "stop child": 5,
    "kill worker": 7,
    "term worker": 5,
    "term worker and children": 3,
    "stop worker": 5,
    "stop worker and children": 3,
    "kill gateway": 3,
    "term gateway": 2,
    "stop gateway": 2,
}
NETWORKED = {"restart store": 3, "drop replies": 20, "latency": 7, "skew clock": 6, "partition": 7}
WEIGHTS = {
    "sqlite": ANYWHERE | {"lock store": 2},
    "postgres": ANYWHERE | NETWORKED,
    "redis": ANYWHERE | NETWORKED,
    "dispatch": ANYWHERE | NETWORKED | {"wipe dispatch": 3},
}
CUTS = ("stop worker", "stop worker and children", "partition")


@dataclass
class Fault:
    kind: str
    target: str
    at: float  # from the start of the run
    seconds: float
    chance: float = 0.0  # from 0 to 1; it settles whatever else the fault must choose
    # Filled in when it strikes:
    pid: int = 0  # the target's
    start: float = 0.0
    end: float = 0.0


def draw(store, seed, count, workers, lease):
    """Every kind comes up once before any comes up twice."""
    chance, weights = random.Random(f"faults {seed}"), WEIGHTS[store]
    kinds = chance.sample(list(weights), len(weights)) + chance.choices(list(weights), list(weights.values()), k=count)
    plan, free, at = [], {}, 0.0
    for kind in kinds[:count]:
        at += chance.expovariate(1 / GAP)
        targets = _targets(kind, workers)
        at = max(at, min(free.get(target, 0) for target in targets))
        target = chance.choice([target for target in targets if free.get(target, 0) <= at])
        plan.append(Fault(kind, target, at, _length(kind, chance, lease), chance.random()))
        free[target] = at + plan[-1].seconds + (RESTART_TIME if kind.startswith(("kill", "term")) else 1)
    return plan


def _targets(kind, workers):
    if kind.endswith("gateway"):
        return ["gateway"]
    if kind.endswith(("store", "dispatch")):
        return ["store"]
    if kind in ("drop replies", "latency"):
        return [*workers, "gateway", "producer"]
    return [*workers, "gateway"] if kind == "skew clock" else workers


def _length(kind, chance, lease):
    if kind in CUTS:  # well short of the lease, around its end, or well past it
        return lease * chance.choice([chance.uniform(0.1, 0.3), chance.uniform(0.9, 1.3), 1.6])
    if kind in ("restart store", "lock store") and chance.random() < 0.2:
        return 1.2 * lease
    return 0.0 if kind.startswith(("kill", "term", "skew")) else chance.uniform(0.05, 0.3) * lease


def strike(fleet, faults, began):
    """Strikes one target's faults in turn. Returns what went wrong with the target itself."""
    problems = []
    for fault in faults:
        time.sleep(max(0.0, began + fault.at - now()))
        if node := fleet.nodes.get(fault.target):
            problems += revive(node)
            fault.pid = node.command.pid
        fault.start = now()
        if fault.target == "store":
            _strike_store(fleet.site, fault)
        elif fault.kind == "skew clock":
            node.skew(SKEW if fault.chance < 0.5 else -SKEW)
        elif fault.kind in NETWORKED:
            _strike_link(fleet.links[fault.target], fault)
        else:
            problems += _strike_process(node, fault)
        fault.end = now()
        if node and fault.kind.startswith(("kill", "term")) and not fault.kind.endswith("child"):
            node.start()
            node.wait_until_ready()
        elif fault.kind in CUTS:
            time.sleep(1)  # lets it renew, so that short cuts don't add up to a long one
    return problems


def revive(node):
    """A process that ends with no fault to end it is a failure of the run."""
    if node.command.process.poll() is None:
        return []
    problem = f"exit: {node.name} ended by itself:\n{node.command.log[-1500:]}"
    node.start()
    node.wait_until_ready()
    return [problem]


def _strike_store(site, fault):
    if fault.kind == "lock store":
        with contextlib.closing(sqlite3.connect(site.path, timeout=120)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            time.sleep(fault.seconds)
        return
    if fault.kind == "wipe dispatch":
        with site.redis.client() as client:
            client.flushall()
    server = site.redis if fault.kind == "wipe dispatch" else site.servers["STOKER_URL"]
    if server is site.postgres:
        server.stop(crash=fault.chance < 0.7)
    else:
        server.stop()
    time.sleep(fault.seconds)
    server.start()


def _strike_link(link, fault):
    if fault.kind == "partition":
        link.partition()
    for proxy in link.proxies:
        if fault.kind == "latency":
            proxy.delay(MAX_LATENCY * fault.chance)
    if fault.kind == "drop replies":
        # Again and again, since dropping a run of them would mostly hit the handshakes of new connections.
        for _ in range(round(fault.seconds / 0.1)):
            for proxy in link.proxies:
                proxy.drop_replies(1)
            time.sleep(0.1)
    else:
        time.sleep(fault.seconds)
    link.heal()


def _strike_process(node, fault):
    action, _, whom = fault.kind.partition(" ")
    children = _children(node.command)
    if whom == "child":
        victims = children and [children[int(fault.chance * len(children))]]
    else:
        victims = [psutil.Process(node.command.pid), *(children if whom.endswith("children") else [])]
    _send(victims, signal.Signals[f"SIG{action.upper()}"])
    if action == "stop":
        time.sleep(fault.seconds)
        _send(victims, signal.SIGCONT)
    elif whom != "child" and (code := node.command.wait()) and action == "term":
        return [f"exit: {node.name} exited with {code} after SIGTERM:\n{node.command.log[-1500:]}"]
    return []


def _children(command):
    """Without the shell that watches over each."""
    found = []
    for process in command.descendants():
        with contextlib.suppress(psutil.Error):
            if "stoker.worker.child" in " ".join(process.cmdline()):
                found.append(process)
    return found


def _send(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)
