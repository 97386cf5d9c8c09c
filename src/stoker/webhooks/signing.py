"""Secrets and signatures, by the Standard Webhooks spec."""

import base64
import hmac
import os
import re
from collections.abc import Sequence
from functools import lru_cache

from stoker.model.errors import InvalidInput

SECRET = "STOKER_WEBHOOK_SECRET"
PREFIX = "whsec_"
MIN_KEY_BYTES = 16

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_HOW = f"make one with: echo {PREFIX}$(openssl rand -base64 32)"


class NoSecret(InvalidInput):
    """This process lacks the secret, or can't read it. Another may have it."""


def signing_keys(name: str | None = None) -> tuple[bytes, ...]:
    """The keys of the default secret, or of a named one. There are several during a rotation."""
    variable = SECRET
    if name is not None:
        if not isinstance(name, str) or not _NAME.fullmatch(name) or name.startswith(PREFIX):
            raise InvalidInput(f"secret takes a name, such as 'billing' for {SECRET}_BILLING, and never the value")
        variable += "_" + name.upper().replace("-", "_")
        if len(name) > MIN_KEY_BYTES * 4 // 3 and variable not in os.environ:  # it may be a value, so isn't repeated
            raise NoSecret(f"no {SECRET}_<NAME> is set for that secret; it takes the NAME, and never the value")
    return _keys(variable, os.environ.get(variable, ""))


@lru_cache(1024)
def _keys(variable: str, text: str) -> tuple[bytes, ...]:
    words = [word.removeprefix(PREFIX).rstrip("=") for word in text.replace(",", " ").split()]
    if not words:
        raise NoSecret(f"webhooks are signed, and {variable} is not set; {_HOW}")
    try:
        keys = tuple(base64.b64decode(word + "=" * (-len(word) % 4), validate=True) for word in words)
    except ValueError:
        raise NoSecret(f"{variable} is not {PREFIX} followed by base64; {_HOW}") from None
    if min(map(len, keys)) < MIN_KEY_BYTES:
        raise NoSecret(f"{variable} holds a key of fewer than {MIN_KEY_BYTES} bytes; {_HOW}")
    return keys


def signed_headers(keys: Sequence[bytes], id: str, timestamp: int, body: bytes) -> dict[str, str]:
    headers = {"webhook-id": id, "webhook-timestamp": str(timestamp)}
    if keys:
        message = f"{id}.{timestamp}.".encode() + body
        digests = [base64.b64encode(hmac.digest(key, message, "sha256")).decode() for key in keys]
        headers["webhook-signature"] = "v1," + " v1,".join(digests)
    return headers
