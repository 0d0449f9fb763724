"""From a trace's file to its requests, in order of time."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from random import Random

import msgspec

from cachecore.simulation.formats import MOONCAKE_BLOCK_TOKENS, TraceBuilder
from cachecore.simulation.prefixes import Request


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


def read_trace(lines: Iterable[str], rng: Random, block_tokens: int = MOONCAKE_BLOCK_TOKENS) -> list[Request]:
    builder = TraceBuilder(block_tokens, rng)
    for number, line in enumerate(lines, start=1):
        if line.isspace():
            continue
        try:
            builder.add(msgspec.json.decode(line))
        except UnicodeError:
            raise TraceError(f"line {number}: not UTF-8 text. A trace is UTF-8, or gzip with a name in .gz") from None
        except RecursionError:
            raise TraceError(f"line {number}: nested too deeply") from None
        except msgspec.ValidationError as error:
            raise TraceError(f"line {number}: {error}") from None
        except msgspec.DecodeError as error:
            raise TraceError(f"line {number}: {error}. Each line must be one whole JSON object") from None
        except ValueError as error:
            raise TraceError(f"line {number}: {error}") from None
    if not any(request.tokens for request in builder.requests):
        raise TraceError("its requests have no input tokens" if builder.requests else "empty: it holds no requests")
    return sorted(builder.requests, key=lambda request: request.seconds)
