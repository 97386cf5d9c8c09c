"""The ASGI app: the API, the metrics and the dashboard behind one set of keys."""

import asyncio
from typing import Any

from starlette.types import Receive, Scope, Send

from stoker.client.app import Stoker
from stoker.client.location import setting
from stoker.model.errors import InvalidInput
from stoker.model.values import Duration, brief, check_count, seconds
from stoker.web import metrics
from stoker.web.api import openapi
from stoker.web.api.call import MAX_BODY, READ_TIMEOUT, Call, Intake
from stoker.web.api.health import Health
from stoker.web.api.inspecting import Inspecting
from stoker.web.api.routes import Access, Route, Router, api_routes
from stoker.web.api.submitting import Submitting
from stoker.web.api.throttle import Throttle
from stoker.web.api.wire import Problem, Reply, cut_off, ok, problem_for
from stoker.web.dashboard import create_dashboard
from stoker.web.keys import Keys

_WHO_MAY = {
    "enqueue": "STOKER_ENQUEUE_KEY or STOKER_API_KEY",
    "read": "STOKER_READ_KEY or STOKER_API_KEY",
    "control": "STOKER_API_KEY",
}


def create_app(
    app: Stoker,
    *,
    keys: Keys | None = None,
    rate_limit: str | None = None,
    max_body: int = MAX_BODY,
    read_timeout: Duration = READ_TIMEOUT,
) -> "Gateway":
    """An ASGI app to serve, or to mount under any prefix. It needs no lifespan events, and connects at first use.

    `keys` and `rate_limit` (for each key, such as "100/s") default to the environment's. With no key at all it raises.
    """
    if not isinstance(app, Stoker):
        raise InvalidInput(f"create_app takes a Stoker app, not {brief(app)}")
    if not isinstance(keys, Keys | None):
        raise InvalidInput("keys= takes something like Keys(api=[...])")
    rate_limit = rate_limit or setting("STOKER_RATE_LIMIT")
    intake = Intake(check_count(max_body, "max_body"), seconds(read_timeout, "read_timeout", positive=True))
    return Gateway(app, keys or Keys.from_env(), Throttle(rate_limit) if rate_limit else None, intake)


class Gateway:
    """Speaks ASGI directly, because a framework's layers would cost more than storing the job does."""

    def __init__(self, app: Stoker, keys: Keys, throttle: Throttle | None, intake: Intake) -> None:
        self._app, self._keys, self._throttle, self.intake = app, keys, throttle, intake
        self._inspecting = Inspecting(app)
        self._routes = [
            *api_routes(Submitting(app), self._inspecting, Health(app)),
            Route("GET /metrics", "read", self._metrics, "Get Prometheus metrics", None),
            Route("GET /openapi.json", "any key", self._openapi, "Get this description", dict[str, Any]),
        ]
        self._router = Router(self._routes)
        self._dashboard = create_dashboard(app, keys)

    def stop_waiting(self) -> None:
        """Answers the requests that are in a `?wait=`, as a shutdown begins."""
        self._inspecting.stopping = True

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await _answer_others(scope, receive, send)
            return
        path = scope["path"]
        if (prefix := scope.get("root_path")) and path.startswith(f"{prefix.rstrip('/')}/"):
            path = path[len(prefix.rstrip("/")) :]
        if path not in self._router.fixed and not path.startswith("/v1/"):
            await self._dashboard(scope, receive, send)
            return
        reply = await self.answer(scope, receive, path)
        headers = [(b"content-type", reply.media_type), (b"content-length", b"%d" % len(reply.body)), *reply.headers]
        await send({"type": "http.response.start", "status": reply.status, "headers": headers})
        await send({"type": "http.response.body", "body": reply.body})

    async def answer(self, scope: Scope, receive: Receive, path: str) -> Reply:
        """Handles a request to the API. `path` has no prefix."""
        call = Call(scope, receive, self.intake)
        try:
            route, call.name = self._router.find(scope["method"], path)
            if route.access != "no key":
                self._admit(call, route.access)
            if route.query:
                call.read_query(route.query)
            return await route.handle(call)
        except Exception as error:
            return problem_for(error).reply()
        except asyncio.CancelledError:  # the server's grace period has run out, and the caller is owed an answer
            return cut_off(in_doubt=scope["method"] not in ("GET", "HEAD")).reply()
        finally:
            call.release()

    def _admit(self, call: Call, access: Access) -> None:
        key = self._keys.bearer(call.headers.get(b"authorization", b""))
        if key is None:
            raise Problem(401, "send a valid key as `Authorization: Bearer KEY`", [(b"www-authenticate", b"Bearer")])
        if access not in key.rights and access != "any key":
            raise Problem(403, f"this needs a key from {_WHO_MAY[access]}")
        if self._throttle:
            self._throttle.admit(key)

    def _metrics(self, call: Call) -> Reply:
        return Reply(200, metrics.render(self._app), media_type=metrics.CONTENT_TYPE.encode())

    def _openapi(self, call: Call) -> Reply:
        return ok(openapi.describe(self._app, self._routes, call.scope.get("root_path", "")))


async def _answer_others(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "websocket":
        await send({"type": "websocket.close"})
    elif scope["type"] == "lifespan":
        for phase in "startup", "shutdown":
            await receive()
            await send({"type": f"lifespan.{phase}.complete"})
