"""The app's schedules."""

from typing import TYPE_CHECKING, Any, cast
from zoneinfo import ZoneInfo

from stoker.client.handle import Handle
from stoker.client.twins import twin
from stoker.engine import schedules
from stoker.model.errors import InvalidInput
from stoker.model.info import ScheduleInfo
from stoker.model.schedules import Definition, Missed, Overlap
from stoker.model.specs import Work
from stoker.model.values import Duration, check_name
from stoker.policy.schedules import define

if TYPE_CHECKING:
    from stoker.client.app import Stoker


def _name(name: str) -> str:
    return check_name(name, "a schedule's name")


class Schedules:
    """A base of `Stoker`."""

    def __init__(self) -> None:
        super().__init__()
        self.declared_schedules: dict[str, Definition] = {}

    @property
    def _app(self) -> "Stoker":
        return cast("Stoker", self)

    def schedule(
        self,
        name: str,
        work: Work,
        *,
        cron: str | None = None,
        every: Duration | None = None,
        tz: str | ZoneInfo = "UTC",
        missed: Missed = "latest",
        overlap: Overlap = "skip",
    ) -> None:
        """Declares a schedule, which fires while a live worker's code declares it."""
        if _name(name) in self.declared_schedules:
            raise InvalidInput(f"the schedule {name!r} is declared twice")
        self.declared_schedules[name] = define(work, cron, every, tz, missed, overlap)

    def add_schedule(
        self,
        name: str,
        work: Work,
        *,
        cron: str | None = None,
        every: Duration | None = None,
        tz: str | ZoneInfo = "UTC",
        missed: Missed = "latest",
        overlap: Overlap = "skip",
    ) -> None:
        """Stores a schedule that stays until it is removed. It replaces a stored one of the same name."""
        schedules.add(self._app.store, _name(name), define(work, cron, every, tz, missed, overlap))

    def schedules(self) -> list[ScheduleInfo]:
        return schedules.describe(self._app.store)

    def pause_schedule(self, name: str) -> None:
        schedules.set_paused(self._app.store, _name(name), True)

    def resume_schedule(self, name: str) -> None:
        schedules.set_paused(self._app.store, _name(name), False)

    def run_schedule(self, name: str) -> Handle[Any]:
        """Runs it now, besides its ticks, even if it is paused or its last run is unfinished."""
        made = schedules.run_now(self._app.catalog, _name(name))
        return Handle(self._app, made.work, made.id, True)

    def remove_schedule(self, name: str) -> None:
        schedules.remove(self._app.store, _name(name))

    aadd_schedule = twin(add_schedule)
    aschedules = twin(schedules)
    apause_schedule = twin(pause_schedule)
    aresume_schedule = twin(resume_schedule)
    arun_schedule = twin(run_schedule)
    aremove_schedule = twin(remove_schedule)
