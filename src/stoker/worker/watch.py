"""What a worker tells the fleet about itself and its jobs."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stoker.worker.supervisor import Supervisor


class Watch:
    def __init__(self, supervisor: "Supervisor") -> None:
        self._supervisor = supervisor

    def close(self) -> None:
        """Called once every job is settled, just before the worker gives up its lease."""
