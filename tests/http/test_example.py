"""examples/signup, run as its README says."""

import contextlib
import socket
import sqlite3
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.programs import free_port
from tests.support.project import Command
from tests.support.waiting import wait_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "signup"


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.stores("sqlite")
def test_a_sign_up_sends_one_mail_and_one_webhook(project):
    folder, web_port, crm_port = project.folder, free_port(), free_port()
    project.env |= {
        "PYTHONPATH": str(EXAMPLE),
        "STOKER_API_KEY": "key",
        "STOKER_WEBHOOK_SECRET": "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
        "STOKER_WEBHOOK_ALLOW": "127.0.0.1/32",
        "CRM_URL": f"http://127.0.0.1:{crm_port}/hooks",
        "GATEWAY": f"http://127.0.0.1:{web_port}/stoker",
        "no_proxy": "127.0.0.1",
    }
    with contextlib.ExitStack() as running:

        def start(module, *words):
            command = Command([sys.executable, "-m", module, *map(str, words)], folder, project.env, folder / module)
            running.callback(command.kill)
            return command

        def by_curl():
            words = ["sh", EXAMPLE / "by-curl.sh", "second@example.com"]
            lines = subprocess.check_output(words, env=project.env, text=True).splitlines()
            return [line.split()[-1] for line in lines]

        crm = start("crm", crm_port)
        start("uvicorn", "--factory", "signup:website", "--port", web_port).wait_for_log("Uvicorn running")
        wait_until(lambda: listening(crm_port))
        url = f"http://127.0.0.1:{web_port}/signup?email=first@example.com"
        assert [httpx.post(url, trust_env=False, timeout=60).status_code for _ in range(2)] == [201, 409]
        assert (by_curl(), by_curl()) == (["202"] * 2, ["409"] * 2)
        project.drain("--processes", 1, app="signup")
        assert by_curl() == ["200"] * 2
    mails = "".join(mail.read_text() for mail in (folder / "outbox").iterdir())
    for address in "first@example.com", "second@example.com":
        assert mails.count(address) == crm.log.count(address) == 1
    with contextlib.closing(sqlite3.connect(folder / "signup.db")) as connection:
        assert connection.execute("SELECT email FROM users").fetchall() == [("first@example.com",)]
