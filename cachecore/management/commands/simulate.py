import shutil
from argparse import ArgumentTypeError
from collections.abc import Callable, Iterable
from pathlib import Path
from random import Random
from typing import Any, TypeVar

from django.core.management.base import BaseCommand, CommandError, CommandParser
from tqdm import tqdm

from cachecore.simulation import report
from cachecore.simulation.strategies import Setting, compare
from cachecore.simulation.traces import MOONCAKE_BLOCK_TOKENS, TraceError, lines_of, read_trace

DEFAULTS = Setting()

T = TypeVar("T")


def progress(items: Iterable[T], title: str, unit: str) -> "tqdm[T]":
    """Shown on a terminal only. Left to itself, tqdm draws nothing on one that reports no size."""
    columns, rows = shutil.get_terminal_size()
    return tqdm(items, title, unit=unit, leave=False, disable=None, ncols=columns - 1, nrows=rows)


def between(kind: type[int] | type[float], least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) <= most:
            raise ArgumentTypeError(f"must be from {least:,} to {most:,}, not {text}")
        return value

    number.__name__ = "whole number" if kind is int else "number"  # For argparse's own message.
    return number


def chart_file(text: str) -> Path:
    path = Path(text)
    if path.suffix.lower() != ".svg":
        raise ArgumentTypeError(f"the chart is SVG, so its name must end in .svg, unlike {text!r}")
    if not path.parent.is_dir():
        raise ArgumentTypeError(f"there is no folder {str(path.parent)!r}")
    return path


class Command(BaseCommand):
    help = "Replay a request trace against modelled provider caches, and compare Warmgate's routing with others."
    requires_system_checks = ()
    suppressed_base_arguments = {
        "--version",
        "--verbosity",
        "--settings",
        "--pythonpath",
        "--no-color",
        "--force-color",
    }

    def add_arguments(self, parser: CommandParser) -> None:
        def option(name: str, kind: Callable[[str], float], default: float, meaning: str) -> None:
            parser.add_argument(name, type=kind, default=default, metavar="N", help=f"{meaning} (default: {default})")

        parser.add_argument("trace", type=Path, help="JSON lines in Mooncake's or WEKA's format; gzip if named *.gz")
        parser.add_argument("--chart", type=chart_file, metavar="FILE.svg", help="also draw the result")
        option("--upstreams", between(int, 1, 256), DEFAULTS.upstreams, "how many, of equal weight")
        option("--cache-seconds", between(int, 1, 86_400), DEFAULTS.cache_seconds, "how long an unused prefix lasts")
        option("--read-price", between(float, 0, 100), DEFAULTS.read_price, "of a hit, over the input price")
        option("--write-price", between(float, 0.01, 100), DEFAULTS.write_price, "of a miss, over the input price")
        option("--block-tokens", between(int, 1, 1_000_000), MOONCAKE_BLOCK_TOKENS, "in a block of Mooncake's format")
        option("--seed", int, DEFAULTS.seed, "for random choices and for when conversations start")

    def handle(self, trace: Path, **options: Any) -> None:
        setting = Setting(
            options["upstreams"],
            options["cache_seconds"],
            options["read_price"],
            options["write_price"],
            options["seed"],
        )
        try:
            with progress(lines_of(trace), "Reading", " lines") as lines:
                requests = read_trace(lines, Random(f"starts {setting.seed}"), options["block_tokens"])
        except TraceError as error:
            raise CommandError(f"{trace}: {error}.") from None
        scores = compare(progress(requests, "Replaying", " requests"), setting)

        notes = report.describe(requests, setting)
        self.stdout.write("\n".join([*notes, "", *report.table(scores)]))
        if path := options["chart"]:
            try:
                path.write_text(report.draw(f"Simulated routing of {trace.name}", notes, scores), encoding="utf-8")
            except OSError as error:
                raise CommandError(f"{path}: cannot be written: {error.strerror}.") from None
