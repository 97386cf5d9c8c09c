"""Routes requests to pages and actions, behind the login, the CSRF check and the security headers."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stoker.client.app import Stoker
from stoker.model.errors import NotFound, StokerError, StoreError
from stoker.web.dashboard import actions, sessions
from stoker.web.dashboard.pages import dead, flows, jobs, overview, schedules, workers
from stoker.web.dashboard.render import HERE, render
from stoker.web.dashboard.sessions import Session
from stoker.web.dashboard.visit import Page, Visit
from stoker.web.keys import Keys

View = Callable[[Visit], Page | Response | str]  # text is another page to go to

VIEWS: dict[str, View] = {
    "/": overview.overview,
    "/jobs": jobs.listing,
    "/jobs/{id}": jobs.detail,
    "/jobs/{id}/json": jobs.whole,
    "/find": jobs.find,
    "/dead": dead.groups,
    "/flows": flows.listing,
    "/flows/{id}": flows.detail,
    "/schedules": schedules.listing,
    "/workers": workers.listing,
}
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}
MAX_FORM = 32 << 10
THREADS = 16
_OWN_PAGE = re.compile(r"([a-z]+(/[0-9a-z]+)*)?(\?[!-~]*)?")


def create_dashboard(app: Stoker, keys: Keys) -> Starlette:
    """Every address in it is relative, so it works under any path prefix without being told of one."""
    site = _Site(app, keys)
    dashboard = Starlette(
        routes=[
            *(Route(path, site.page(view)) for path, view in VIEWS.items()),
            *(Route(f"/do/{name}", site.action(act), methods=["POST"]) for name, act in actions.ACTIONS.items()),
            Route("/login", site.login, methods=["GET", "POST"]),
            Route("/logout", site.logout, methods=["POST"]),
            Mount("/static", StaticFiles(directory=HERE / "static")),
        ],
        middleware=[Middleware(_with_headers)],
        exception_handlers={HTTPException: site.explain, StokerError: site.explain},
    )
    dashboard.router.redirect_slashes = False  # its redirects are absolute, which is wrong behind a proxy
    return dashboard


class _Site:
    def __init__(self, app: Stoker, keys: Keys) -> None:
        self._app, self._keys = app, keys
        # Its own threads, so that pages that wait for the store take none from the API or a host app.
        self._threads = ThreadPoolExecutor(THREADS, "stoker-dashboard")

    def page(self, view: View) -> Callable[[Request], Awaitable[Response]]:
        def draw(request: Request) -> Response:
            visit = Visit(self._app, {**request.query_params, **request.path_params})
            answer = view(visit)
            if isinstance(answer, Page):
                return self._html(request, answer, now=visit.now, totals=visit.totals)
            return _go(request, answer) if isinstance(answer, str) else answer

        async def endpoint(request: Request) -> Response:
            if not self._session(request):
                return _to_login(request, _here(request))
            return await asyncio.get_running_loop().run_in_executor(self._threads, draw, request)

        return endpoint

    def action(self, act: actions.Action) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            form, session = await _form(request), self._session(request)
            back = _own_page(form.get("back", ""))
            if not session:
                return _to_login(request, back)
            _check_token(session, form)
            if not session.may_act:
                raise HTTPException(403, "You logged in with a read key. To change anything, use a STOKER_API_KEY.")
            done = await asyncio.get_running_loop().run_in_executor(self._threads, lambda: act(Visit(self._app, form)))
            return _go(request, f"{back}{'&' if '?' in back else '?'}done={done}" if done else back)

        return endpoint

    async def login(self, request: Request) -> Response:
        if request.method != "POST":
            return self._html(request, Page("login", back=_own_page(request.query_params.get("back", ""))))
        form = await _form(request)
        key, back = self._keys.find(form.get("key", "").strip()), _own_page(form.get("back", ""))
        if not key or "read" not in key.rights:
            problem = "That key may only submit jobs." if key else "This server has no such key."
            return self._html(request, Page("login", back=back, problem=problem), 403)
        response = _go(request, back)
        _set_cookie(request, response, sessions.begin(key), sessions.LIFE)
        return response

    async def logout(self, request: Request) -> Response:
        form, response = await _form(request), _go(request, "login")
        if session := self._session(request):
            _check_token(session, form)
            _set_cookie(request, response, "", 0)
        return response

    async def explain(self, request: Request, error: Exception) -> Response:
        if not _path(request):  # the prefix without its last slash, against which relative addresses go wrong
            return RedirectResponse(f"./{quote(request.scope['path'].rpartition('/')[2])}/")
        if isinstance(error, HTTPException):
            status, message, headers = error.status_code, error.detail, error.headers
        elif isinstance(error, StoreError):
            status, message, headers = 503, str(error), {"Retry-After": "2"}
        else:
            status, message, headers = 404 if isinstance(error, NotFound) else 400, str(error), None
        page = Page("problem", code=status, message=message, reading=request.method == "GET")
        response = self._html(request, page, status)
        response.headers.update(headers or {})
        return response

    def _session(self, request: Request) -> Session | None:
        key = self._keys.bearer(request.headers.get("authorization", "").encode("latin-1"))
        session = Session(key) if key else sessions.resume(self._keys, request.cookies.get(_cookie_name(request), ""))
        return session if session and "read" in session.key.rights else None

    def _html(self, request: Request, page: Page, status: int = 200, **more: Any) -> Response:
        session = self._session(request)
        frame = {
            "session": session,
            "csrf": session.csrf if session else "",
            "store": self._app.store.label if session else "",
            "root": _root(request),
            "here": _here(request),
            "notice": actions.NOTICES.get(request.query_params.get("done", "")),
            "link": partial(_link, request),
        }
        return HTMLResponse(render(page.template, frame | more | page.context), status)


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def add(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS | {"Cache-Control": "no-cache" if "etag" in headers else "no-store"})
            await send(message)

        prefix = scope.get("root_path", "").rstrip("/")
        # Kept twice, because routing lengthens root_path on the way to a static file.
        await app({**scope, "root_path": prefix, "stoker.prefix": prefix}, receive, add)

    return wrapped


async def _form(request: Request) -> dict[str, str]:
    if request.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none"):
        raise HTTPException(403, "That form was sent from another site.")
    body = b""
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_FORM:
                raise HTTPException(413, f"A form holds at most {MAX_FORM >> 10} KiB.")
    except ClientDisconnect:
        raise HTTPException(400, "The connection closed before the form ended.") from None
    return dict(parse_qsl(body.decode(errors="replace")))


def _check_token(session: Session, form: dict[str, str]) -> None:
    if not session.made(form.get("csrf", "")):
        raise HTTPException(403, "That form doesn't come from this session. Reload the page and try again.")


def _cookie_name(request: Request) -> str:
    """Browsers share cookies between ports, and two servers on one machine shouldn't log each other out."""
    port = re.search(r":([0-9]+)$", request.headers.get("host", ""))
    return f"stoker_session_{port[1]}" if port else "stoker_session"


