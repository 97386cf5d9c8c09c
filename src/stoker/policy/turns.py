"""Shares a worker's free room among the lanes that have ready jobs."""

from collections.abc import Sequence

from stoker.model.stored import Head, split_lane

MAX_LANES = 16  # in one claim; each costs the store about as much as ten jobs, and the rest get the next turn


class Turns:
    """Priority first, then fair turns among queues, then the oldest lanes of each queue."""

    def __init__(self) -> None:
        self._served: dict[str, int] = {}
        self._clock = 0

    def share(self, heads: Sequence[Head], room: int) -> list[tuple[Head, int]]:
        if len(heads) == 1:
            return [(heads[0], room)]
        top = max(head.priority for head in heads)
        queues: dict[str, list[Head]] = {}
        for head in heads:
            if head.priority == top:
                queues.setdefault(split_lane(head.lane)[0], []).append(head)
        quotas: list[tuple[Head, int]] = []
        order = sorted(queues, key=lambda queue: self._served.get(queue, 0))[:MAX_LANES]
        for queue, part in zip(order, _split(room, len(order)), strict=False):
            self._clock += 1
            self._served[queue] = self._clock
            lanes = sorted(queues[queue], key=lambda head: (head.due, head.id))[: MAX_LANES // len(order)]
            quotas += zip(lanes, _split(part, len(lanes)), strict=False)
        self._served = {queue: turn for queue, turn in self._served.items() if turn > self._clock - 10_000}
        return quotas


def _split(total: int, ways: int) -> list[int]:
    """As evenly as can be, larger parts first, without zeros."""
    each, extra = divmod(total, ways)
    return [each + (index < extra) for index in range(min(ways, total))]
