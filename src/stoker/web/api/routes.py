"""Every route: who may call it, what it takes and what it gives."""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from stoker.model.info import JobInfo, ScheduleInfo
from stoker.web.api import shapes
from stoker.web.api.call import Call
from stoker.web.api.health import Health
from stoker.web.api.inspecting import Inspecting
from stoker.web.api.submitting import Submitting
from stoker.web.api.wire import Problem, Reply
from stoker.web.keys import Right

Access = Right | Literal["any key", "no key"]

VARIABLE = re.compile(r"\{(\w+)\}")


class Route:
    """`gives` is the shape of a good reply; None for text."""

    def __init__(
        self,
        request: str,
        access: Access,
        handler: Callable[[Call], Any],
        summary: str,
        gives: Any,
        *,
        body: type | None = None,
        query: type | None = None,
    ) -> None:
        self.method, self.path = request.split()
        self.access, self.summary, self.gives, self.body, self.query = access, summary, gives, body, query
        self.handle: Callable[[Call], Awaitable[Reply]] = (
            handler if inspect.iscoroutinefunction(handler) else lambda call: asyncio.to_thread(handler, call)
        )


def api_routes(submit: Submitting, look: Inspecting, health: Health) -> list[Route]:
    accepted, changed = shapes.Accepted, shapes.Changed
    return [
        Route("POST /v1/jobs", "enqueue", submit.job, "Enqueue a job", accepted, body=shapes.Job),
        Route("POST /v1/jobs/batch", "enqueue", submit.batch, "Enqueue jobs", shapes.AcceptedBatch, body=shapes.Batch),
        Route("POST /v1/flows", "enqueue", submit.flow, "Enqueue a flow", accepted, body=shapes.Work),
        Route("POST /v1/webhooks", "enqueue", submit.webhook, "Send a webhook", accepted, body=shapes.Webhook),
        Route("GET /v1/jobs", "read", look.jobs, "List jobs, newest first", shapes.JobPage, query=shapes.JobQuery),
        Route("GET /v1/jobs/{id}", "read", look.job, "Get a job", JobInfo, query=shapes.Waiting),
        Route("POST /v1/jobs/{id}/cancel", "control", look.cancel_job, "Cancel a job", changed),
        Route("POST /v1/jobs/{id}/retry", "control", look.retry_job, "Retry a job", changed),
        Route("GET /v1/flows/{id}", "read", look.flow, "Get a flow", shapes.Flow, query=shapes.FlowQuery),
        Route("POST /v1/flows/{id}/cancel", "control", look.cancel_flow, "Cancel a flow", changed),
        Route("POST /v1/flows/{id}/retry", "control", look.retry_flow, "Retry a flow", changed),
        Route("GET /v1/queues", "read", look.queues, "List queues", shapes.Queues),
        Route("POST /v1/queues/{name}/pause", "control", look.pause_queue, "Pause a queue", shapes.Paused),
        Route("POST /v1/queues/{name}/resume", "control", look.resume_queue, "Resume a queue", shapes.Paused),
        Route("GET /v1/workers", "read", look.workers, "List workers", shapes.Workers),
        Route("GET /v1/alerts", "read", look.alerts, "List open alerts", shapes.Alerts),
        Route("GET /v1/schedules", "read", look.schedules, "List schedules", shapes.Schedules),
        Route("POST /v1/schedules", "control", look.add_schedule, "Set a schedule", ScheduleInfo, body=shapes.Schedule),
        Route("GET /v1/schedules/{name}", "read", look.schedule, "Get a schedule", ScheduleInfo),
        Route("DELETE /v1/schedules/{name}", "control", look.remove_schedule, "Remove a schedule", shapes.Removed),
        Route("POST /v1/schedules/{name}/pause", "control", look.pause_schedule, "Pause a schedule", ScheduleInfo),
        Route("POST /v1/schedules/{name}/resume", "control", look.resume_schedule, "Resume a schedule", ScheduleInfo),
        Route("POST /v1/schedules/{name}/run", "control", look.run_schedule, "Run a schedule now", shapes.Started),
        Route("GET /healthz", "no key", health.alive, "Check that the server runs", shapes.Health),
        Route("GET /readyz", "no key", health.ready, "Check that the store answers", shapes.Health),
    ]


class Router:
    def __init__(self, routes: list[Route]) -> None:
        paths: dict[str, dict[str, Route]] = {}
        for route in routes:
            paths.setdefault(route.path, {})[route.method] = route
        self.fixed = {path: methods for path, methods in paths.items() if "{" not in path}
        # A name may hold slashes, and servers have decoded %2F by now.
        self._patterns = [
            (re.compile(path.replace("{id}", "([^/]+)").replace("{name}", "(.+)"), re.DOTALL), methods)
            for path, methods in paths.items()
            if "{" in path
        ]

    def find(self, method: str, path: str) -> tuple[Route, str]:
        """The route, and the variable part of the path."""
        if path in self.fixed:
            if method in self.fixed[path]:
                return self.fixed[path][method], ""
            matches = [(self.fixed[path], "")]
        else:
            matches = [(methods, found[1]) for pattern, methods in self._patterns if (found := pattern.fullmatch(path))]
        if not matches:
            raise Problem(404, "there is no such route; /openapi.json lists them")
        methods, name = min(matches, key=lambda match: len(match[1]))
        if route := methods.get("GET" if method == "HEAD" else method):
            return route, name
        allowed = ", ".join(methods)
        raise Problem(405, f"this route takes {allowed}", [(b"allow", allowed.encode())])
