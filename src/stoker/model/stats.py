"""Counts and durations, in forms that add up across workers."""

from bisect import bisect_left

from msgspec import Struct, field

# The upper bounds of the buckets, in seconds: ten to each power of ten, from 0.1 ms to about nine days.
BOUNDS = tuple(float(f"{step}e{power}") for power in range(-4, 6) for step in (1, 1.25, 1.6, 2, 2.5, 3.2, 4, 5, 6.4, 8))
FAILURES = ("failed", "timeout", "crashed")
RECENT = 10_000


class Histogram(Struct, omit_defaults=True):
    buckets: dict[int, float] = {}  # by index in BOUNDS; one past the end holds all that are longer
    sum: float = 0.0
    most: float = 0.0

    def add(self, seconds: float, weight: int = 1) -> None:
        index = bisect_left(BOUNDS, seconds)
        self.buckets[index] = self.buckets.get(index, 0) + weight
        if seconds > 0:
            self.sum += seconds * weight
            self.most = max(self.most, seconds)

    def merge(self, other: "Histogram") -> None:
        for index, count in other.buckets.items():
            self.buckets[index] = self.buckets.get(index, 0) + count
        self.sum, self.most = self.sum + other.sum, max(self.most, other.most)

    def fade(self, size: int) -> None:
        """Scales the counts down to this total, so that what is added next outweighs them."""
        if (share := size / (self.count or 1)) < 1:
            kept = {index: count * share for index, count in self.buckets.items()}
            self.buckets = {index: round(count, 3) for index, count in kept.items() if count > 0.01}
            self.sum *= share

    @property
    def count(self) -> int:
        return round(sum(self.buckets.values()))

    def quantile(self, share: float) -> float | None:
        """An estimate within the right bucket, or None with nothing to go on."""
        left = share * sum(self.buckets.values())
        for index, count in sorted(self.buckets.items()):
            if left <= count:
                high = min(BOUNDS[index], self.most) if index < len(BOUNDS) else self.most
                low = min(BOUNDS[index - 1], high) if index else 0.0
                return low + (high - low) * left / count
            left -= count
        return None

    @property
    def p50(self) -> float | None:
        return self.quantile(0.5)

    @property
    def p99(self) -> float | None:
        return self.quantile(0.99)


class Stats(Struct, omit_defaults=True):
    """The attempts of one task or queue. All but `recent` only grow."""

    outcomes: dict[str, int] = {}
    dead: int = 0
    run: Histogram = field(default_factory=Histogram)
    wait: Histogram = field(default_factory=Histogram)  # from ready to started
    recent: Histogram = field(default_factory=Histogram)  # the run times of about the last RECENT successes

    def merge(self, other: "Stats") -> None:
        for outcome, count in other.outcomes.items():
            self.outcomes[outcome] = self.outcomes.get(outcome, 0) + count
        self.dead += other.dead
        self.run.merge(other.run)
        self.wait.merge(other.wait)
        self.recent.merge(other.recent)

    @property
    def succeeded(self) -> int:
        return self.outcomes.get("succeeded", 0)

    @property
    def failed(self) -> int:
        return sum(self.outcomes.get(outcome, 0) for outcome in FAILURES)


class Point(Struct, omit_defaults=True):
    """The attempts that ended in the ten seconds from `time`, across the fleet."""

    time: int
    succeeded: int = 0
    failed: int = 0
    wait: Histogram = field(default_factory=Histogram)

    def merge(self, other: "Point") -> None:
        self.succeeded += other.succeeded
        self.failed += other.failed
        self.wait.merge(other.wait)
