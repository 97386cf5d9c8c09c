import os

import pytest

from tests.webhooks.receiver import SECRET, Receiver


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    for name in [name for name in os.environ if name.startswith("STOKER_WEBHOOK_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("STOKER_WEBHOOK_SECRET", SECRET)


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture
def other():
    with Receiver() as server:
        yield server
