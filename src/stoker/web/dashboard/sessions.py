"""Sessions live in a cookie signed with the key that logged in.

So every server that has the key accepts it, nothing is stored, and it dies when the key is rotated out.
"""

import hmac
import re
import secrets
import time

from msgspec import Struct

from stoker.web.keys import Key, Keys

LIFE = 12 * 3600
_COOKIE = re.compile(r"([0-9]{1,12})\.([0-9a-f]{32})\.([0-9a-f]{64})")


class Session(Struct, frozen=True):
    key: Key
    nonce: str = ""  # empty where the key came in an Authorization header

    @property
    def may_act(self) -> bool:
        return "control" in self.key.rights

    @property
    def csrf(self) -> str:
        return _sign(self.key, f"form {self.nonce}")

    def made(self, token: str) -> bool:
        """Whether a form with this token came from one of this session's pages."""
        return hmac.compare_digest(token.encode(), self.csrf.encode())


def begin(key: Key) -> str:
    claim = f"{int(time.time()) + LIFE}.{secrets.token_hex(16)}"
    return f"{claim}.{_sign(key, f'session {claim}')}"


def resume(keys: Keys, cookie: str) -> Session | None:
    if (parts := _COOKIE.fullmatch(cookie)) and int(parts[1]) > time.time():
        for key in keys:
            if hmac.compare_digest(parts[3], _sign(key, f"session {parts[1]}.{parts[2]}")):
                return Session(key, parts[2])
    return None


def _sign(key: Key, text: str) -> str:
    return hmac.digest(key.secret, f"stoker dashboard {text}".encode(), "sha256").hex()
