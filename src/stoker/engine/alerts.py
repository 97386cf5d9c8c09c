"""Lists the open alerts, and sends each once. Workers and servers take turns, so the fleet's size adds no work."""

import contextlib
import logging
import random
import threading
import time

from msgspec.structs import replace

from stoker.engine import notices
from stoker.engine.catalog import Catalog
from stoker.engine.sightings import Look, alert_name
from stoker.model.alerts import ALERT_QUEUE, CALLBACK, KINDS, Alert
from stoker.model.details import to_json
from stoker.model.errors import StoreError, StoreUnavailable
from stoker.model.ids import new_id, new_token
from stoker.model.stored import Change, NewJob, Write, lane_of
from stoker.model.values import moment
from stoker.policy import alerts
from stoker.store.contract import Conflict, Store

log = logging.getLogger("stoker")

PERIOD = 5.0
URGENT_PERIOD = 0.5
TURN = "watch:turn"
SWEPT = ("stats", "added")  # kinds of record that are deleted when they fall due


def open_alerts(catalog: Catalog) -> list[Alert]:
    look, found = Look(catalog), []
    for name, sighting in look.sightings.items():
        alert, old = sighting.alert, look.raised.get(name)
        if old and old.sent:
            found.append(replace(alert, since=min(alert.since, moment(old.seen))))
        elif sighting.sure or not look.fleet.live:  # with no worker, there may be nobody to take a second look
            found.append(alert)
    return sorted(found, key=lambda alert: (KINDS.index(alert.kind), alert.subject))


class Watcher:
    """Call `step` from one thread. `poster` is None unless this process has STOKER_ALERT_URL."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.poster = notices.poster(catalog.store)
        self._next = 0.0  # monotonic
        self._news_at = 0.0  # on the store's clock; a look that began later will have seen the news

    @property
    def busy(self) -> bool:
        return bool(self._news_at or (self.poster and self.poster.busy))

    def hurry(self) -> None:
        """Asks for a look soon, as something has just been stored."""
        self._news_at = self._catalog.store.now()

    def wait(self) -> float:
        return 0.0 if self._news_at else max(0.0, self._next - time.monotonic())

    def step(self, least_gap: float = URGENT_PERIOD) -> None:
        """Takes a look, unless someone else's is recent enough."""
        store = self._catalog.store
        self._next = time.monotonic() + PERIOD * random.uniform(1, 1.2)
        turn = store.read([TURN]).get(TURN)
        last = turn.written if turn else 0.0
        seen = last > self._news_at
        if not -PERIOD < store.now() - last < (PERIOD if seen else least_gap):
            with contextlib.suppress(Conflict):
                store.commit(Change(writes=[Write(TURN, turn.version if turn else "", b"{}")], version=new_token()))
                self._send(Look(self._catalog))
                seen = True
        if self.poster:
            self.poster.wake.set()
        if seen:
            self._news_at = 0.0

    def _send(self, look: Look) -> None:
        draft, fresh = look.draft, []
        for name in look.raised.keys() | look.sightings.keys():
            old, sighting = look.raised.get(name), look.sightings.get(name)
            new, send = alerts.follow(old, sighting, look.now)
            if new != old:
                draft.assume_absent(name)
                draft.put(name, new)
            if send and sighting:
                fresh.append(sighting.alert)
        change, callbacks = draft.change, sorted(look.callbacks()) if fresh else []
        for alert in fresh:
            change.writes.append(notices.notice(alert, look.now))
            if not alert.subject.startswith(CALLBACK):  # a callback that fails would only fail again
                payload = to_json({"alert": alert})
                change.jobs += [NewJob(new_id(), lane_of(ALERT_QUEUE, task), 0, payload) for task in callbacks]
        try:
            draft.commit()
        except StoreUnavailable as error:
            if not fresh:
                raise
            self._commit_again(change, alert_name(fresh[0].kind, fresh[0].subject), error)
        for alert in fresh:
            job = f" (job {alert.job_id})" if alert.job_id else ""
            log.warning("%s", f"{alert.kind} alert: {alert.message}{job}\n{alert.stack or ''}".rstrip())
        self._sweep(look)

    def _commit_again(self, change: Change, witness: str, error: StoreUnavailable) -> None:
        """Only this process can log the alerts, so it must learn whether its write of `witness` went through."""
        store = self._catalog.store
        record = store.read([witness]).get(witness)
        if record and record.version == change.version:
            return
        try:
            store.commit(change)
        except StoreUnavailable as again:
            if error.in_doubt or again.in_doubt or not change.jobs:
                raise
            # A full Redis takes no jobs, and that is no time for the log and the webhook to be silent too.
            store.commit(replace(change, jobs=[]))
            log.error("@app.on_alert will miss some alerts, as the store takes no jobs: %s", again)

    def _sweep(self, look: Look) -> None:
        before = dict.fromkeys(SWEPT, look.now)
        if not self.poster:
            before["notice"] = look.now - notices.UNCLAIMED_LIFE
        for kind, time_up in before.items():
            if 0 < look.survey.next_record.get(kind, 0) <= time_up:
                _delete_due(self._catalog.store, kind, time_up)


def _delete_due(store: Store, kind: str, before: float) -> None:
    if writes := [Write(one.name, one.version, None) for one in store.due(kind, 500) if one.due <= before]:
        with contextlib.suppress(Conflict):
            store.commit(Change(writes=writes, version=new_token()))


def keep_watch(catalog: Catalog, stop: threading.Event) -> None:
    """Raises and sends alerts until `stop` is set, waiting out the store's errors."""
    watcher, failing = Watcher(catalog), False
    if watcher.poster:
        threading.Thread(target=watcher.poster.keep, args=(stop,), name="stoker-post", daemon=True).start()
    while not stop.wait(watcher.wait()):
        try:
            watcher.step()
            failing = False
        except Exception as error:  # a server whose watch had ended would look healthy, and say nothing
            if not failing:
                log.warning("alerts can't be checked: %s", error, exc_info=not isinstance(error, StoreError))
            failing = True
    if watcher.poster:
        watcher.poster.wake.set()
