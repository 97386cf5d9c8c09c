"""Judges whether a server is fit to keep jobs. It reads INFO, because hosted services often block CONFIG."""

from typing import Any, Final

from stoker.model.errors import StoreError
from stoker.model.stored import Finding
from stoker.store.redis.link import Command, Refusal
from stoker.store.redis.scripts import VERSION

LAYOUT: Final = 1


def greeting(prefix: str) -> list[Command]:
    return [("INFO",), ("EVAL", VERSION.load(), 1, prefix, LAYOUT)]


def vet(label: str, replies: list[Any]) -> None:
    for finding in findings(replies):
        if finding.level == "trouble":
            raise StoreError(f"{label}: {finding.message}. {finding.advice}")


def findings(replies: list[Any]) -> list[Finding]:
    """What the replies to the greeting say."""
    text, layout = replies
    if isinstance(text, Refusal):
        return [_denied(text)]
    info = dict(line.split(":", 1) for line in text.decode(errors="replace").splitlines() if ":" in line)
    if info.get("redis_mode", info.get("server_mode")) == "sentinel":
        return [Finding("trouble", "this is a Sentinel", "Use redis+sentinel://host:port/service.")]
    version = _version(info)
    if version.level == "trouble":
        return [version]
    return [version, _layout(layout), _eviction(info), _persistence(info)]


def _denied(refusal: Refusal) -> Finding:
    if refusal.code == "NOAUTH":
        return Finding("trouble", "the server needs a password", "Put it in the URL, as in redis://:password@host.")
    advice = "Stoker needs INFO, scripts and all keys that match stoker:*."
    return Finding("trouble", f"the server refused a command ({str(refusal).partition(', with args')[0]})", advice)


def _version(info: dict[str, str]) -> Finding:
    name, number = ("Valkey", info["valkey_version"]) if "valkey_version" in info else ("Redis", info["redis_version"])
    if int(number.partition(".")[0]) < 7:
        return Finding("trouble", f"{name} {number} is too old", "Use Redis 7 or later, or Valkey.")
    return Finding("ok", f"{name} {number}")


def _layout(layout: bytes | Refusal) -> Finding:
    if isinstance(layout, Refusal):
        return _denied(layout)
    if int(layout) > LAYOUT:
        message = f"the keys have layout {int(layout)}, from a newer release; this one knows layout {LAYOUT}"
        return Finding("trouble", message, "Upgrade Stoker.")
    return Finding("ok", f"the keys have layout {LAYOUT}")


def _eviction(info: dict[str, str]) -> Finding:
    policy = info.get("maxmemory_policy", "noeviction")
    if int(info.get("maxmemory", 0)) and policy != "noeviction":
        message = f"the server may evict jobs, as its maxmemory-policy is {policy}"
        return Finding("trouble", message, "Set maxmemory-policy to noeviction.")
    return Finding("ok", "the server evicts nothing")


def _persistence(info: dict[str, str]) -> Finding:
    if info.get("aof_enabled") != "1":
        message = "the server does not persist each write, so a restart loses all jobs since its last snapshot"
        return Finding("warning", message, "Set appendonly to yes.")
    return Finding("ok", "the server persists writes in its append-only file")
