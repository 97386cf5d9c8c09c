"""Single deliveries to loopback servers."""

import asyncio
import socket
from ipaddress import ip_network

import pytest
from aiohttp.abc import AbstractResolver
from standardwebhooks import Webhook, WebhookVerificationError

from stoker.webhooks.replies import DeliveryFailed, Gone, Refused
from stoker.webhooks.sender import Sender
from stoker.webhooks.settings import Settings, read_settings
from stoker.webhooks.signing import signing_keys
from stoker.webhooks.target import check_target
from tests.webhooks.receiver import OTHER_SECRET, SECRET

ALLOW = (ip_network("127.0.0.1"),)


async def post(url, payload, *, id, headers=None, keys=None, settings=None):
    async with Sender(settings or read_settings()) as sender:
        return await sender.post(check_target(url, headers), payload, id, signing_keys() if keys is None else keys)


def send(url, payload=None, headers=None, allow=ALLOW, **settings):
    return asyncio.run(post(url, payload, id="msg_1", headers=headers, settings=Settings(allow=allow, **settings)))


class FakeResolver(AbstractResolver):
    def __init__(self, *addresses):
        self.addresses = addresses

    async def resolve(self, host, port=0, family=socket.AF_INET):
        fields = {"hostname": host, "port": port, "proto": 0, "flags": 0}
        families = {address: socket.AF_INET6 if ":" in address else socket.AF_INET for address in self.addresses}
        return [{"host": address, "family": family, **fields} for address, family in families.items()]

    async def close(self):
        pass


def test_the_specs_library_accepts_either_key_of_a_rotation(receiver, monkeypatch):
    monkeypatch.setenv("STOKER_WEBHOOK_SECRET", f"{OTHER_SECRET}, {SECRET}")
    payload = {"name": "Zoë ☃", "big": 2**70}
    assert send(receiver.url, payload).body == "ok"
    [request] = receiver.requests
    assert request.headers["Content-Type"] == "application/json"
    for secret in SECRET, OTHER_SECRET:
        assert Webhook(secret).verify(request.body, dict(request.headers)) == payload
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(request.body + b" ", dict(request.headers))


def test_callers_headers_and_credentials_arrive(receiver):
    send(f"http://me:p%40ss@{receiver.host}/a%2Fb?c=d", headers={"content-type": "application/cloudevents+json"})
    [request] = receiver.requests
    assert (request.path, request.headers["Authorization"]) == ("/a%2Fb?c=d", "Basic bWU6cEBzcw==")
    assert request.headers.get_all("Content-Type") == ["application/cloudevents+json"]


@pytest.mark.parametrize("status", [301, 302, 307, 308, 400, 404, 429, 500])
def test_only_2xx_succeeds_and_no_redirect_is_followed(receiver, other, status):
    receiver.answer = lambda request: (status, b"not\nnow", {"Location": other.url, "Retry-After": "7"})
    with pytest.raises(DeliveryFailed, match=rf"{receiver.host} answered {status} in \d+\.\d+ s.*: not now") as caught:
        send(receiver.url)
    assert (caught.value.delay, caught.value.blames_host, other.connections) == (7, status >= 429, 0)


def test_410_is_final(receiver):
    receiver.answer = lambda request: (410, b"")
    with pytest.raises(Gone, match="answered 410"):
        send(receiver.url)


def test_a_silent_receiver_times_out(receiver):
    receiver.answer = receiver.held
    with pytest.raises(DeliveryFailed, match=r"no answer .*: timed out"):
        send(receiver.url, timeout=0.1)


@pytest.mark.parametrize(
    "reply", [b"", b"hello\r\n\r\n", b"HTTP/1.1 200 OK\r\nX: " + b"x" * 20_000, b"HTTP/1.1 200 OK\r\n"], ids=len
)
def test_a_broken_reply_fails_without_showing_the_url(receiver, reply):
    def broken(request):
        request.out.write(reply)

    receiver.answer = broken
    with pytest.raises(DeliveryFailed, match="no answer") as caught:
        send(f"{receiver.url}?token=hunter2")
    assert "hunter2" not in str(caught.value) and len(str(caught.value)) < 700


