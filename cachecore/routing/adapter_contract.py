"""The cache headers that pass between the gateway and a DIAL adapter. Pure."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cachecore.routing.entries import Match
from cachecore.shapes import Prompt

PATH_HEADER = b"x-dial-cache-breakpoint-path"
EXPIRY_HEADER = b"x-dial-cache-expire-at"
METADATA_HEADER = b"x-dial-cache-extra-metadata"
DEFAULT_SECONDS = 600
MAX_SECONDS = 7 * 86_400


class Confirmation(NamedTuple):
    """An adapter's word that it cached a prefix."""

    path: str
    expires: float
    metadata: str | None


def read_confirmation(headers: Mapping[bytes, bytes], now: float) -> Confirmation | None:
    if PATH_HEADER not in headers:
        return None
    expiry, metadata = headers.get(EXPIRY_HEADER, b""), headers.get(METADATA_HEADER)
    expires = int(expiry) if re.fullmatch(rb"-?[0-9]{1,19}", expiry) else now + DEFAULT_SECONDS
    return Confirmation(
        headers[PATH_HEADER].decode(errors="replace"),
        min(expires, now + MAX_SECONDS),
        metadata.decode(errors="replace") if metadata else None,
    )


def offer_headers(prompt: Prompt, matches: Sequence[Match], upstream: str, now: float) -> list[tuple[bytes, bytes]]:
    """The longest prefix that the adapter confirmed on this upstream, with its metadata; else the last candidate."""
    position, metadata = prompt.last_candidate, None
    for match in matches:
        if confirmed := match.entry.confirmation(upstream, now):
            position, metadata = match.position, confirmed.metadata
            break
    if position is None:
        return []
    headers = [(PATH_HEADER, str(prompt.keys.path(position)).encode())]
    return [*headers, (METADATA_HEADER, metadata.encode())] if metadata else headers
