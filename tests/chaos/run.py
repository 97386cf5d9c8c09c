"""One chaos run, from starting the servers to gathering the evidence."""

import contextlib
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from stoker import NotFound
from stoker.model.stored import FINAL
from tests.chaos import faults, load
from tests.chaos.app import connect, now
from tests.chaos.evidence import Evidence, read_runs
from tests.chaos.fleet import Fleet
from tests.chaos.site import Site
from tests.chaos.watcher import Watcher
from tests.support.waiting import wait_until

SENDERS = 2  # for each of Python and HTTP
STUCK_AFTER = 60
LONGEST_DRAIN = 240
SCHEDULES = {"often": (0.5, {"every": 0.5}), "cron": (60, {"cron": "* * * * *"})}


def names_of(workers):
    return [f"worker-{number}" for number in range(workers)]


def run_chaos(store, folder, seed, jobs, plan, workers, lease, broken="", say=print):
    """`plan` lists the faults, and `broken` names what inject/sitecustomize.py is to break."""
    evidence = Evidence(store, lease, plan)
    with Site(store, folder) as site:
        app = site.app()
        app.store.migrate()
        _sql(site, "CREATE TABLE effects (job text)")
        fleet = Fleet(site, names_of(workers), lease, broken)
        fleet.start()
        say(f"partitions: {fleet.partitions}")
        for name, (_, timing) in SCHEDULES.items():
            app.add_schedule(name, app.job("tick", schedule=name), missed="all", overlap="allow", **timing)
        began, over, watcher = now(), threading.Event(), Watcher(app, evidence, seed)
        with ThreadPoolExecutor(1) as background:
            watching = background.submit(watcher.watch, over)
            try:
                _storm(fleet, load.draw(store, seed, jobs, lease), evidence, watcher)
                say(f"the load is in and the faults are over after {now() - began:.0f} s")
                for node in fleet.nodes.values():
                    evidence.problems += faults.revive(node)
                _end_schedules(app, evidence, began)
                _drain(app)
                say(f"the wait for the last jobs is over after {now() - began:.0f} s")
            finally:
                over.set()
            watching.result()
        watcher.look()
        _stop(fleet, evidence)
        _gather(site, app, evidence)
    return evidence


def _storm(fleet, requests, evidence, watcher):
    plan, began = evidence.faults, now()
    length = max((fault.at + min(fault.seconds, 2) for fault in plan), default=0)
    producer = fleet.site.app(fleet.links["producer"].urls, timeout=2)
    ways = [load.through_python(producer), load.through_http(fleet.nodes["gateway"], evidence.problems)] * SENDERS
    targets = {fault.target for fault in plan}
    with ThreadPoolExecutor(len(ways) + len(targets)) as pool:
        senders = [
            pool.submit(load.submit, send, requests[place :: len(ways)], began, length, evidence, watcher.follow)
            for place, send in enumerate(ways)
        ]
        strikers = [
            pool.submit(faults.strike, fleet, [fault for fault in plan if fault.target == target], began)
            for target in targets
        ]
    for striker in strikers:
        evidence.problems += striker.result()
    for sender in senders:
        sender.result()


def _end_schedules(app, evidence, began):
    calm = now()
    app.close()  # a restart may have left its connections dead
    wait_until(lambda: all(one.next_run.timestamp() > calm for one in app.schedules()), 120, "the last ticks")
    for name, (period, _) in SCHEDULES.items():
        app.remove_schedule(name)
        evidence.ticks[name] = period, began, calm


def _drain(app):
    """Gives up on a queue that stalls or crawls. The checker then names what is left."""
    most, moved, quiet, deadline = 0, now(), 0, now() + LONGEST_DRAIN
    while quiet < 2 and now() < min(deadline, moved + STUCK_AFTER):
        counts = app.store.counts()
        ended = sum(count for (_, state), count in counts.items() if state in FINAL)
        quiet = quiet + 1 if ended == sum(counts.values()) and not app.store.survey().signals else 0
        if ended > most:
            most, moved = ended, now()
        time.sleep(0.2)


def _stop(fleet, evidence):
    for node in fleet.nodes.values():
        if code := node.command.stop():
            evidence.problems.append(f"exit: {node.name} exited with {code}:\n{node.command.log[-1500:]}")


def _gather(site, app, evidence):
    evidence.runs = read_runs(site.folder)
    evidence.effects = Counter(job for (job,) in _sql(site, "SELECT job FROM effects"))
    evidence.jobs = {job.id: job for job in app.jobs()}
    evidence.counts = app.counts()
    for id in evidence.flows:
        with contextlib.suppress(NotFound):
            flow = app.get_flow(id)
            evidence.flow_ends[id] = flow.state, flow.counts


def _sql(site, statement):
    if site.kind == "redis":
        return []
    with contextlib.closing(connect(site.urls["STOKER_URL"])[0]()) as connection:
        cursor = connection.execute(statement)
        rows = cursor.fetchall() if cursor.description else []
        connection.commit()
        return rows