def test_a_closed_port_is_worth_another_attempt():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(DeliveryFailed, match="no answer") as caught:
            send(f"http://127.0.0.1:{unheard.getsockname()[1]}/", timeout=2)
    assert caught.value.blames_host


def test_an_endless_body_is_cut_off(receiver):
    def endless(request):
        request.out.write(b"HTTP/1.1 200 OK\r\n\r\n")
        while True:
            request.out.write(b"\xff" * 4096)

    receiver.answer = endless
    assert send(receiver.url, timeout=3600).body == "\ufffd" * 500 + "..."


@pytest.mark.parametrize("framing", [b"Content-Length: 99\r\n\r\nhalf", b"Transfer-Encoding: chunked\r\n\r\n9\r\nhalf"])
def test_a_2xx_whose_body_breaks_off_has_succeeded(receiver, framing):
    def cut_short(request):
        request.out.write(b"HTTP/1.1 202 OK\r\n" + framing)

    receiver.answer = cut_short
    assert send(receiver.url).status == 202


@pytest.mark.parametrize("host", ["127.0.0.1", "[::ffff:127.0.0.1]"])
def test_a_literal_is_refused_before_any_connection(receiver, host):
    with pytest.raises(Refused, match="is a loopback address, and STOKER_WEBHOOK_ALLOW"):
        send(f"http://{host}:{receiver.port}/", allow=())
    assert receiver.connections == 0


def test_a_changed_dns_answer_is_checked_again(receiver):
    receiver.answer = lambda request: (200, b"", {"Connection": "close", "Set-Cookie": "a=b"})
    resolver, target = FakeResolver(), check_target(f"http://receiver.example:{receiver.port}/")
    forbidden = "::ffff:127.0.0.1"  # it leads to the same receiver, since macOS has only one loopback address

    async def deliver():
        async with Sender(Settings(allow=ALLOW, deny=[ip_network(forbidden)]), resolver) as sender:
            for resolver.addresses in ["127.0.0.1"], [forbidden, "127.0.0.1"], [forbidden]:
                sender._session.connector.clear_dns_cache()
                await sender.post(target, 1, "msg_1", ())

    with pytest.raises(Refused, match=f"{forbidden} is in STOKER_WEBHOOK_DENY"):
        asyncio.run(deliver())
    assert receiver.connections == 2
    assert [request.headers["Cookie"] for request in receiver.requests] == [None, None]


def test_proxy_variables_are_ignored(receiver, other, monkeypatch):
    for name in "http_proxy", "HTTP_PROXY", "ALL_PROXY":
        monkeypatch.setenv(name, f"http://{other.host}")
    for name in "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name, raising=False)
    send(receiver.url)
    assert (len(receiver.requests), other.connections) == (1, 0)


def test_an_explicit_proxy_is_used_for_allowed_addresses_only(receiver, other):
    proxy = f"http://me:pw@{other.host}"
    send(receiver.url, proxy=proxy)

    async def deliver(url):
        async with Sender(Settings(proxy=proxy), FakeResolver("127.0.0.1")) as sender:
            await sender.post(check_target(url), 1, "msg_1", ())

    for url in receiver.url, f"http://receiver.example:{receiver.port}/":
        with pytest.raises(Refused, match="loopback"):
            asyncio.run(deliver(url))
    [request] = other.requests
    assert (request.path, request.headers["Proxy-Authorization"]) == (receiver.url, "Basic bWU6cHc=")
    assert receiver.connections == 0


def test_a_proxys_refusal_does_not_show_its_password(receiver, other):
    with pytest.raises(DeliveryFailed, match=r": the proxy answered 501$"):
        send(f"https://{receiver.host}/", proxy=f"http://me:hunter2@{other.host}")
