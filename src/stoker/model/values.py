"""Checks and parses the small values that people type: names, durations, times and rates."""

import math
import re
from datetime import UTC, datetime, timedelta

from stoker.model.errors import InvalidInput, TooLarge

Duration = float | timedelta

MAX_NAME = 255
MAX_SECONDS = 100 * 365 * 86400.0

_UNITS = {
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
_NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]{1,15})?|\.[0-9]{1,15})"
_PART = re.compile(rf"({_NUMBER}) *([a-z]+) *")
_RATE = re.compile(rf"({_NUMBER}) */ *({_NUMBER})? *([a-z]+)")
_UNFIT_IN_NAMES = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_UNFIT_IN_TEXT = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def check_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not name.strip():
        raise InvalidInput(f"{what} must be a non-empty string, not {brief(name)}")
    if len(name) > MAX_NAME:
        raise TooLarge(f"{what} has {len(name)} characters; the limit is {MAX_NAME}")
    if _UNFIT_IN_NAMES.search(name):
        raise InvalidInput(f"{what} {name!r} holds a control character")
    return name


def check_count(value: object, what: str) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise InvalidInput(f"{what} must be a whole number of 1 or more, not {brief(value)}")
    return value


def check_priority(priority: object) -> int:
    if not isinstance(priority, int) or isinstance(priority, bool) or not -100 <= priority <= 100:
        raise InvalidInput(f"priority must be a whole number from -100 to 100, not {brief(priority)}")
    return priority


def seconds(value: object, what: str, positive: bool = False) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if not isinstance(value, int | float) or isinstance(value, bool):
        raise InvalidInput(f"{what} must be a number of seconds or a timedelta, not {brief(value)}")
    if not 0 <= value <= MAX_SECONDS or (positive and not value):  # NaN fails both comparisons
        least = "above 0" if positive else "0 or more, not negative,"
        raise InvalidInput(f"{what} must be a finite number of seconds, {least} and at most 100 years; got {value}")
    return float(value)


def optional_seconds(value: object, what: str, positive: bool = False) -> float | None:
    return None if value is None else seconds(value, what, positive)


def instant(value: object, what: str) -> float:
    if not isinstance(value, datetime):
        raise InvalidInput(f"{what} must be a datetime with a time zone, not {brief(value)}")
    if value.utcoffset() is None:
        raise InvalidInput(f"{what} is naive: give it a time zone, such as tzinfo=datetime.UTC")
    if value.year > 9000:
        raise InvalidInput(f"{what} is too far away: the year {value.year}")
    return max(value.timestamp(), 1.0)  # 0 stands for "not set"


def moment(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


def parse_duration(text: str, what: str = "duration") -> float:
    """Reads "90", "30s", "2 min" or "1h30m"."""
    typed = text.strip().lower()[:100]
    if re.fullmatch(_NUMBER, typed):
        return seconds(float(typed), what)
    parts = _PART.findall(typed)
    if not parts or _PART.sub("", typed) or any(unit not in _UNITS for _, unit in parts):
        raise InvalidInput(f"{what} {brief(text)} is not a duration; write seconds, or 30s, 2m, 1h or 1d")
    return seconds(sum(float(number) * _UNITS[unit] for number, unit in parts), what)


def parse_rate(text: object) -> float:
    """The seconds between starts that "10/s", "100/min" or "5/10s" allows."""
    match = _RATE.fullmatch(text.strip().lower()[:100]) if isinstance(text, str) else None
    if match and match[3] in _UNITS and float(match[1]):
        interval = float(match[2] or 1) * _UNITS[match[3]] / float(match[1])
        if 0 < interval <= MAX_SECONDS and math.isfinite(interval):
            return interval
    raise InvalidInput(f"rate {brief(text)} is not a count over a period; write it like '10/s', '100/m' or '5/10s'")


def brief(value: object) -> str:
    shown = repr(value[:60] if isinstance(value, str | bytes) else value)
    return shown if len(shown) <= 64 else shown[:61] + "..."


def printable(text: str, limit: int = 1 << 20) -> str:
    """Text that any store can keep and any terminal can show: controls are spelt out, and the middle may be cut."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} [... {len(text) - limit} characters cut ...] {text[-limit // 2 :]}"
    return _UNFIT_IN_TEXT.sub(lambda match: ascii(match[0])[1:-1], text)
