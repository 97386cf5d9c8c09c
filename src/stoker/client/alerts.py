"""The app's alerts."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from stoker.client.twins import twin
from stoker.model.alerts import ALERT_QUEUE, CALLBACK, Alert
from stoker.model.errors import InvalidInput
from stoker.model.options import Retry
from stoker.model.values import brief

if TYPE_CHECKING:
    from stoker.client.app import Stoker

F = TypeVar("F", bound=Callable[[Alert], Any])


class Alerts:
    """A base of `Stoker`."""

    def alerts(self) -> list[Alert]:
        """The open alerts, as the store stands now."""
        from stoker.engine.alerts import open_alerts  # a fifth of `import stoker`, for a rare call

        return open_alerts(cast("Stoker", self).catalog)

    aalerts = twin(alerts)

    def on_alert(self, callback: F) -> F:
        """Takes a function of an `Alert`, sync or async. One worker of the fleet calls it for each new alert."""
        try:
            inspect.signature(callback).bind(None)
        except TypeError:
            raise InvalidInput(f"@app.on_alert takes a function of one argument, not {brief(callback)}") from None

        def deliver(alert: Alert) -> None:
            if inspect.iscoroutine(outcome := callback(alert)):
                import asyncio

                asyncio.get_event_loop().run_until_complete(outcome)  # the child's own, on which lifespans ran

        app = cast("Stoker", self)
        name = CALLBACK + getattr(callback, "__name__", type(callback).__name__)
        while name in app.tasks:
            name += "+"
        app.task(deliver, name=name, queue=ALERT_QUEUE, retry=Retry(delays=[30, 120, 600]), timeout=60, keep=3600)
        return callback