def _set_cookie(request: Request, response: Response, value: str, life: int) -> None:
    """With no Path, a browser keeps the cookie to the folder of /login, which is the prefix."""
    secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(_cookie_name(request), value, life, path=None, secure=secure, httponly=True, samesite="lax")


def _path(request: Request) -> str:
    """The path within the dashboard."""
    path: str = request.scope["path"]
    prefix = request.scope["stoker.prefix"]
    return path.removeprefix(prefix) if f"{path}/".startswith(f"{prefix}/") else path


def _root(request: Request) -> str:
    return "../" * (_path(request).count("/") - 1) or "./"


def _here(request: Request, **changes: object) -> str:
    query = urlencode(
        {name: value for name, value in {**request.query_params, **changes}.items() if value and name != "done"}
    )
    return quote(_path(request)[1:]) + (f"?{query}" if query else "")


def _link(request: Request, path: str | None = None, /, **query: object) -> str:
    """The address of a page, or with no path that of this one with some parameters changed."""
    if path is None:
        return _root(request) + _here(request, **query)
    given = urlencode({name: value for name, value in query.items() if value})
    return _root(request) + path + (f"?{given}" if given else "")


def _own_page(address: str) -> str:
    return address if _OWN_PAGE.fullmatch(address) else ""


def _go(request: Request, page: str) -> Response:
    return RedirectResponse(_root(request) + page, 303)


def _to_login(request: Request, back: str) -> Response:
    return RedirectResponse(_link(request, "login", back=back), 303)
