"""The pure parts. Nothing here opens a connection."""

import subprocess
import sys
from ipaddress import ip_network

import msgspec
import pytest

from stoker import InvalidInput, Limit, Stoker
from stoker.model.secrets import visible_args
from stoker.webhooks import backoff
from stoker.webhooks.addresses import refusal
from stoker.webhooks.replies import excerpt, wait_asked
from stoker.webhooks.settings import read_settings
from stoker.webhooks.signing import signed_headers, signing_keys
from stoker.webhooks.target import check_target
from tests.webhooks.receiver import SECRET

URL = "https://receiver.example/hook"
REFUSED = {
    "loopback": "127.0.0.1 127.255.255.254 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1",
    "unspecified": "0.0.0.0 0.1.2.3 ::",
    "private": "10.0.0.1 172.16.0.0 172.31.255.255 192.168.1.1 fc00::1 fd00:ec2::254 fec0::1 ::ffff:10.0.0.1",
    "link-local": "169.254.169.254 fe80::1 fe80::1%eth0 ::ffff:a9fe:a9fe 64:ff9b::a9fe:a9fe",
    "carrier-grade NAT": "100.64.0.1 100.127.255.255 ::ffff:100.64.0.1",
    "multicast": "224.0.0.1 239.255.255.255 ff02::1",
    "cloud platform": "168.63.129.16",
    "tunnel": "192.88.99.1 2002:7f00:1:: 2001:0:4136:e378::1",
    "documentation": "192.0.2.1 198.51.100.1 203.0.113.1 2001:db8::1 3fff::1",
    "reserved": "192.0.0.192 198.19.0.1 240.0.0.1 255.255.255.255 ::127.0.0.1 ::ffff:0:7f00:1 64:ff9b:1::1 5f00::1",
    "not an IP address": "127.1 2130706433 0177.0.0.1 localhost",
}


@pytest.fixture
def app(tmp_path):
    return Stoker(f"sqlite:///{tmp_path}/jobs.db")


@pytest.mark.parametrize("kind", REFUSED)
def test_special_addresses_are_refused_with_the_reason(kind):
    for address in REFUSED[kind].split():
        assert kind in (refusal(address) or ""), address


def test_public_addresses_pass():
    for address in ["11.0.0.0", "172.15.255.255", "172.32.0.0", "100.128.0.0", "2a00::1", "::ffff:11.0.0.0"]:
        assert refusal(address) is None, address


def test_allow_opens_only_its_ranges_and_deny_beats_it():
    allow, deny = [ip_network("10.1.0.0/16")], [ip_network("10.1.2.0/24"), ip_network("11.0.0.0/8")]
    assert refusal("10.1.0.1", allow, deny) is refusal("::ffff:10.1.0.1", allow, deny) is None
    assert "private" in refusal("10.2.0.1", allow, deny)
    for address in "10.1.2.3", "11.0.0.1", "64:ff9b::b00:1":
        assert "STOKER_WEBHOOK_DENY" in refusal(address, allow, deny)


