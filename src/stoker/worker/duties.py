"""The threads that talk to the store, and what they do when it fails."""

import logging
import threading
import time
from collections.abc import Callable

from stoker.engine.patience import pauses
from stoker.model.errors import StoreError

log = logging.getLogger("stoker")

REMIND_AFTER = 10.0


class Duties:
    def __init__(self, rouse: Callable[[], None]) -> None:
        self.over = threading.Event()
        self.fatal: BaseException | None = None
        self.trouble = ""  # the store's latest error, until a renewal gets through
        self._rouse = rouse
        self._logged = 0.0

    def start(self, name: str, work: Callable[[], None]) -> threading.Thread:
        """A fault in any of them ends the worker, since one that carried on would be alive but deaf."""

        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self.fatal = self.fatal or error
                self._rouse()

        thread = threading.Thread(target=guarded, name=f"stoker-{name}", daemon=True)
        thread.start()
        return thread

    def repeat(self, name: str, step: Callable[[], None]) -> threading.Thread:
        """Calls `step` until the worker is done, waiting out the store's errors."""

        def work() -> None:
            waits = None
            while not self.over.is_set():
                try:
                    step()
                    waits = None
                except StoreError as error:
                    self.note(error)
                    waits = waits or pauses(0.02)
                    time.sleep(next(waits))

        return self.start(name, work)

    def note(self, error: StoreError) -> None:
        self.trouble = str(error)
        if not self._logged or time.monotonic() - self._logged > REMIND_AFTER:
            self._logged = time.monotonic()
            log.warning("the store can't be used, so work waits for it: %s", error)

    def note_recovery(self) -> None:
        if self.trouble:
            self.trouble = ""
            log.info("the store answers again")
