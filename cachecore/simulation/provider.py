"""A provider's prompt cache, as modelled. Pure."""

from collections.abc import Sequence

from cachecore.simulation.prefixes import Prefix, Request


class ProviderCache:
    """One upstream. It has no size limit, and keeps every prefix of a request for a fixed time after its last use."""

    def __init__(self, lifetime_seconds: float) -> None:
        self.input_tokens = 0
        self.hit_tokens = 0
        self._lifetime_seconds = lifetime_seconds
        self._expiries: dict[Prefix, float] = {}

    def serve(self, request: Request, positions: Sequence[Prefix]) -> None:
        now, expiries = request.seconds, self._expiries
        self.input_tokens += request.tokens
        self.hit_tokens += next((key.tokens for key in reversed(positions) if expiries.get(key, -1) >= now), 0)
        expiries.update(dict.fromkeys(positions, now + self._lifetime_seconds))