def test_the_specs_own_example(monkeypatch):
    monkeypatch.setenv("STOKER_WEBHOOK_SECRET", "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw")
    headers = signed_headers(signing_keys(), "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, b'{"test": 2432232314}')
    assert headers["webhook-signature"] == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


@pytest.mark.parametrize("value", ["", " ", "hunter2!", "whsec_hunter22", f"{SECRET} hunter2!", "hunter2é"])
def test_a_missing_or_bad_secret_names_the_setting(app, monkeypatch, value):
    monkeypatch.setenv("STOKER_WEBHOOK_SECRET", value)
    with pytest.raises(InvalidInput, match="STOKER_WEBHOOK_SECRET ") as caught:
        app.webhook(URL, {})
    assert "hunter2" not in str(caught.value)


def test_a_request_names_its_secret_and_never_holds_it(app, monkeypatch):
    with pytest.raises(InvalidInput, match="STOKER_WEBHOOK_SECRET_BIG_SHOP is not set"):
        app.webhook(URL, {}, secret="big-shop")
    for wrong in SECRET, SECRET.rstrip("="), "", 7:
        with pytest.raises(InvalidInput, match="never the value"):
            app.webhook(URL, {}, secret=wrong)
    monkeypatch.setenv("STOKER_WEBHOOK_SECRET_BIG_SHOP", SECRET)
    assert msgspec.json.decode(app.webhook(URL, 1, secret="big-shop").payload)["secret"] == "big-shop"


@pytest.mark.parametrize(
    "url",
    [
        *["", "receiver.example", "ftp://u:hunter2@a.example", "file:///hook", "http://", "http://u:hunter2@", None],
        *["http://a.example:0", "http://a.example:70000", "http://u:hunter2/x@a.example", "http://[::1", "http://a..b"],
        *["http://a.example/\r\nX: y", "http://a.example/a b", "http://a.example\\@b.example", "http://a/\ud800"],
        *["http://127.1", "http://2130706433", "http://0x7f.0.0.1", "http://0177.0.0.1", "http://１２７.0.0.1"],
        *["http://[fe80::1%25eth0]", "http://%61.example", "http://a.example/" + "x" * 9000],
    ],
    ids=lambda url: ascii(url)[:40],
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(InvalidInput, match="url") as caught:
        check_target(url)
    assert "hunter2" not in str(caught.value)


def test_each_host_has_one_spelling():
    for url, host in {
        "HTTPS://Receiver.Example./a?b=c@d": "receiver.example:443",
        "http://bücher.example:81": "xn--bcher-kva.example:81",
        "http://[2001:DB8:0::1]/": "[2001:db8::1]:80",
    }.items():
        assert check_target(url).host == host


@pytest.mark.parametrize(
    "headers",
    [
        *[{"X-Key": "hunter2\r\nX: y"}, {"X-Key": "hunter2\0"}, {"X-Key": "hunter2é"}, {"X-Key": 1}, {"X\nY": "v"}],
        *[{"Key: hunter2": ""}, {"": "v"}, {1: "v"}, {"A": "1", "a": "2"}, ["hunter2"], {"A": "x" * 20_000}],
        *[{name: "v"} for name in ("Webhook-Signature", "webhook_id", "Host", "Content-Length", "Transfer-Encoding")],
    ],
)
def test_a_bad_header_is_refused_without_its_value(app, headers):
    with pytest.raises(InvalidInput, match="header") as caught:
        app.webhook(URL, {}, headers=headers)
    assert "hunter2" not in str(caught.value)


def test_a_payload_must_be_json_within_the_size_limit(app):
    for payload in {"x": float("nan")}, object(), "x" * (2 << 20):
        with pytest.raises(InvalidInput):
            app.webhook(URL, payload)


@pytest.mark.parametrize(
    "pair",
    ["ALLOW=lan", "DENY=1/2", "PROXY=u:hunter2@p", "TIMEOUT=0", "RETRY=1,,2", "HOST_CONCURRENCY=0", "HOST_RATE=9"],
)
def test_a_bad_setting_is_named(pair):
    name, value = f"STOKER_WEBHOOK_{pair}".split("=")
    with pytest.raises(InvalidInput, match=name) as caught:
        read_settings({name: value})
    assert "hunter2" not in str(caught.value)


def test_settings_shape_the_task(monkeypatch):
    monkeypatch.setenv("STOKER_WEBHOOK_RETRY", "5s, 5m")
    monkeypatch.setenv("STOKER_WEBHOOK_HOST_RATE", "10/s")
    rules = Stoker().task_rules["stoker.webhook"]
    assert (rules.queue, rules.delays, rules.limit) == ("webhooks", (5, 300), Limit(rate="10/s", per="host"))


def test_retry_after_is_read_in_both_forms_within_a_cap():
    waits = {"7": 7, "9" * 5000: 3600, "Thu, 01 Jan 1970 00:02:00 GMT": 20, "Thu, 01 Jan 1970 00:00:00 GMT": 0}
    waits |= dict.fromkeys(["", "-1", "1.5", "nan", "soon", "Thu, 01 Jan 99999999999999 00:00:00 GMT"], 0)
    assert {text: wait_asked(text, now=100) for text in waits} == waits


def test_an_excerpt_is_one_short_line_without_echoed_headers():
    assert excerpt("bad\r\ntoken hunter22 \x1b[2J", ["Bearer hunter22", "a"]) == "bad token *** \\x1b[2J"
    assert excerpt("x" * 497 + "hunter22" + "y" * 999, ["hunter22"]) == "x" * 497 + "***..."


def test_a_failing_host_is_probed_ever_more_rarely_until_it_answers():
    hosts = backoff.Backoff()
    for _ in range(backoff.STREAK):
        assert not hosts.is_failing("a")
        hosts.failed("a", 0)
    assert hosts.is_failing("a") and not hosts.is_failing("b")
    assert [now for now in range(200) if hosts.take_probe("a", now)] == [1, 3, 7, 15, 31, 63, 123, 183]
    hosts.answered("a")
    assert not hosts.is_failing("a")


def test_a_job_is_spared_only_so_often():
    waits = [backoff.snooze_for(returns) for returns in range(11)]
    assert waits[9:] == [None, None] and waits[0] <= 2 and 3600 < sum(waits[:9]) < 3 * 3600


def test_only_a_webhooks_credentials_are_hidden():
    args = {"url": "https://u:p@ss@a.example:8/x@y", "headers": {"Key": "v"}, "payload": {"headers": 1}}
    shown = {"url": "https://u:***@a.example:8/x@y", "headers": {"Key": "***"}, "payload": {"headers": 1}}
    assert visible_args("stoker.webhook", args) == shown
    assert visible_args("other", args)["headers"] == {"Key": "v"}
    assert visible_args("stoker.webhook", '{"headers": {"Key": "cut sh') == "***"


def test_the_task_is_declared_only_with_a_secret(monkeypatch):
    monkeypatch.delenv("STOKER_WEBHOOK_SECRET")
    app = Stoker()
    assert not app.tasks
    monkeypatch.setenv("STOKER_WEBHOOK_SECRET", SECRET)
    assert app.webhook(URL, 1).rules is app.task_rules["stoker.webhook"]


def test_without_aiohttp_the_job_is_made_by_name(monkeypatch):
    declared = Stoker().webhook(URL, [1])
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    app = Stoker()
    job = app.webhook(URL, [1])
    assert not app.tasks and (job.task, job.queue, job.payload) == (declared.task, "webhooks", declared.payload)


def test_making_a_job_imports_neither_asyncio_nor_aiohttp():
    code = (
        f"import stoker, sys; stoker.Stoker().webhook({URL!r}, 1); print({{'asyncio', 'aiohttp'}} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
