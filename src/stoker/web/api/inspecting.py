"""The routes that read and control what is stored. Those that aren't async block, and run in a thread."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from stoker.client.app import Stoker
from stoker.engine import reads
from stoker.model.errors import NotFound
from stoker.model.ids import is_id
from stoker.model.stored import FINAL, STATES
from stoker.model.values import check_name
from stoker.web.api import shapes
from stoker.web.api.call import Call, decode
from stoker.web.api.wire import Reply, ok
from stoker.web.api.work import Builder


class Inspecting:
    def __init__(self, app: Stoker) -> None:
        self._app = app
        self.stopping = False  # ends the waits, so that they don't hold up a shutdown

    async def _wait(self, seconds: float, has_ended: Callable[[], bool]) -> None:
        start = time.monotonic()
        while (waited := time.monotonic() - start) < seconds and not self.stopping:
            if await asyncio.to_thread(has_ended):
                return
            await asyncio.sleep(min(0.002 + waited / 10, 0.2, seconds - waited))

    # Jobs

    async def job(self, call: Call) -> Reply:
        if is_id(call.name):
            found = partial(self._app.store.get, [call.name], bodies=False)
            await self._wait(call.query.wait, lambda: all(job.state in FINAL for job in found()))
        return await asyncio.to_thread(lambda: ok(self._app.get(call.name)))

    def jobs(self, call: Call) -> Reply:
        asked: shapes.JobQuery = call.query
        where = {"state": asked.state, "queue": asked.queue, "task": asked.task, "before": asked.before}
        jobs = list(self._app.jobs(**where, limit=asked.limit))
        return ok(shapes.JobPage(jobs, jobs[-1].id if len(jobs) == asked.limit else None))

    def cancel_job(self, call: Call) -> Reply:
        return _change(call.name, self._app.cancel, lambda: self._app.get(call.name).state)

    def retry_job(self, call: Call) -> Reply:
        return _change(call.name, self._app.retry, lambda: self._app.get(call.name).state)

    # Flows

    async def flow(self, call: Call) -> Reply:
        await self._wait(call.query.wait, lambda: self._app.get_flow(call.name).state != "running")
        return await asyncio.to_thread(self._flow_page, call.name, call.query)

    def _flow_page(self, id: str, asked: shapes.FlowQuery) -> Reply:
        flow, store = self._app.get_flow(id), self._app.store
        members = store.members(f"{id}/", f"{id}/{asked.after}" if asked.after else "", asked.limit)
        # A flow that `then` began has the id of the job that called it.
        ids = sorted([job_id for _, job_id in members] + ([] if asked.after else [id]))
        after = members[-1][0].removeprefix(f"{id}/") if len(members) == asked.limit else None
        jobs = reads.describe(store, store.get(ids))
        return ok(
            shapes.Flow(id, flow.state, flow.key, flow.counts, flow.tallies, flow.created, flow.ended, jobs, after)
        )

    def cancel_flow(self, call: Call) -> Reply:
        return _change(call.name, self._app.cancel, lambda: self._app.get_flow(call.name).state)

    def retry_flow(self, call: Call) -> Reply:
        return _change(call.name, self._app.retry, lambda: self._app.get_flow(call.name).state)

    # Queues, workers and alerts

    def queues(self, call: Call) -> Reply:
        app = self._app
        counts, paused = app.counts(), app.store.survey().paused
        names = {*counts, *paused, *app.queue_rules, *(rules.queue for rules in app.task_rules.values())}
        empty: dict[str, int] = dict.fromkeys(STATES, 0)
        return ok(shapes.Queues([shapes.Queue(one, one in paused, counts.get(one, empty)) for one in sorted(names)]))

    def pause_queue(self, call: Call) -> Reply:
        self._app.pause(call.name)
        return ok(shapes.Paused(call.name, True))

    def resume_queue(self, call: Call) -> Reply:
        self._app.resume(call.name)
        return ok(shapes.Paused(call.name, False))

    def workers(self, call: Call) -> Reply:
        return ok(shapes.Workers(self._app.workers()))

    def alerts(self, call: Call) -> Reply:
        return ok(shapes.Alerts(self._app.alerts()))

    # Schedules

    def schedules(self, call: Call) -> Reply:
        return ok(shapes.Schedules(self._app.schedules()))

    async def add_schedule(self, call: Call) -> Reply:
        def prepare(body: bytes) -> tuple[str, Callable[[], None]]:
            new = decode(body, shapes.Schedule)
            work = Builder(self._app).work(new.work, "$.work")
            add = partial(self._app.add_schedule, new.name, work, cron=new.cron, every=new.every, tz=new.tz)
            return new.name, partial(add, missed=new.missed, overlap=new.overlap)

        call.name, add = await call.parse(prepare)
        await asyncio.to_thread(add)
        return await asyncio.to_thread(self.schedule, call)

    def schedule(self, call: Call) -> Reply:
        name = check_name(call.name, "a schedule's name")
        for schedule in self._app.schedules():
            if schedule.name == name:
                return ok(schedule)
        raise NotFound(f"there is no schedule {name!r}")

    def pause_schedule(self, call: Call) -> Reply:
        self._app.pause_schedule(call.name)
        return self.schedule(call)

    def resume_schedule(self, call: Call) -> Reply:
        self._app.resume_schedule(call.name)
        return self.schedule(call)

    def run_schedule(self, call: Call) -> Reply:
        return ok(shapes.Started(self._app.run_schedule(call.name).id))

    def remove_schedule(self, call: Call) -> Reply:
        self._app.remove_schedule(call.name)
        return ok(shapes.Removed(call.name))


def _change(id: str, act: Callable[[str], bool], state: Callable[[], str]) -> Reply:
    state()  # `act` takes a job's id or a flow's, and each route takes only its own kind
    changed = act(id)
    return ok(shapes.Changed(id, state(), changed))
