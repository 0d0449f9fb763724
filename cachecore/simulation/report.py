"""Scores in words, as a table and as an SVG chart."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from cachecore.simulation.lifetimes import Bills
from cachecore.simulation.provider import Setting
from cachecore.simulation.replay import Comparison
from cachecore.simulation.strategies import Score


class Measure(NamedTuple):
    title: str
    unit: str
    template: str
    of: Callable[[Score], float | None]

    def text(self, score: Score) -> str:
        value = self.of(score)
        return "-" if value is None else self.template.format(value)


def measures_for(setting: Setting) -> list[Measure]:
    """Only a quota makes requests fail. They wait for a quota, or for another request's first output."""
    measures = [
        Measure("Hit rate", "of input tokens", "{:.1%}", lambda score: score.hit_rate),
        Measure("Hits kept", "of the ideal's", "{:.1%}", lambda score: score.of_ideal_hits),
        Measure("Input cost", "times the ideal's", "{:.2f}x", lambda score: score.cost),
        Measure("Busiest upstream", "times an even share", "{:.2f}x", lambda score: score.busiest),
        Measure("Mean wait", "seconds", "{:.2f}", lambda score: score.mean_wait),
        Measure("Failed", "of requests", "{:.1%}", lambda score: score.failed),
    ]
    return measures if setting.tokens_per_minute else measures[: 5 if setting.first_output_seconds else 4]


def describe(comparison: Comparison, setting: Setting) -> list[str]:
    minutes = comparison.seconds / 60
    span = f"{minutes:.1f} minutes" if minutes < 120 else f"{minutes / 60:,.1f} hours"
    quota = f" of {setting.tokens_per_minute:,} tokens a minute" if setting.tokens_per_minute else ""
    return [
        f"{_counted(comparison.requests, 'request')} with {_counted(comparison.input_tokens, 'input token')} "
        f"over {span}, on {_counted(setting.upstreams, 'upstream')}{quota}.",
        f"Modelled caches keep a prefix {setting.cache_seconds:,} s. "
        f"A hit costs {setting.read_price:g} of the input price and a miss {setting.write_price:g}.",
    ]


def savings(bills: Bills) -> list[str]:
    def change(bill: float) -> str:
        share = bill / bills.direct - 1
        return f"add {share:.1%} to" if share > 0 else f"save {abs(share):.1%} of"

    if not bills.direct:
        return []
    refreshes = f"{bills.refreshes:,} refresh{'' if bills.refreshes == 1 else 'es'}"
    return [
        f"On one account, `keepWarm: auto` would {change(bills.keep_warm)} the input bill of Messages, by {refreshes}.",
        f"`cacheTtl: 1h` would {change(bills.long_ttl)} it.",
    ]


def table(scores: Sequence[Score], measures: Sequence[Measure]) -> list[str]:
    rows = [
        ["", *(measure.title for measure in measures)],
        ["", *(measure.unit for measure in measures)],
        *([score.strategy, *(measure.text(score) for measure in measures)] for score in scores),
    ]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows]


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def draw(title: str, notes: Sequence[str], scores: Sequence[Score], measures: Sequence[Measure]) -> str:
    from django.template import Context, Engine  # Only a chart is worth the time that Django takes to load.

    panels = []
    for measure in measures:
        values = [measure.of(score) or 0 for score in scores]
        lengths = (round(100 * value / max(1, *values), 1) for value in values)
        panels.append((measure, list(zip(lengths, map(measure.text, scores), strict=True))))
    title = "".join(each if each.isprintable() else "?" for each in title)  # A file's name may hold what XML cannot.
    context = Context({"title": title, "notes": notes, "scores": scores, "panels": panels}, use_l10n=False)
    return Engine(dirs=[str(Path(__file__).parent)]).get_template("chart.svg").render(context)
