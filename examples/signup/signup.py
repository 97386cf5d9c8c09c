"""A sign-up that saves the user, a welcome mail and a webhook in one transaction: all three happen, or none does."""

import os
import sqlite3
from contextlib import closing
from email.message import EmailMessage
from pathlib import Path

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route

from stoker import Stoker, current_job
from stoker.web import create_app

DATABASE = Path("signup.db").absolute()
OUTBOX = Path("outbox").absolute()
CRM_URL = os.environ.get("CRM_URL", "http://127.0.0.1:8781/hooks")

app = Stoker(f"sqlite:///{DATABASE}")  # the jobs share the users' database, and so can share a transaction


@app.task(name="welcome")
def welcome(email: str) -> None:
    """Writes the mail to a folder, where a real app would send it."""
    mail = EmailMessage()
    mail["To"], mail["Subject"] = email, "Welcome"
    mail.set_content("Your account is ready.")
    OUTBOX.mkdir(exist_ok=True)
    (OUTBOX / f"{current_job().id}.eml").write_bytes(bytes(mail))  # a second attempt writes the same file


def add_user(email: str) -> dict[str, object]:
    with closing(sqlite3.connect(DATABASE, timeout=10)) as connection, connection:
        connection.execute("INSERT INTO users (email) VALUES (?)", [email])
        event = {"type": "user.created", "data": {"email": email}}
        jobs = app.enqueue_many([welcome.job(email), app.webhook(CRM_URL, event)], connection=connection)
    return {"email": email, "jobs": [job.id for job in jobs]}


async def sign_up(request: Request) -> JSONResponse:
    email = request.query_params.get("email", "")
    if "@" not in email or not email.isprintable():
        return JSONResponse({"error": "give an address as ?email="}, 422)
    try:
        return JSONResponse(await run_in_threadpool(add_user, email), 201)
    except sqlite3.IntegrityError:
        return JSONResponse({"error": "that address has signed up already"}, 409)


def website() -> Starlette:
    app.store.migrate()
    with closing(sqlite3.connect(DATABASE, timeout=10)) as connection:
        connection.execute("CREATE TABLE IF NOT EXISTS users (id INTEGER PRIMARY KEY, email TEXT NOT NULL UNIQUE)")
    return Starlette(routes=[Route("/signup", sign_up, methods=["POST"]), Mount("/stoker", create_app(app))])
