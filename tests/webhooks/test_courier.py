"""How one process treats slow and failing hosts."""

import asyncio
from types import SimpleNamespace

import pytest

from stoker import Fail, InvalidInput, Snooze
from stoker.model.details import Past, pack
from stoker.webhooks.backoff import FREE_RETURNS, STREAK
from stoker.webhooks.courier import Courier
from stoker.webhooks.crowd import AT_ONCE, STANDBY, Crowd
from stoker.webhooks.replies import DeliveryFailed
from stoker.webhooks.settings import read_settings


@pytest.fixture
def deliver(receiver):
    """Runs one attempt, and gives its reply or its exception."""

    async def start():
        return Courier(read_settings({"STOKER_WEBHOOK_ALLOW": "127.0.0.1"}))

    def attempt(returns=0, **changes):
        job = SimpleNamespace(id="1", past=pack(Past(returns=returns)))
        arguments = {"url": receiver.url, "host": receiver.host, "payload": 1, "headers": None, "secret": None}
        try:
            return runner.run(courier.deliver(job, **arguments | changes))
        except Exception as error:
            return error

    with asyncio.Runner() as runner:
        courier = runner.run(start())
        yield attempt


def test_a_job_that_has_been_spared_enough_spends_its_attempts(deliver, receiver):
    receiver.answer = lambda request: (503, b"")
    assert {type(deliver(FREE_RETURNS)) for _ in range(STREAK + 5)} == {DeliveryFailed}
    assert Snooze in {type(deliver()) for _ in range(5)}


def test_a_host_that_rejects_requests_is_not_backed_off(deliver, receiver):
    receiver.answer = lambda request: (404, b"")
    assert {type(deliver()) for _ in range(STREAK + 5)} == {DeliveryFailed}


def test_a_job_waits_for_its_secret_but_not_for_ever(deliver):
    early, late = deliver(secret="shop"), deliver(FREE_RETURNS, secret="shop")
    assert isinstance(early, Snooze) and isinstance(late, InvalidInput)
    assert "STOKER_WEBHOOK_SECRET_SHOP" in str(early) and "STOKER_WEBHOOK_SECRET_SHOP" in str(late)


@pytest.mark.parametrize("change", [{"host": "made-up:1"}, {"headers": {"webhook-id": "2"}}, {"secret": "a b"}])
def test_a_job_enqueued_by_name_gets_the_same_checks(deliver, receiver, change):
    assert isinstance(deliver(**change), Fail)
    assert receiver.connections == 0


def test_jobs_beyond_a_slow_hosts_share_are_put_off_to_different_times():
    async def crowd_in():
        crowd = Crowd()
        jobs = [asyncio.create_task(crowd.enter("slow", 0)) for _ in range(100)]
        snoozes = await asyncio.gather(*jobs[AT_ONCE + STANDBY :], return_exceptions=True)
        assert {type(snooze) for snooze in snoozes} == {Snooze}
        assert len({snooze.delay for snooze in snoozes}) == len(snoozes)
        assert sum(not job.done() for job in jobs) == STANDBY
        await crowd.enter("quick", 0)

    asyncio.run(crowd_in())


def test_a_stopped_job_passes_its_turn_on():
    async def crowd_in():
        crowd = Crowd(1)
        await crowd.enter("a", 0)
        waiting, chosen, last = (asyncio.create_task(crowd.enter("a", 0)) for _ in range(3))
        await asyncio.sleep(0)
        waiting.cancel()
        crowd.leave("a")
        chosen.cancel()
        await last
        assert waiting.cancelled() and chosen.cancelled()

    asyncio.run(crowd_in())
