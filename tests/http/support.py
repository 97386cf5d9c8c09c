"""Clients for the gateway: in this process, and as a real `stoker serve`."""

import re
import socket

import httpx
from starlette.testclient import TestClient

from stoker.web import Keys, create_app

KEYS = {"STOKER_API_KEY": "all-1,all-2", "STOKER_ENQUEUE_KEY": "submit", "STOKER_READ_KEY": "look"}

TASKS = """
import dataclasses, datetime, decimal, typing, uuid

app.queue("small", max_size=2)

@dataclasses.dataclass
class Job:
    name: str
    tags: set[str] = dataclasses.field(default_factory=set)

@app.task(name="add", aliases=["plus"])
async def add(a: int, b: int = 1) -> int:
    "Adds two numbers."
    return a + b

@app.task(name="echo")
async def echo(value: typing.Any = None):
    return value

@app.task(name="total")
async def total() -> int:
    return sum(current_job().inputs)

@app.task(name="fail", retry=Retry(delays=[]))
async def fail():
    if not released():
        raise ValueError("not yet")

@app.task(name="typed")
async def typed(when: datetime.datetime, amount: decimal.Decimal, job: Job, id: uuid.UUID | None = None) -> list[str]:
    return [type(when).__name__, str(amount), type(job).__name__]
"""


def bearer(key="all-1"):
    return {"Authorization": f"Bearer {key}"}


def keyed(key):
    return {"Idempotency-Key": key}


def job(task="add", **args):
    return {"task": task, "args": args}


def local(app, **options):
    return TestClient(create_app(app, keys=Keys.from_env(KEYS), **options), headers=bearer())


def problem(response, status):
    """Checks that this is an RFC 9457 problem with that status, and returns its detail."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status and response.json()["title"]
    assert ("retry-after" in response.headers) == (status in (429, 503))
    return response.json()["detail"]


def stored(app):
    return sum(count for states in app.counts().values() for count in states.values())


class Server:
    def __init__(self, project, *words, env=KEYS):
        self.command = project.start("serve", *words, "--port", 0, env=env)

    def ready(self):
        self.command.wait_for_log("the server is ready")
        self.url, port = re.search(r"http://127.0.0.1:(\d+)", self.command.log).group(0, 1)
        self.port = int(port)
        return self

    def client(self):
        return httpx.Client(base_url=self.url, headers=bearer(), timeout=60, trust_env=False, verify=False)

    def connect(self, data=b""):
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        connection.sendall(data)
        return connection


def head(length, more=""):
    return (
        f"POST /v1/jobs HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer all-1\r\nContent-Length: {length}\r\n{more}\r\n"
    ).encode()
