"""Seals: one provider's reasoning, as a client of another interface carries it from turn to turn. Pure.

A seal is "warmgate:KIND:SECRET". It stands where that client's interface has a signature or encrypted content.
"""

from collections.abc import Iterable
from typing import Any

from gateway.interfaces.references import Reference, optional

SEAL_PREFIX = "warmgate:"
ENCRYPTED = "encrypted"  # The kind whose secret is OpenAI's `encrypted_content`, which works on one account only.
MADE_ID_PREFIX = "rs_warmgate"  # A reasoning item is known by this even if the client has dropped its seal.


def seal(kind: str, secret: str) -> str:
    return f"{SEAL_PREFIX}{kind}:{secret}"


def unsealed(text: object) -> tuple[str, str] | None:
    """The kind and the secret. None for anything that a provider made."""
    if type(text) is not str or not text.startswith(SEAL_PREFIX):
        return None
    kind, _, secret = text.removeprefix(SEAL_PREFIX).partition(":")
    return kind, secret


def is_sealed(part: object) -> bool:
    """Whether the gateway made this thinking block or reasoning item."""
    if type(part) is not dict:
        return False
    if part.get("type") == "reasoning":
        return bool(unsealed(part.get("encrypted_content"))) or str(part.get("id")).startswith(MADE_ID_PREFIX)
    return "signature" in part and bool(unsealed(part["signature"]))


def references_in(blocks: Iterable[Any]) -> list[Reference]:
    seals = filter(None, (unsealed(block.get("signature")) for block in blocks))
    return [optional(secret, is_reasoning=True) for kind, secret in seals if kind == ENCRYPTED]
