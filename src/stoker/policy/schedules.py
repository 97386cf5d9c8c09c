"""When a schedule ticks, which ticks to fire after downtime, and which version counts during a deploy."""

import difflib
import hashlib
import math
import zoneinfo
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from itertools import takewhile

from cronsim import CronSim, CronSimError

from stoker.model.details import to_json
from stoker.model.errors import InvalidInput, TooLarge
from stoker.model.schedules import Definition, Missed, Overlap, Schedule, Template, Timing, Version
from stoker.model.specs import check_work
from stoker.model.values import Duration, brief, seconds

LATE_AFTER = 60.0  # a tick is missed if no worker was up for it, or if it is this late
MAX_CATCH_UP = 1000
MIN_EVERY = 0.1
MAX_BYTES = 1 << 20
VERSIONS_KEPT = 5
RELEASES_KEPT = 20
NEVER = 2e11

_NAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_CRON_HELP = f"write five fields (minute hour day month weekday) such as '0 2 * * *', or one of {', '.join(_NAMES)}"


def define(
    work: object,
    cron: str | None,
    every: Duration | None,
    tz: str | zoneinfo.ZoneInfo,
    missed: Missed,
    overlap: Overlap,
) -> Definition:
    if (cron is None) == (every is None):
        raise InvalidInput("a schedule takes either cron= (such as '0 2 * * *') or every= (in seconds)")
    if missed not in ("latest", "skip", "all"):
        raise InvalidInput(f"missed is 'latest', 'skip' or 'all', not {brief(missed)}")
    if overlap not in ("skip", "allow"):
        raise InvalidInput(f"overlap is 'skip' or 'allow', not {brief(overlap)}")
    zone = _zone(str(tz))
    timing = Timing(every=seconds(every, "every")) if cron is None else Timing(_cron(cron), zone)
    if timing.every is not None and timing.every < MIN_EVERY:
        raise InvalidInput(f"every must be at least {MIN_EVERY} s, not {timing.every:g}")
    definition = Definition(Template.of(check_work(work)), timing, missed, overlap)
    if len(to_json(definition)) > MAX_BYTES:
        raise TooLarge("a schedule's job or flow is limited to 1 MiB; schedule a job that builds the flow")
    return definition


def _cron(text: object) -> str:
    line = " ".join(text[:1000].lower().split()) if isinstance(text, str) else ""
    if len(_NAMES.get(line, line).split()) != 5:
        raise InvalidInput(f"{brief(text)} is not a cron line; {_CRON_HELP}; for seconds, use every=")
    try:
        next(CronSim(_NAMES.get(line, line), datetime(2000, 1, 1)))
    except (CronSimError, ValueError) as error:
        raise InvalidInput(f"{brief(text)} is not a cron line ({str(error).lower()}); {_CRON_HELP}") from None
    except StopIteration:
        raise InvalidInput(f"the cron line {brief(text)} never matches a date") from None
    return line


def _zone(name: str) -> str:
    try:
        return zoneinfo.ZoneInfo(name).key
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        known = {zone.lower(): zone for zone in zoneinfo.available_timezones()}
    typed = name.strip().lower()[:100]
    if typed in known:
        return known[typed]
    close = difflib.get_close_matches(typed, known, 1) or [zone for zone in known if zone.endswith(f"/{typed}")]
    example = known[close[0]] if close else "Europe/Berlin"
    raise InvalidInput(f"{brief(name)} is not a time zone; use an IANA name such as {example!r}")


def ticks(timing: Timing, after: float) -> Iterator[float]:
    """Strictly rising. Intervals count from the Unix epoch, so that every worker and restart agrees on them."""
    if timing.every:
        count = math.floor(after / timing.every)
        while True:
            if count * timing.every > after:
                yield count * timing.every
            count += 1
    line, start = timing.cron or "", datetime.fromtimestamp(after, zoneinfo.ZoneInfo(timing.tz))
    for local in CronSim(_NAMES.get(line, line), start):
        if local.timestamp() > after:  # in a repeated hour, cronsim can step back in time
            after = local.timestamp()
            yield after


def next_tick(timing: Timing, after: float) -> float:
    return next(ticks(timing, after), NEVER)


def _latest(timing: Timing, first: float, now: float, wanted: int) -> list[float]:
    """The last so many ticks from `first` to now, without walking through a long downtime."""
    window = wanted * (timing.every or 60.0)
    while True:
        start = max(first, now - window)
        found = [first] * (start == first) + list(takewhile(lambda tick: tick <= now, ticks(timing, start)))
        if len(found) >= wanted or start == first:
            return found[-wanted:]
        window *= 4


def due_ticks(schedule: Schedule, up_since: float, now: float) -> tuple[list[float], bool]:
    """The ticks to fire, and whether any were dropped."""
    rule = schedule.current.missed
    due = _latest(schedule.current.timing, schedule.next_tick, now, MAX_CATCH_UP)
    on_time = [tick for tick in due if tick >= up_since and now - tick <= LATE_AFTER]
    fire = due if rule == "all" else on_time or (due[-1:] if rule == "latest" else [])
    return fire, not fire or fire[0] != schedule.next_tick


def release_of(declared: Mapping[str, Definition]) -> str:
    return hashlib.blake2b(to_json(sorted(declared.items())), digest_size=8).hexdigest() if declared else ""


def declare(schedule: Schedule, definition: Definition, release: str) -> None:
    version = next((one for one in schedule.versions if one.definition == definition), None)
    if version is None:
        schedule.versions = [*schedule.versions[1 - VERSIONS_KEPT :], Version(definition, [release])]
    elif release not in version.releases:
        version.releases = [*version.releases[1 - RELEASES_KEPT :], release]


def in_force(schedule: Schedule, live: Collection[str]) -> Definition | None:
    """The newest version that a live worker declares, so an old worker that restarts mid-deploy changes nothing."""
    if not schedule.versions:
        return schedule.current
    return next(
        (one.definition for one in reversed(schedule.versions) if any(map(live.__contains__, one.releases))), None
    )


def switch(schedule: Schedule, definition: Definition, now: float) -> None:
    if definition.timing != schedule.current.timing:
        schedule.next_tick = next_tick(definition.timing, now)
    schedule.current, schedule.retired = definition, 0.0
