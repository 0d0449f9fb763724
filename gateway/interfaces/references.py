"""Stored state that a request names. Only digests are kept, never an id or encrypted content. Pure."""

import hashlib
from typing import NamedTuple

SHOWN_LENGTH = 256
OWNER_SECONDS = 30 * 86_400


class Reference(NamedTuple):
    digest: str
    required_id: str | None = None  # Set if the request cannot be served unless this id is known.


def digest_of(state: str) -> str:
    return hashlib.sha256(state.encode(errors="surrogatepass")).hexdigest()[:40]


def required(state_id: str) -> Reference:
    return Reference(digest_of(state_id), state_id[:SHOWN_LENGTH])


def optional(state: str) -> Reference:
    return Reference(digest_of(state))
