"""An app with something of everything, and ways to read its dashboard over plain HTTP."""

import html
import re

from starlette.testclient import TestClient

from stoker.model.details import Past, pack
from stoker.model.stored import lane_of
from stoker.web.dashboard import create_dashboard
from stoker.web.keys import Keys
from tests.support.stores import add, move

KEYS = Keys(api=["all-key"], read=["read-key"], enqueue=["enqueue-key"])
SECTIONS = ["", "jobs", "dead", "flows", "schedules", "workers"]
MARKUP = """</pre></title>"'><img src=x onerror=alert(1)><script>alert(2)</script>"""

TASKS = """
@app.task
def echo(text):
    current_job().tally("rows", 1200)
    return text

@app.task(retry=Retry(delays=[0]))
def broken(text):
    logging.warning("about to fail: %s", text)
    if not released("mended"):
        raise ValueError(text)

@app.task
def slow(text="halfway"):
    job = current_job()
    job.step("page-10", lambda: text)
    job.step("page-9", lambda: 9)
    job.tally(text, 7)
    job.progress(1, 4, text)
    logging.warning("first line")
    hold("more")
    job.progress(3, 4, "nearly there")
    logging.warning("second line")
    hold()

@app.task
def split(pages, bad):
    current_job().then(group(broken.job("a bad page") if page in bad else echo.job(page) for page in range(pages)))
"""


def open_dashboard(app, key="all-key", keys=KEYS):
    client = TestClient(create_dashboard(app, keys))
    if key:
        assert client.post("/login", data={"key": key}, follow_redirects=False).status_code == 303
    return client


def words(response, status=200):
    """The text of a page's main part."""
    main = response.text.partition("<main")[2].partition(">")[2].partition("</main>")[0]
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main)).split())
    assert response.status_code == status, text
    return text


def token(client, path="/workers"):
    return re.search(r'name="csrf" value="(\w+)"', client.get(path).text)[1]


def act(client, action, **fields):
    return client.post(f"/do/{action}", data={"csrf": token(client), **fields})


def follow(client, response, label):
    """The page behind the link with this text, or None."""
    link = re.search(rf'href="([^"]*)">{label}</a>', response.text)
    return link and client.get(response.url.join(html.unescape(link[1])))


def bury(store, task, errors):
    """Stores a dead job for each error, and returns their ids."""
    ids = add(store, len(errors), lane=lane_of("default", task), payload=b"{}")
    jobs = zip(store.get(ids), errors, strict=True)
    now = store.now()
    assert not store.settle([move(job, "dead", past=pack(Past(error=error)), ended=now) for job, error in jobs])
    return ids
