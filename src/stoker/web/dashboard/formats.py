"""Numbers, times and values as people like to read them."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

import msgspec

from stoker.model.values import moment, printable

_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def number(value: float) -> str:
    if isinstance(value, int) or abs(value) >= 100:
        return f"{round(value):,}"
    return f"{value:.3g}"


def compact(value: float) -> str:
    for suffix, size in ("M", 1e6), ("k", 1e3):
        if value >= 0.9995 * size:
            return number(value / size) + suffix
    return number(value)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds <= 0:
        return "0 s"
    if seconds < 0.9995:
        return f"{number(round(seconds * 1000, 1 if seconds < 0.01 else 0))} ms"
    if seconds < 10:
        return f"{number(round(seconds, 1))} s"
    whole = round(seconds)
    first = next(index for index, (_, size) in enumerate(_UNITS) if whole >= size)
    parts = []
    for unit, size in _UNITS[first : first + 2]:
        count, whole = divmod(whole, size)
        parts += [f"{count:,} {unit}"] if count else []
    return " ".join(parts)


def timestamp(when: datetime | float) -> float:
    return when.timestamp() if isinstance(when, datetime) else when


def relative(when: datetime | float, now: float) -> str:
    gap = timestamp(when) - now
    for unit, size in _UNITS:
        if abs(gap) >= size:
            amount = f"{int(abs(gap) / size):,} {unit}"
            return f"in {amount}" if gap > 0 else f"{amount} ago"
    return "just now"


def utc(when: datetime | float) -> str:
    return f"{moment(timestamp(when)):%Y-%m-%d %H:%M:%S} UTC"


def memory(size: int) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.1 else f"{share:.0%}"


def pretty(value: Any, limit: int) -> tuple[str, bool]:
    """The start of a value as indented JSON, and whether more follows. Indenting can multiply a value's size."""
    data = msgspec.json.encode(value)
    text = (data if len(data) > 10 * limit else msgspec.json.format(data)).decode()
    return printable(text[:limit]), len(text) > limit


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (number, compact, plural, duration, timestamp, relative, utc, memory, percent, pretty)
}
