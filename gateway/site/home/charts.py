"""The geometry of the charts over time, for templates/site/chart.html. Pure."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from gateway.site.home.traffic import Figures

LEFT, RIGHT, TOP, BOTTOM = 54, 472, 10, 146
COLUMN_SHARE = 0.78
MAX_GRID_STEPS = 4
MAX_TIME_LABELS = 4


def charts_of(slices: Mapping[datetime, Figures]) -> dict[str, Any]:
    savings = [float(each.saving) if each.sums["cost"] or each.saving else None for each in slices.values()]
    return {
        "hit_chart": _chart(slices, [each.hit_rate for each in slices.values()], [0, 0.25, 0.5, 0.75, 1]),
        "saved_chart": _chart(slices, savings, _round_levels([saving or 0 for saving in savings])),
    }


def _chart(slices: Mapping[datetime, Figures], values: Sequence[float | None], levels: Sequence[float]) -> object:
    """`levels` are the grid's values, in ascending order. A slice without a value leaves a gap."""
    slot, stride, columns = (RIGHT - LEFT) / len(slices), math.ceil(len(slices) / MAX_TIME_LABELS), []

    def y(value: float) -> float:
        return BOTTOM - (value - levels[0]) / (levels[-1] - levels[0]) * (BOTTOM - TOP)

    for index, ((time, figures), value) in enumerate(zip(slices.items(), values, strict=True)):
        if value is not None:
            height = max(abs(y(value) - y(0)), 1)  # A zero is drawn thin, so that it differs from a gap.
            x, top = LEFT + slot * (index + (1 - COLUMN_SHARE) / 2), y(0) if value < 0 else y(0) - height
            columns.append({"x": x, "y": top, "height": height, "value": value, "time": time, "figures": figures})
    times = [(LEFT + slot * (index + 0.5), time) for index, time in enumerate(slices)]
    grid, times = [(y(level), level) for level in levels], times[: len(times) - stride // 3 : stride]
    return {
        "left": LEFT,
        "right": RIGHT,
        "width": slot * COLUMN_SHARE,
        "columns": columns,
        "grid": grid,
        "times": times,
    }


def _round_levels(values: Sequence[float]) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten that span zero and all the values."""
    low, high = min(0, *values), max(0, *values)
    if low == high:
        return [0, 1]
    rough = (high - low) / MAX_GRID_STEPS
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [step * count for count in range(math.floor(low / step), math.ceil(high / step) + 1)]
