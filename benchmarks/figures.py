"""Turns starts into figures, and figures into text."""

import math

MEGABYTE = 1e6


def rate(starts):
    """Starts per second, leaving out the first tenth as warm-up."""
    warm = starts[len(starts) // 10 :]
    return (len(warm) - 1) / (warm[-1].time - warm[0].time)


def percentiles(seconds):
    ordered = sorted(seconds)
    return {f"p{rank}_ms": 1000 * ordered[math.ceil(len(ordered) * rank / 100) - 1] for rank in (50, 99)}


def latency(starts):
    return percentiles(start.time - start.sent for start in starts)


def worst_excess(times, allowed):
    """The most by which the starts in any span of t seconds exceed `allowed` * t."""
    worst, lowest = 0.0, math.inf
    for index, moment in enumerate(times):
        ahead = index - allowed * (moment - times[0])
        lowest = min(lowest, ahead)
        worst = max(worst, ahead - lowest + 1)
    return worst


def show(value):
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 100 else f"{value:.3g}"
