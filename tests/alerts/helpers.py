from prometheus_client.parser import text_string_to_metric_families

from stoker.engine.alerts import Watcher
from stoker.web.metrics import render
from tests.support.stores import add, move
from tests.support.waiting import wait_until


def alerts_of(app, kind):
    return [alert for alert in app.alerts() if alert.kind == kind]


def wait_for_alerts(app, kind, count=1):
    return wait_until(lambda: len(found := alerts_of(app, kind)) >= count and found, 60, f"{count} {kind} alerts")


def kinds(app):
    return [alert.kind for alert in app.alerts()]


def later(app, monkeypatch, seconds):
    """Moves on the store's clock as this process sees it."""
    now = app.store.now
    monkeypatch.setattr(app.store, "now", lambda: now() + seconds)


def look(app):
    """Takes a turn at sending alerts, however recent the last one was."""
    watcher = Watcher(app.catalog)
    watcher.hurry()
    watcher.step(least_gap=-1)
    return watcher


def add_old(app, age, count=1, **fields):
    return add(app.store, count, due=app.store.now() - age, **fields)


def add_dead(app, count=1, **fields):
    ids = add(app.store, count, **fields)
    past = b'{"error":"ValueError: no"}'
    app.store.settle([move(job, "dead", ended=app.store.now(), past=past) for job in app.store.get(ids)])
    return ids


def scrape(app):
    """By name and then the labels' values, as Prometheus's own parser reads them."""
    samples = [sample for family in text_string_to_metric_families(render(app).decode()) for sample in family.samples]
    found = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert len(found) == len(samples)
    return found
