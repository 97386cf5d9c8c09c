"""Reads a date and time as people type them, and refuses any that could mean two moments."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from stoker.model.errors import InvalidInput
from stoker.model.values import brief, parse_duration

_EXAMPLES = "'2030-03-01 09:00 Europe/Berlin' or 2030-03-01T08:00Z"
_CLOCK = re.compile(
    r"(?<![\d:+])(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?|(?= ?[ap]\.?m\b))"
    r"(?: ?(?P<half>[ap])\.?m\b\.?)?"
)
_OFFSET = re.compile(r"(?:(?<!/)\b(?:utc|gmt) ?|^ ?| )([+-])(\d\d?)(?::?(\d\d))?(?!\d)")
_UTC = re.compile(r"\b(?:z|utc|gmt)\b")
_REGION = re.compile(r"\[?\b([a-z]{2,}/[a-z][\w/+-]*)\]?")
_WEEKDAY = re.compile(r"\b(mon|tue|wed|thu|fri|sat|sun)(?:s|r|rs)?(?:day|nesday|urday)?\b")
_DATES = "%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%Y %B %d"


def parse_time(text: str) -> datetime:
    with suppress(ValueError):
        if (exact := datetime.fromisoformat(text.strip())).tzinfo:
            return exact
    try:
        return _read(" ".join(text[:200].lower().replace("\u2212", "-").split()))
    except InvalidInput as error:
        raise InvalidInput(f"{brief(text)} {error}") from None
    except (ValueError, OverflowError):
        raise InvalidInput(f"{brief(text)} is not a date and time; write it like {_EXAMPLES}") from None


def parse_deadline(text: str) -> float | datetime:
    """A duration from now, or else a moment."""
    return (
        parse_time(text) if re.search(r"[:/@]|\d[-t]|\d ?[ap]\.?m\b", text, re.I) else parse_duration(text, "the value")
    )


def _read(typed: str) -> datetime:
    if re.fullmatch(r"@\d+(\.\d+)?", typed):
        return datetime.fromtimestamp(float(typed[1:]), UTC)
    if not (clock := _CLOCK.search(typed)):
        raise InvalidInput(f"has no time of day; write it like {_EXAMPLES}, or use --delay")
    zone, after = _zone(typed[clock.end() :])
    day = _day(f"{typed[: clock.start()].removesuffix('t')} {after}", zone)
    local = datetime.combine(day, _time(clock), zone)
    if local.utcoffset() != local.replace(fold=1).utcoffset():
        exists = local.astimezone(UTC).astimezone(zone).time() == local.time()
        why = "comes twice" if exists else "doesn't exist"
        raise InvalidInput(f"{why}, as the clocks change then; give an offset such as {local:%z} in place of the zone")
    return local


def _time(clock: re.Match[str]) -> time:
    hour, seconds = int(clock["hour"]), float((clock["second"] or "0").replace(",", "."))
    if clock["half"]:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + (12 if clock["half"] == "p" else 0)
    return time(hour, int(clock["minute"] or 0), int(seconds), int(seconds % 1 * 1e6))


def _zone(text: str) -> tuple[tzinfo, str]:
    """The zone that follows the time of day, and the rest of the text."""
    if offset := _OFFSET.search(text):
        zone = datetime.strptime(f"{offset[1]}{offset[2]:0>2}{offset[3] or '00'}", "%z").tzinfo or UTC
        # An offset settles it, so a name beside it, as in "+0100 (CET)", adds nothing.
        return zone, re.sub(r"\(.*\)|\[.*\]", "", text.replace(offset[0], " ", 1))
    if region := _REGION.search(text):
        known = {name.lower(): name for name in available_timezones()}
        if region[1] not in known:
            raise InvalidInput("names no known time zone; use one such as Europe/Berlin, or an offset such as +01:00")
        return ZoneInfo(known[region[1]]), text.replace(region[0], " ", 1)
    if _UTC.search(text):
        return UTC, _UTC.sub(" ", text, 1)
    if re.search(r"\b[a-z]{1,4}t\b", text):
        raise InvalidInput("has a zone's abbreviation, and those are ambiguous; use UTC, +01:00 or Europe/Berlin")
    raise InvalidInput("has no time zone; end it with UTC, an offset such as +01:00, or a zone such as Europe/Berlin")


def _day(text: str, zone: tzinfo) -> date:
    weekday = _WEEKDAY.search(text)
    words = re.sub(r"(?<=\d)(?:st|nd|rd|th)\b|\b(?:at|on|of)\b|(?<=\bsep)t\b|[-/.,]", " ", _WEEKDAY.sub(" ", text))
    words = " ".join(words.split())
    if words in ("today", "tomorrow"):
        return datetime.now(zone).date() + timedelta(days=words == "tomorrow")
    if not re.search(r"\d{4}", words):
        raise InvalidInput(f"has no date with a four-digit year; write it like {_EXAMPLES}")
    readings = set()
    for form in _DATES:
        with suppress(ValueError):
            readings.add(datetime.strptime(words, form).date())
    if len(readings) > 1:
        raise InvalidInput(f"is ambiguous; write the date as {' or '.join(map(str, sorted(readings)))}")
    (day,) = readings
    if weekday and weekday[1] != f"{day:%a}".lower():
        raise InvalidInput(f"names the wrong weekday: {day} is a {day:%A}")
    return day
