"""What Messages requests cost on one account: as they are, with `cacheTtl: 1h`, and with `keepWarm`. Pure."""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from cachecore.keep_warm import MAX_STEPS, Kind, Returns, Series, Stakes
from cachecore.keys import BYTES_PER_TOKEN
from cachecore.simulation.provider import Arrival, PromptCache, Setting
from models_config.snapshot import CacheRules

LONG_WRITE_PRICE = 2


@dataclass(slots=True)
class Bills:
    """In tokens at the plain input price."""

    direct: float = 0
    long_ttl: float = 0
    keep_warm: float = 0
    refreshes: int = 0


class Account:
    """Takes requests in order of time."""

    def __init__(self, setting: Setting) -> None:
        self._bills, self._setting, self._rng = Bills(), setting, Random(setting.seed)
        self._rules = CacheRules(setting.cache_seconds, max(setting.cache_seconds, CacheRules().long_seconds))
        self._memory = max(self._rules.long_seconds, MAX_STEPS * self._rules.seconds)
        self._used, self._refreshed = PromptCache(), PromptCache()  # The three bills share the first.
        self._returns: dict[Kind, Returns] = defaultdict(Returns)
        self._due: list[tuple[float, int, Iterator[float]]] = []
        self._order = itertools.count()

    def send(self, request: Arrival) -> None:
        self._pass_time(now := request.seconds)
        setting, rules, bills, prefixes = self._setting, self._rules, self._bills, request.prefixes
        is_long = request.prompt.requested_seconds > rules.seconds
        lifetime, write = (rules.long_seconds, LONG_WRITE_PRICE) if is_long else (rules.seconds, setting.write_price)
        read, known = self._used_since(prefixes, now - lifetime), self._used_since(prefixes, now - rules.long_seconds)
        kept = max(read, self._refreshed.readable_tokens(prefixes, now))
        bills.direct += read * setting.read_price + (request.tokens - read) * write
        bills.keep_warm += kept * setting.read_price + (request.tokens - kept) * write
        bills.long_ttl += known * setting.read_price + (request.tokens - known) * LONG_WRITE_PRICE
        if (cached := next(iter(prefixes.values()), 0) // BYTES_PER_TOKEN) >= rules.minimum_tokens:
            last = self._used.longest(prefixes, now)
            paused = now - self._used[last][1] if prefixes.get(last, 0) > cached * BYTES_PER_TOKEN / 2 else 0
            stakes = Stakes(request.tokens * setting.read_price, cached * (write - setting.read_price))
            series = Series(now, lifetime, stakes, self._rng.random(), paused)
            returns = self._returns[Kind.of(request.prompt.keys, ends_pause=paused > lifetime)]
            steps = self._follow(series, prefixes, cached, returns)
            heapq.heappush(self._due, (next(steps), next(self._order), steps))
        self._used.keep(prefixes, now, self._memory, note=now)

    def close(self) -> Bills:
        """The refreshes after the last request count too."""
        self._pass_time(math.inf)
        return self._bills

    def pays(self, series: Series, returns: Returns) -> bool:
        return series.worth(returns) > 0

    def _follow(self, series: Series, prefixes: dict[str, int], tokens: int, returns: Returns) -> Iterator[float]:
        """Yields the time at which it takes its next step."""
        is_kept, later = True, series.began + 1e-6  # Its own request is no use of it.
        yield (due := series.due)
        while series.advance(self._used_since(prefixes, later) / tokens, returns):
            if is_kept := is_kept and self.pays(series, returns):
                self._refreshed.keep(prefixes, due, series.lifetime)
                self._bills.keep_warm += series.stakes.refresh
                self._bills.refreshes += 1
            yield (due := series.due)

    def _pass_time(self, now: float) -> None:
        while self._due and self._due[0][0] <= now:
            _, order, steps = heapq.heappop(self._due)
            if (due := next(steps, None)) is not None:
                heapq.heappush(self._due, (due, order, steps))

    def _used_since(self, prefixes: dict[str, int], since: float) -> int:
        return self._used.readable_tokens(prefixes, since + self._memory)
