"""Sends one trace through every strategy, and scores each against the ideal cache. Pure."""

from collections.abc import Iterable
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from cachecore.simulation.prefixes import Request
from cachecore.simulation.provider import ProviderCache
from cachecore.simulation.strategies import IdealCache, OnePin, RandomBalancing, Warmgate
from models_config.interfaces import Interface


@dataclass(frozen=True, slots=True)
class Setting:
    """The defaults are those of Anthropic's five-minute cache. Prices are multiples of the plain input price."""

    upstreams: int = 8
    cache_seconds: int = 300
    read_price: float = 0.1
    write_price: float = 1.25
    seed: int = 1


class Score(NamedTuple):
    strategy: str
    hit_rate: float  # Of input tokens.
    of_ideal_hits: float | None  # None: the ideal cache had no hit either.
    cost: float  # As a multiple of the ideal cache's.
    busiest: float | None  # Its input tokens, as a multiple of an even share. None for the ideal cache.


def compare(requests: Iterable[Request], setting: Setting) -> list[Score]:
    """`requests` come in order of time. Warmgate's score is the first and the ideal cache's the last."""
    pin_seconds = max(setting.cache_seconds, Interface.MESSAGES.default_pin_seconds)
    kinds = (Warmgate, RandomBalancing, OnePin, IdealCache)
    strategies = [kind(setting.upstreams, pin_seconds, Random(setting.seed)) for kind in kinds]
    caches = {each: [ProviderCache(setting.cache_seconds) for _ in range(each.upstreams)] for each in strategies}
    for request in requests:
        positions = request.tip.positions()
        for strategy, upstreams in caches.items():
            upstreams[strategy.route(request, positions)].serve(request, positions)

    (ideal,) = caches[strategies[-1]]
    return [_score(strategy.name, upstreams, ideal, setting) for strategy, upstreams in caches.items()]


def _score(name: str, upstreams: list[ProviderCache], ideal: ProviderCache, setting: Setting) -> Score:
    total, hits = ideal.input_tokens, sum(cache.hit_tokens for cache in upstreams)

    def cost(hit_tokens: int) -> float:
        return hit_tokens * setting.read_price + (total - hit_tokens) * setting.write_price

    return Score(
        name,
        hit_rate=hits / total,
        of_ideal_hits=hits / ideal.hit_tokens if ideal.hit_tokens else None,
        cost=cost(hits) / cost(ideal.hit_tokens),
        busiest=None if ideal in upstreams else max(each.input_tokens for each in upstreams) * len(upstreams) / total,
    )
