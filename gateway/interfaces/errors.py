import json
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote

from models_config.interfaces import Interface

QUOTED_LENGTH = 200
LONG_WAIT_SECONDS = 60
# Anthropic's SDK sleeps out any Retry-After, days included, and both SDKs retry a 409, unless they are told not to.
DO_NOT_RETRY = {"x-should-retry": "false"}
SHORTEST_SECRET = 8  # A shorter key is a placeholder, and masking it would garble the text.

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_ANTHROPICS_TYPES = _TYPES | {404: "not_found_error", 413: "request_too_large", 504: "timeout_error"}


class ProxyError(Exception):
    """An answer of the gateway's own. The message goes to the client, the ledger and the log."""

    def __init__(self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(status, code, message, headers)
        self.status, self.code, self.message, self.headers = status, code, message, headers or {}

    def body(self, interface: Interface) -> dict[str, Any]:
        is_anthropic = interface is Interface.MESSAGES
        usual = "invalid_request_error" if self.status < 500 else "api_error" if is_anthropic else "server_error"
        kind = (_ANTHROPICS_TYPES if is_anthropic else _TYPES).get(self.status, usual)
        if is_anthropic:
            return {"type": "error", "error": {"type": kind, "message": self.message}}
        parameter = "previous_response_id" if self.code == "previous_response_not_found" else None
        return {"error": {"message": self.message, "type": kind, "param": parameter, "code": self.code}}

    def without(self, keys: Iterable[str]) -> "ProxyError":
        """For a client that put its key in another field, which the message then quotes."""
        return ProxyError(self.status, self.code, masked(self.message, keys), self.headers)


def masked(text: str, secrets: Iterable[str]) -> str:
    """Without the secrets, as they are spelled in plain text, in JSON, in a URL or by `quoted`."""
    for secret in secrets:
        if len(secret) >= SHORTEST_SECRET:
            in_json, in_url = json.dumps(secret)[1:-1], quote(secret, safe="", errors="replace")
            for spelling in (secret, in_json, in_json.replace("/", "\\/"), in_url, repr(secret[:QUOTED_LENGTH])[1:-1]):
                text = text.replace(spelling, "[key]")
    return text


def quoted(value: str | bytes) -> str:
    """A client's text, made short and printable."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else value
    return repr(text[:QUOTED_LENGTH]) + ("..." if len(text) > QUOTED_LENGTH else "")


def malformed(message: str) -> ProxyError:
    return ProxyError(400, "invalid_request", message)


def too_large(message: str) -> ProxyError:
    return ProxyError(413, "request_too_large", message)


def rate_limited(code: str, message: str, seconds: int, *, is_long: bool = False) -> ProxyError:
    advice = DO_NOT_RETRY if is_long or seconds > LONG_WAIT_SECONDS + 1 else {}
    return ProxyError(429, code, message, {"retry-after": str(max(seconds, 1)), **advice})


def shutting_down(message: str) -> ProxyError:
    return ProxyError(503, "shutting_down", message)
