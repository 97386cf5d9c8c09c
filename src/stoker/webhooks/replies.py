"""What a receiver's answer, or the lack of one, means for a delivery."""

import re
import time
from collections.abc import Iterable
from email.utils import mktime_tz, parsedate_tz

from msgspec import Struct

from stoker.model.errors import Fail
from stoker.model.options import RetryAfter
from stoker.model.secrets import HIDDEN
from stoker.model.values import printable

MAX_EXCERPT = 500
MAX_RETRY_AFTER = 3600.0
MIN_SECRET = 6  # hiding a shorter value, such as "1", would only garble the reply


class Refused(Fail):
    """The address guard forbids the connection, so nothing was sent."""


class Gone(Fail):
    """The receiver answered 410."""


class DeliveryFailed(RetryAfter):
    """Worth another attempt. `status` is None where no answer came."""

    def __init__(self, message: str, status: int | None = None, wait: float = 0.0) -> None:
        super().__init__(message, wait)
        self.status = status

    @property
    def blames_host(self) -> bool:
        return self.status is None or self.status == 429 or self.status >= 500


class Reply(Struct, gc=False):
    status: int
    duration: float  # in seconds
    body: str  # only its start


def failure(reply: Reply, host: str, retry_after: str) -> Gone | DeliveryFailed:
    """The error for a reply that isn't a 2xx."""
    remark = " (redirects are not followed)" if 300 <= reply.status < 400 else ""
    message = f"{host} answered {reply.status} in {reply.duration:.3f} s{remark}: {reply.body}".removesuffix(": ")
    if reply.status == 410:
        return Gone(message)
    return DeliveryFailed(message, reply.status, wait_asked(retry_after, time.time()))


def wait_asked(retry_after: str, now: float) -> float:
    """Reads Retry-After, as seconds or a date, within the cap. 0 where it is neither."""
    text = retry_after.strip()
    try:
        if re.fullmatch("[0-9]+", text):
            wait = float(text)
        else:
            wait = mktime_tz(date) - now if (date := parsedate_tz(text)) else 0.0
    except (ValueError, OverflowError):
        return 0.0
    return max(0.0, min(wait, MAX_RETRY_AFTER))


def excerpt(text: str, header_values: Iterable[str]) -> str:
    """The start of a reply on one line, without the header values that some receivers echo."""
    for value in sorted(header_values, key=len, reverse=True):
        for secret in value, value.strip().rpartition(" ")[2]:  # also the token alone, without "Bearer"
            if len(secret) >= MIN_SECRET:
                text = text.replace(secret, HIDDEN)
    line = " ".join(text.split(maxsplit=MAX_EXCERPT))
    return printable(line if len(line) <= MAX_EXCERPT else line[:MAX_EXCERPT] + "...")
