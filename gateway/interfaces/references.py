"""State that a request names or carries. Only digests are kept, never an id or encrypted content. Pure.

One provider's reasoning travels with a client of another interface as a seal, "warmgate:KIND:SECRET". That stands where
the client's interface has a signature or encrypted content.
"""

import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple

SHOWN_LENGTH = 256
OWNER_SECONDS = 30 * 86_400
SEAL_PREFIX = "warmgate:"
ENCRYPTED = "encrypted"  # The kind whose secret is OpenAI's `encrypted_content`, which works on one account only.
MADE_ID_PREFIX = "rs_warmgate"  # A reasoning item is known by this even if the client has dropped its seal.

_STATE_FIELDS = frozenset(
    {"encrypted_content", "encrypted_stdout", "container_id", "container", "fallback_credit_token"}
)
# A tool's schema and a call's arguments are the client's own, and may use any name.
_DATA_FIELDS = frozenset({"input", "arguments", "parameters", "input_schema", "output_schema", "metadata"})


class Reference(NamedTuple):
    digest: str
    required_id: str | None = None  # Set if the request cannot be served unless this id is known.
    is_previous_response: bool = False
    is_reasoning: bool = False  # The request can go on without it.


def digest_of(state: str) -> str:
    return hashlib.sha256(state.encode(errors="surrogatepass")).hexdigest()[:40]


def required(state_id: str, *, is_previous_response: bool = False) -> Reference:
    return Reference(digest_of(state_id), state_id[:SHOWN_LENGTH], is_previous_response)


def optional(state: str, *, is_reasoning: bool = False) -> Reference:
    return Reference(digest_of(state), is_reasoning=is_reasoning)


def state_in(holder: dict[str, Any] | list[Any]) -> list[str]:
    """The encrypted content, the containers and the credit tokens that an item or a block names, at any depth."""
    if isinstance(holder, list):
        return [state for each in holder if type(each) in (dict, list) for state in state_in(each)]
    found = []
    for name, each in holder.items():
        if type(each) is str:
            if name in _STATE_FIELDS and each:
                found.append(each)
        elif name == "container" and type(each) is dict and type(each.get("id")) is str:
            found.append(each["id"])
        elif type(each) in (dict, list) and name not in _DATA_FIELDS:
            found += state_in(each)
    return found


def sealed(kind: str, secret: str) -> str:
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


def sealed_references(blocks: Iterable[Any]) -> list[Reference]:
    seals = filter(None, (unsealed(block.get("signature")) for block in blocks))
    return [optional(secret, is_reasoning=True) for kind, secret in seals if kind == ENCRYPTED]
