"""Decides how far a pool may claim ahead of its free slots."""

# A task that takes less, on average, may be claimed ahead. In a shared child, a job's time includes its neighbours'.
SHORT = 0.01
SHORT_IF_SHARED = 0.1
WINDOW = 0.05  # the pool holds about as many jobs ahead as it finished in this time
MAX_AHEAD = 2000
MAX_AHEAD_BYTES = 16 << 20


class Pace:
    """Measured throughput sets the amount, so it ramps up by itself and falls to nothing when jobs turn slow."""

    def __init__(self, slots: int) -> None:
        self._short = min(SHORT * slots, SHORT_IF_SHARED)
        self.durations: dict[str, float] = {}  # by lane, a moving average
        self.finished = 0
        self.job_size = 1
        self._before = 0
        self._window_start = 0.0

    def is_short(self, lane: str) -> bool:
        return self.durations.get(lane, self._short) < self._short

    def ahead(self, now: float) -> int:
        elapsed = now - self._window_start
        if elapsed >= WINDOW:
            self._before, self.finished, self._window_start = int(self.finished * WINDOW / elapsed), 0, now
        return min(max(self._before, self.finished), MAX_AHEAD, MAX_AHEAD_BYTES // self.job_size)
