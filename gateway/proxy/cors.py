"""Lets pages on the origins in WARMGATE_CORS_ORIGINS call the proxy and read its answers."""

from collections.abc import Iterable, Mapping

from django.conf import settings

from gateway.interfaces.errors import ProxyError, quoted
from gateway.providers.headers import Headers

PREFLIGHT_SECONDS = 7200  # This is the most that Chromium honours.


def is_preflight(method: str, asked: Mapping[bytes, bytes]) -> bool:
    return method == "OPTIONS" and b"origin" in asked and b"access-control-request-method" in asked


def check_origin(origin: bytes) -> None:
    if not _is_allowed(origin):
        raise ProxyError(403, "origin_not_allowed", f"The origin {quoted(origin)} is not in WARMGATE_CORS_ORIGINS.")


def with_cors(answer: Iterable[tuple[bytes, bytes]], method: str, asked: Mapping[bytes, bytes]) -> Headers:
    """The headers of any answer to a request that has an Origin. An upstream's own rules are for its own address."""
    headers = [header for header in answer if not header[0].startswith(b"access-control-")]
    if _is_allowed(origin := asked[b"origin"]):
        exposed = b", ".join(dict.fromkeys(name.lower() for name, _ in headers))
        if is_preflight(method, asked):
            headers += [
                (b"access-control-allow-methods", b"GET, POST, DELETE"),
                (b"access-control-allow-headers", asked.get(b"access-control-request-headers", b"")),
                (b"access-control-max-age", b"%d" % PREFLIGHT_SECONDS),
            ]
        else:
            headers.append((b"access-control-expose-headers", exposed))
        headers.append((b"access-control-allow-origin", origin))
    return [*headers, (b"vary", b"Origin")]


def _is_allowed(origin: bytes) -> bool:
    return "*" in settings.CORS_ORIGINS or origin.decode("latin-1").lower() in settings.CORS_ORIGINS
