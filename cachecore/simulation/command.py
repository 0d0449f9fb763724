"""`warmgate simulate`. It is no management command, because it needs no settings, and starts much sooner without."""

import gc
import shutil
import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from random import Random
from typing import Any

from cachecore.simulation import report
from cachecore.simulation.provider import Setting
from cachecore.simulation.replay import compare
from cachecore.simulation.traffic import MOONCAKE_BLOCK_TOKENS, TraceError, lines_of, read_traffic
from models_config.interfaces import Interface

DESCRIPTION = "Replay a log of requests against modelled caches, and show what routing and keepWarm would save."
GC_THRESHOLD = 100_000  # A trace is millions of long-lived objects, which the default would walk often.
INTERFACES = {each.name.lower(): each for each in Interface.conversational()}
TRACE_HELP = """JSON lines of {"time": ..., "body": {...}}, or in Mooncake's or WEKA's format; gzip if named *.gz"""


def simulate(arguments: list[str]) -> None:
    options = vars(_parser().parse_args(arguments))
    trace, chart, block_tokens, interface = map(options.pop, ("trace", "chart", "block_tokens", "interface"))
    setting = Setting(**options)
    gc.set_threshold(GC_THRESHOLD)
    gc.enable()
    try:
        with _progress(lines_of(trace), "Reading", " lines") as lines:
            traffic = read_traffic(lines, Random(f"starts {setting.seed}"), block_tokens, INTERFACES.get(interface))
    except TraceError as error:
        sys.exit(f"warmgate: {trace}: {error}.")
    gc.freeze()  # The two processes then share the traffic's memory, and neither walks it.
    with _progress(traffic, "Replaying", " requests") as shown:
        comparison = compare(traffic, setting, shown)

    notes, measures = report.describe(comparison, setting), report.measures_for(setting)
    print(*notes, *report.savings(comparison.bills), "", *report.table(comparison.scores, measures), sep="\n")
    if chart:
        drawn = report.draw(f"Simulated routing of {trace.name}", notes, comparison.scores, measures)
        try:
            chart.write_text(drawn, encoding="utf-8")
        except OSError as error:
            sys.exit(f"warmgate: {chart}: cannot be written: {error.strerror}.")


def _progress(items: Iterable[Any], title: str, unit: str) -> AbstractContextManager[Any]:
    if not sys.stderr.isatty():
        return nullcontext(items)
    from tqdm import tqdm  # It is a quarter of the start.

    tqdm.monitor_interval = 0  # Its thread would make a fork unsafe.
    columns, rows = shutil.get_terminal_size()  # Left to itself, it draws nothing on a terminal that reports no size.
    return tqdm(items, title, unit=unit, leave=False, ncols=columns - 1, nrows=rows)


def _parser() -> ArgumentParser:
    parser, usual = ArgumentParser("warmgate simulate", description=DESCRIPTION), Setting()

    def option(name: str, kind: Callable[[str], float], default: float, meaning: str) -> None:
        parser.add_argument(name, type=kind, default=default, metavar="N", help=f"{meaning} (default: {default})")

    parser.add_argument("trace", type=Path, help=TRACE_HELP)
    parser.add_argument("--chart", type=_chart_file, metavar="FILE.svg", help="also draw the result")
    option("--upstreams", _between(int, 1, 256), usual.upstreams, "how many, of equal weight")
    option("--cache-seconds", _between(int, 1, 86_400), usual.cache_seconds, "how long an unused prefix lasts")
    option("--read-price", _between(float, 0, 100), usual.read_price, "of a hit, over the input price")
    option("--write-price", _between(float, 0.01, 100), usual.write_price, "of a miss, over the input price")
    option("--block-tokens", _between(int, 1, 1_000_000), MOONCAKE_BLOCK_TOKENS, "in a block of Mooncake's format")
    option("--seed", int, usual.seed, "for random choices and for when conversations start")
    option("--tokens-per-minute", _between(int, 0, 10**12), 0, "each upstream's input quota, or 0 for none")
    option("--first-output-seconds", _between(float, 0, 600), 0, "until an answer begins and its prefix is readable")
    option("--max-wait-seconds", _between(float, 0, 600), usual.max_wait_seconds, "the model's maxWaitSeconds")
    no_headers, told = "upstreams do not report their room", "told from each body; a trace is messages"
    parser.add_argument("--no-limit-headers", dest="limit_headers", action="store_false", help=no_headers)
    parser.add_argument("--interface", choices=INTERFACES, help=f"of every request (default: {told})")
    return parser


def _between(kind: type[int] | type[float], least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) <= most:
            raise ArgumentTypeError(f"must be from {least:,} to {most:,}, not {text}")
        return value

    number.__name__ = "whole number" if kind is int else "number"  # For argparse's own message.
    return number


def _chart_file(text: str) -> Path:
    path = Path(text)
    if path.suffix.lower() != ".svg":
        raise ArgumentTypeError(f"the chart is SVG, so its name must end in .svg, unlike {text!r}")
    if not path.parent.is_dir():
        raise ArgumentTypeError(f"there is no folder {str(path.parent)!r}")
    return path
