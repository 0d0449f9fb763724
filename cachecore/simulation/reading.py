"""From a file of JSON lines to its traffic. The first line decides the format."""

import gzip
import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from random import Random

import msgspec

from cachecore.simulation.arrivals import Traffic
from cachecore.simulation.body_log import BodyLog
from cachecore.simulation.traces import MOONCAKE_BLOCK_TOKENS, BlockTrace
from models_config.interfaces import Interface


class TraceError(Exception):
    """Its message is written to follow the file's name."""


def lines_of(path: Path) -> Iterator[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        # Bad bytes pass here, so that the error can name their line.
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            yield from file
    except EOFError:
        raise TraceError("the gzip data is cut short; copy or download the file again") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise TraceError(f"the name ends in .gz, but the file is damaged or is not gzip ({error})") from None
    except OSError as error:
        raise TraceError(f"cannot be read: {error.strerror}") from None


def read_traffic(
    lines: Iterable[str], rng: Random, block_tokens: int = MOONCAKE_BLOCK_TOKENS, interface: Interface | None = None
) -> Traffic:
    traffic: Traffic | None = None
    for number, text in enumerate(lines, start=1):
        if text.isspace():
            continue
        try:
            line = _decode(text)
            if traffic is None:
                is_trace = isinstance(line, dict) and not line.keys().isdisjoint(
                    ("hash_ids", "input_length", "requests")
                )
                traffic = (
                    BlockTrace(block_tokens, rng, interface or Interface.MESSAGES) if is_trace else BodyLog(interface)
                )
            traffic.add(line)
        except UnicodeError:
            raise TraceError(f"line {number}: not UTF-8 text. A trace is UTF-8, or gzip with a name in .gz") from None
        except RecursionError:
            raise TraceError(f"line {number}: nested too deeply") from None
        except json.JSONDecodeError as error:
            cause = f"{error.msg} at column {error.pos + 1}".replace(" at at ", " at ")
            raise TraceError(f"line {number}: {cause}. Each line must be one whole JSON object") from None
        except (ValueError, OverflowError) as error:
            raise TraceError(f"line {number}: {error}") from None
        except sqlite3.OperationalError as error:
            raise TraceError(f"line {number}: no room for a temporary file ({error}). Set TMPDIR") from None
    if not traffic:
        raise TraceError("empty: it holds no requests")
    return traffic


def _decode(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:  # Real prompts hold halves of surrogate pairs, which only the slower parser takes.
        return json.loads(text)
