"""Lays out the paths of a chart in a box of 100 by 100, which the page stretches to fit."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby

from msgspec import Struct

Point = tuple[float, float | None]  # a time and a value; None leaves a gap


class Line(Struct):
    tone: str
    stroke: str
    area: str


class Chart(Struct):
    lines: list[Line]
    ticks: list[str]  # from the top down
    span: float
    tips: Sequence[str] = ()  # for equal columns, from left to right


def chart(
    series: dict[str, list[Point]],
    start: float,
    end: float,
    label: Callable[[float], str],
    top: float,
    tips: Sequence[str] = (),
) -> Chart:
    """`series` is by tone."""
    lines = []
    for tone, points in series.items():
        stroke = area = ""
        for _, run in groupby(points, lambda point: point[1] is None):
            places = [
                (100 * (time - start) / (end - start), 100 - 100 * value / top)
                for time, value in run
                if value is not None
            ]
            if places:
                path = "L".join(f"{x:.2f} {y:.1f}" for x, y in places)
                stroke += f"M{path}h0"  # h0 makes a lone point show as a dot
                area += f"M{path}V100H{places[0][0]:.2f}Z"
        lines.append(Line(tone, stroke, area))
    return Chart(lines, [label(top), label(top / 2), label(0)], end - start, tips)


def round_up(value: float, units: Sequence[int] = (1,)) -> float:
    """A round number of the largest unit that fits, for the top of a scale."""
    if value <= 0:
        return 1.0
    unit = max((unit for unit in units if unit <= value), default=1)
    value /= unit
    power = 10.0 ** math.floor(math.log10(value))
    return unit * next(step * power for step in (1, 2, 3, 4, 6, 8, 10) if step * power >= value * 0.999)
