"""The dashboard in Chromium, as a person uses it."""

import contextlib
import re
import socket
import threading

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright
from starlette.applications import Starlette
from starlette.routing import Mount

from stoker import chain, group
from stoker.web import create_app
from tests.dashboard.support import KEYS, MARKUP, SECTIONS, bury
from tests.support.programs import find_program, free_port
from tests.support.waiting import wait_until

pytestmark = pytest.mark.stores("sqlite")

# The browser talks to the test's server and to nothing else.
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-gpu",
]
PATIENCE = 60_000


@pytest.fixture(scope="module")  # no longer, because Playwright occupies this thread's event loop
def browser():
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_program("chromium"), args=FLAGS)


@pytest.fixture
def page(browser):
    """Fails the test on a script's error, an alert box, or anything that the policy had to block."""
    trouble = []
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE)
        page = context.new_page()
        page.on("pageerror", trouble.append)
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Content Security Policy" in line.text and trouble.append(line.text))
        yield page
    assert not trouble


@contextlib.contextmanager
def serving(asgi):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(asgi, log_config=None, lifespan="off", ws="none", loop="asyncio"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def url(app):
    with serving(create_app(app, keys=KEYS)) as url:
        yield url


def log_in(page, address):
    page.goto(address)
    page.get_by_label("API key").fill("all-key")
    page.keyboard.press("Enter")
    expect(page.get_by_role("navigation", name="Sections")).to_be_visible()


def test_a_running_job_is_followed_live_through_stoker_serve(project, tasks, page):
    port, job = free_port(), tasks.slow.enqueue()
    server = project.start("serve", "tasks", "--port", port, env={"STOKER_API_KEY": "all-key"})
    project.worker("--processes", 1)
    server.wait_for_log(" is ready")
    log_in(page, f"http://127.0.0.1:{port}/jobs/{job.id}")
    expect(page.locator("#progress")).to_contain_text("1 of 4")
    log = page.locator("#log-1")
    expect(log).to_contain_text("first line")
    log.locator("summary").press("Enter")
    project.release("more")
    expect(page.locator("#progress")).to_contain_text("3 of 4 · nearly there")
    expect(log).to_contain_text("second line")
    expect(log.locator("summary")).to_be_focused()
    expect(log.locator("pre")).to_be_hidden()

    page.get_by_role("button", name="Cancel job").click()
    page.get_by_role("dialog").get_by_role("button", name="Cancel job").click()
    expect(page.locator("#state")).to_have_text("cancelled")
    expect(page.get_by_role("status")).to_have_text("Cancelled.")
    server.kill()
    expect(page.get_by_role("alert")).to_contain_text("may be out of date")


def test_markup_stays_text_and_every_page_fits_a_phone(project, app, tasks, page, url):
    long = MARKUP + "w" * 150
    done = app.enqueue(tasks.echo.job(long).options(key=long, queue=long))
    dead = tasks.broken.enqueue(long)
    flow = app.enqueue(chain(tasks.broken.job(long), group(app.job(long) for _ in range(9))).options(key=long))
    slow = tasks.slow.enqueue(long)
    app.add_schedule(long, app.job(long), every=3600)
    bury(app.store, long, [long])
    project.worker("--processes", 2)
    for job, state in (done, "succeeded"), (dead, "dead"):
        project.wait_for(job, state)
    wait_until(lambda: app.get(slow.id).progress and app.get_flow(flow.id).state == "dead")
    page.set_viewport_size({"width": 360, "height": 700})
    log_in(page, url)
    for path in *SECTIONS, *(f"jobs/{job.id}" for job in (done, dead, slow)), f"flows/{flow.id}", f"find?q={long}!":
        page.goto(url + path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("main img, main script").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_it_works_by_keyboard_alone(app, tasks, page, url):
    job = app.enqueue(tasks.echo.job("x").options(key="order-7"))
    bury(app.store, "mail", ["OSError: refused"] * 3 + ["KeyError: 'to'"])
    log_in(page, url)

    def tab_to(name):
        target = page.get_by_role("button", name=name)
        for _ in range(60):
            page.keyboard.press("Tab")
            if target.evaluate("button => button === document.activeElement"):
                return page.keyboard.press("Enter")
        raise AssertionError(f"Tab never reached {name}")

    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_focused()
    page.keyboard.press("Enter")
    tab_to("Pause: default")
    expect(page.locator("#queue-default")).to_contain_text("paused")
    assert app.store.survey().paused == ["default"]

    page.wait_for_load_state()
    page.keyboard.type("gd")
    page.wait_for_url("**/dead")
    tab_to(re.compile("Delete: .*OSError"))
    expect(page.get_by_role("dialog")).to_contain_text("can't be undone")
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert app.counts()["default"]["dead"] == 4
    for key in "Enter", "Tab", "Enter":
        page.keyboard.press(key)
    expect(page.locator(".sweep")).to_contain_text("Deleted 3 dead jobs of mail.")
    assert app.counts()["default"]["dead"] == 1

    page.wait_for_load_state()
    page.keyboard.type("/order-7\n")
    page.wait_for_url(f"**/jobs/{job.id}")


def test_live_updates_keep_a_listing_in_order_and_can_be_paused(app, tasks, page, url):
    jobs = [tasks.echo.enqueue(n).id for n in range(3)]
    page.clock.install()
    log_in(page, url + "jobs")
    page.locator(f"#job-{jobs[0]} a").first.focus()
    app.delete(jobs.pop(1))
    jobs.append(tasks.broken.enqueue("x").id)
    expect(page.locator("tbody .mono")).to_have_text(jobs[::-1])
    expect(page.locator(f"#job-{jobs[0]} a").first).to_be_focused()

    page.goto(url + "jobs?state=ready")
    page.get_by_role("button", name="Cancel all").focus()
    tasks.echo.enqueue("one more")
    expect(page.locator("tbody tr")).to_have_count(4)
    expect(page.get_by_role("button", name="Cancel all")).to_be_focused()

    page.get_by_role("button", name="Live").click()
    page.reload()
    fetched = []
    page.on("request", lambda request: request.resource_type == "fetch" and fetched.append(request))
    page.clock.run_for(10_000)
    expect(page.get_by_role("button", name="Live")).to_have_attribute("aria-pressed", "false")
    assert not fetched

    page.context.clear_cookies()
    page.get_by_role("button", name="Live").click()
    expect(page.get_by_label("API key")).to_be_visible()


def test_the_link_that_serve_prints_logs_in_even_from_the_login_page(page, project, tasks):
    server = project.start("serve", "tasks", "--port", 0).wait_for_log("the server is ready")
    link, url = re.search(r"(http://\S+/)login#key=\S+", server.log).group(0, 1)
    page.goto(url)
    expect(page.get_by_label("API key")).to_be_visible()
    page.evaluate("link => { location = link }", link)
    page.wait_for_url(url)
    expect(page.get_by_role("button", name="Live")).to_be_visible()
    page.goto("about:blank")


def test_the_theme_follows_the_system_until_it_is_switched(page, url):
    page.goto(url + "login#key=all-key")
    page.wait_for_url(url)
    light, dark = "rgb(246, 246, 248)", "rgb(14, 16, 20)"
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)


def behind_a_proxy(asgi):
    """Strips the prefix, and tells the app nothing of it."""

    async def proxy(scope, receive, send):
        path = scope["path"].removeprefix("/ops/queue") if scope["path"].startswith("/ops/queue/") else "/outside"
        await asgi({**scope, "path": path}, receive, send)

    return proxy


def mounted(asgi):
    return Starlette(routes=[Mount("/ops/queue", asgi)])


@pytest.mark.parametrize("wrap", [mounted, behind_a_proxy])
def test_it_works_under_a_path_prefix(app, tasks, page, wrap):
    job, answers = app.enqueue(tasks.echo.job("x").options(delay=3600)), []
    page.on("response", answers.append)
    with serving(wrap(create_app(app, keys=KEYS))) as host:
        url = host + "ops/queue/"
        log_in(page, url + "jobs")
        assert [cookie["path"] for cookie in page.context.cookies()] == ["/ops/queue"]
        page.get_by_role("link", name=job.id).click()
        page.get_by_role("button", name="Run now").click()
        expect(page.locator("#state")).to_have_text("ready")
        page.get_by_role("button", name="Log out").click()
        page.wait_for_url(url + "login")
        assert not page.context.cookies()
        assert [one.url for one in answers if one.status >= 400 or not one.url.startswith(url)] == []
