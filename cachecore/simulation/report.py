"""Scores in words and as a table. Pure."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from cachecore.simulation.comparison import Score, Setting
from cachecore.simulation.prefixes import Request


class Measure(NamedTuple):
    title: str
    unit: str
    template: str
    of: Callable[[Score], float | None]

    def text(self, score: Score) -> str:
        value = self.of(score)
        return "-" if value is None else self.template.format(value)


MEASURES = (
    Measure("Hit rate", "of input tokens", "{:.1%}", lambda score: score.hit_rate),
    Measure("Hits kept", "of the ideal's", "{:.1%}", lambda score: score.of_ideal_hits),
    Measure("Input cost", "times the ideal's", "{:.2f}x", lambda score: score.cost),
    Measure("Busiest upstream", "times an even share", "{:.2f}x", lambda score: score.busiest),
)


def describe(requests: Sequence[Request], setting: Setting) -> list[str]:
    minutes = (requests[-1].seconds - requests[0].seconds) / 60
    span = f"{minutes:.1f} minutes" if minutes < 120 else f"{minutes / 60:,.1f} hours"
    tokens = sum(request.tokens for request in requests)
    return [
        f"{_counted(len(requests), 'request')} with {_counted(tokens, 'input token')} over {span}, "
        f"on {_counted(setting.upstreams, 'upstream')}.",
        f"Modelled caches keep a prefix {setting.cache_seconds:,} s. "
        f"A hit costs {setting.read_price:g} of the input price and a miss {setting.write_price:g}.",
    ]


def table(scores: Sequence[Score]) -> list[str]:
    rows = [
        ["", *(measure.title for measure in MEASURES)],
        ["", *(measure.unit for measure in MEASURES)],
        *([score.strategy, *(measure.text(score) for measure in MEASURES)] for score in scores),
    ]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows]


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
