"""The geometry of the charts over time; templates/site/chart.html draws it. Pure."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

WIDTH, HEIGHT = 480, 170
LEFT, RIGHT, TOP, BOTTOM = 54, 472, 10, 146
COLUMN_SHARE = 0.78
MAX_GRID_STEPS = 4
MAX_TIME_LABELS = 4


class Point(NamedTuple):
    time: str
    value: float | None
    description: str


class Column(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    is_negative: bool
    description: str


class Tick(NamedTuple):
    at: float
    label: str


@dataclass(frozen=True)
class Chart:
    columns: list[Column]
    grid: list[Tick]
    times: list[Tick]
    width: int = WIDTH
    height: int = HEIGHT
    left: int = LEFT
    right: int = RIGHT


def column_chart(points: Sequence[Point], levels: Sequence[float], spell: Callable[[float], str]) -> Chart:
    """`levels` are the grid's values, in ascending order. A point without a value leaves a gap."""
    slot = (RIGHT - LEFT) / len(points)

    def y(value: float) -> float:
        return round(BOTTOM - (value - levels[0]) / (levels[-1] - levels[0]) * (BOTTOM - TOP), 1)

    def x(slots: float) -> float:
        return round(LEFT + slot * slots, 1)

    def column(index: int, time: str, value: float, description: str) -> Column:
        width = round(slot * COLUMN_SHARE, 1)
        height = round(max(abs(y(value) - y(0)), 1), 1)  # A zero is drawn thin, so that it differs from a gap.
        top = y(0) if value < 0 else round(y(0) - height, 1)
        return Column(x(index + (1 - COLUMN_SHARE) / 2), top, width, height, value < 0, f"{time}: {description}")

    stride = math.ceil(len(points) / MAX_TIME_LABELS)
    return Chart(
        [column(index, time, value, text) for index, (time, value, text) in enumerate(points) if value is not None],
        [Tick(y(level), spell(level)) for level in levels],
        [Tick(x(index + 0.5), points[index].time) for index in range(0, len(points) - stride // 3, stride)],
    )


def round_levels(values: Sequence[float]) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten that span zero and all the values."""
    low, high = min(0, *values), max(0, *values)
    if low == high:
        return [0, 1]
    rough = (high - low) / MAX_GRID_STEPS
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [step * count for count in range(math.floor(low / step), math.ceil(high / step) + 1)]
