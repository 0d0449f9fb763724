"""Stored state and its owner. State is named by digest, so neither an id nor encrypted content is kept. Pure."""

import hashlib
from typing import NamedTuple

import msgspec

SHOWN_LENGTH = 256
OWNER_SECONDS = 30 * 86_400


class Reference(NamedTuple):
    digest: str
    required_id: str | None = None  # Set if the request cannot be served unless this id is known.


class Owner(msgspec.Struct, frozen=True, gc=False):
    project: str
    deployment: str
    upstream: str
    account: str
    expires_at: float


def digest_of(state: str) -> str:
    return hashlib.sha256(state.encode(errors="surrogatepass")).hexdigest()[:40]


def required(state_id: str) -> Reference:
    return Reference(digest_of(state_id), state_id[:SHOWN_LENGTH])


def optional(state: str) -> Reference:
    return Reference(digest_of(state))
