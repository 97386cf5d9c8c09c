"""The keys that open the API, the metrics and the dashboard. There is no way in without one."""

import os
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from hmac import compare_digest
from typing import Literal, Self

from msgspec import Struct

from stoker.model.errors import InvalidInput

Right = Literal["enqueue", "read", "control"]

SETTINGS = {"api": "STOKER_API_KEY", "enqueue": "STOKER_ENQUEUE_KEY", "read": "STOKER_READ_KEY"}
_RIGHTS: dict[str, frozenset[Right]] = {
    "api": frozenset(("enqueue", "read", "control")),
    "enqueue": frozenset(("enqueue",)),
    "read": frozenset(("read",)),
}


class Key(Struct, frozen=True, eq=False):
    secret: bytes
    rights: frozenset[Right]

    def __repr__(self) -> str:
        return f"<Key that may {', '.join(sorted(self.rights))}>"


class Keys:
    """Each kind takes a list, or text with commas between the keys, so that a key can be rotated without a gap."""

    def __init__(self, api: Iterable[str] = (), enqueue: Iterable[str] = (), read: Iterable[str] = ()) -> None:
        rights: dict[str, frozenset[Right]] = {}
        for kind, given in ("api", api), ("enqueue", enqueue), ("read", read):
            for secret in _split(given) if isinstance(given, str) else given:
                if not isinstance(secret, str) or not re.fullmatch(r"[!-~]+", secret):
                    raise InvalidInput(f"each key in {SETTINGS[kind]} must be printable ASCII, to fit in a header")
                rights[secret] = rights.get(secret, frozenset()) | _RIGHTS[kind]
        if not rights:
            raise InvalidInput("the server needs a key: set STOKER_API_KEY, or pass keys=Keys(api=[...])")
        self._keys = [Key(secret.encode(), granted) for secret, granted in rights.items()]

    @classmethod
    def from_env(cls, env: Mapping[str, str] = os.environ) -> Self:
        return cls(**{kind: env.get(name, "") for kind, name in SETTINGS.items()})

    def find(self, presented: str | bytes) -> Key | None:
        """Compares with every key, in a time that depends only on the length of what was presented."""
        if isinstance(presented, str):
            presented = presented.encode(errors="backslashreplace")
        found = None
        for key in self._keys:
            if compare_digest(key.secret, presented):
                found = key
        return found

    def bearer(self, authorization: bytes) -> Key | None:
        """The key in the value of an Authorization header."""
        return self.find(authorization[7:].strip()) if authorization[:7].lower() == b"bearer " else None

    def __iter__(self) -> Iterator[Key]:
        return iter(self._keys)


def make_key_if_none_is_set() -> str | None:
    """Puts a new key in STOKER_API_KEY and returns it, for the caller to show."""
    if any(_split(os.environ.get(name, "")) for name in SETTINGS.values()):
        return None
    made = os.environ[SETTINGS["api"]] = f"stoker_{secrets.token_urlsafe(24)}"
    return made


def _split(text: str) -> list[str]:
    return text.replace(",", " ").split()
