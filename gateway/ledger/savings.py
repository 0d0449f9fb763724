"""What a request's input would have cost in other circumstances: its savings, its losses and their remedies. Pure."""

from collections.abc import Sequence
from decimal import Decimal

from msgspec.structs import replace

from cachecore.keep_warm import Estimator
from cachecore.routing.causes import Cause
from cachecore.routing.counterfactual import Draw
from gateway.interfaces.usage import Usage
from gateway.ledger.pricing import ZERO, rates_for, token_cost
from gateway.ledger.rows import REFRESH, Charge, Row
from models_config.interfaces import Interface
from models_config.prices import Prices

_STEP = Decimal("1e-9")
_NOTHING_TO_READ = (Cause.HIT, Cause.NEW, Cause.SHORT)


def enter_savings(row: Row, charge: Charge, keep_warm: Estimator) -> None:
    """Only a request's last attempt has a cause. The estimator learns from it what refreshes would have saved."""
    if not (charge.usage and charge.target.prices):
        return
    if row.operation == REFRESH:  # Without a cache, it would not have been sent.
        row.saved = -(row.cost or ZERO)
        return
    if row.cause == Cause.UNKNOWN:
        row.routing_saved = ZERO
        return
    usage, prices, draws = charge.usage.first_step, charge.target.prices, list(charge.draws)
    if not charge.refreshed_share:  # An upstream that has the same prices and reads as much changes nothing.
        draws = [each for each in draws if each.cache_read != usage.cache_read or each.prices not in (None, prices)]
    needs_markers = charge.target.cache_rules.needs_markers
    if row.cause in _NOTHING_TO_READ and not (usage.cache_read or usage.cache_write or draws or needs_markers):
        row.refresh_saved = row.routing_saved = row.markers_saved = row.lost = row.unread_writes = ZERO
        return
    compared = _Comparison(charge, usage, prices)
    row.refresh_saved, row.routing_saved, row.markers_saved = compared.savings(draws, bool(row.markers))
    row.lost, row.unread_writes = compared.losses(row.cause)
    if needs_markers:
        row.long_ttl_would_save, row.markers_would_save = compared.with_long_lifetime(), compared.with_markers()
        if charge.interface is Interface.MESSAGES and not charge.service.keep_warm:
            expiry = row.lost if row.cause == Cause.EXPIRED else ZERO
            row.keep_warm_would_save = compared.with_refreshes(keep_warm, (row.deployment, row.project), expiry)


class _Comparison:
    """The rates stay those of the real usage, so that each comparison is a few products."""

    def __init__(self, charge: Charge, usage: Usage, prices: Prices) -> None:
        self._charge, self._usage, self._prices, self._rules = charge, usage, prices, charge.target.cache_rules
        self._input, self._read, self._written = usage.input or 0, usage.cache_read or 0, usage.cache_write or 0
        self._known = max(round(self._input * min(charge.known_share, 1)), self._read)
        self._rates = rates = rates_for(usage, prices, charge.interface)
        # A token that is not read is written where the provider reports writes, for as long as the request asks.
        written = rates.long_write if usage.cache_write_long else rates.write
        self._surcharge = ZERO if usage.cache_write is None else written - rates.plain

    def savings(self, draws: Sequence[Draw], has_added_markers: bool) -> tuple[Decimal, Decimal, Decimal]:
        """What refreshes, routing and edited markers saved. Each is taken away in turn, so that none counts twice."""
        charge, rates, cost = self._charge, self._rates, self._rates.cost(self._usage)
        refreshed = min(round(self._input * charge.refreshed_share), self._read)
        unrefreshed = at_random = cost + refreshed * (rates.plain + self._surcharge - rates.read)
        mean_read = float(self._read - refreshed)
        for draw in draws:
            read = min(draw.cache_read, self._read - refreshed) if refreshed else draw.cache_read
            there = token_cost(self._reading(read, draw.writes_long), draw.prices or self._prices, charge.interface)
            at_random += ((there - unrefreshed) * Decimal(draw.chance)).quantize(_STEP)
            mean_read += (read - self._read + refreshed) * draw.chance
        by_markers = self._saved_by_long_lifetime(round(mean_read)) if charge.is_lengthened else ZERO
        if has_added_markers:
            by_markers = rates.uncached_cost(self._usage) - at_random
        return unrefreshed - cost, at_random - unrefreshed, by_markers

    def losses(self, cause: str) -> tuple[Decimal, Decimal]:
        """What a miss cost beyond reading the known prefix, and the change in the surcharge for unread writes.

        Whether a write will be read is not known when it is made. So each new write adds its surcharge, and the first
        request that comes back for it takes that off again. The sum over many requests is what nobody has wanted.
        """
        missed = 0 if cause in _NOTHING_TO_READ else self._known - self._read
        rewritten = min(missed, self._written)
        lost = max(missed * (self._rates.plain - self._rates.read) + rewritten * self._surcharge, ZERO)
        new, share = self._written - rewritten, self._charge.known_share
        if cause == Cause.CHANGED:  # The change leaves the previous request's write unread.
            return lost + new * self._surcharge, ZERO
        if cause == Cause.UNROUTED or (self._read and not share):  # Without its history, no write would be taken off.
            return lost, ZERO
        had_been_written = share and cause != Cause.UNMARKED
        wanted = round((self._read + missed) * (1 - self._charge.reread_share / share)) if had_been_written else 0
        return lost, (new - wanted) * self._surcharge

    def with_long_lifetime(self) -> Decimal:
        """What `cacheTtl: 1h` would have saved. Every write is dearer, and a pause of up to an hour loses nothing."""
        if not self._written or self._usage.cache_write_long:
            return ZERO
        is_bridged = self._rules.seconds < (self._charge.idle_seconds or 0) <= self._rules.long_seconds
        rescued = min(self._known - self._read, self._written) if is_bridged else 0
        return self._long_less_short(rescued, self._written - rescued)

    def with_markers(self) -> Decimal:
        """What `cacheMarkers: auto` would have saved. It marks a prefix at its second use, so the third reads it."""
        charge, rates, rules = self._charge, self._rates, self._rules
        is_recent = charge.idle_seconds is not None and charge.idle_seconds <= rules.seconds
        if self._read or self._written or not is_recent or self._known < rules.minimum_tokens:
            return ZERO
        # A shared prefix is marked alone. A conversation, whose known part grows, is marked to its end.
        cached = self._input if charge.reread_share < charge.known_share else self._known
        read = self._known if charge.reread_share * self._input >= rules.minimum_tokens else 0
        return read * (rates.plain - rates.read) - (cached - read) * (rates.write - rates.plain)

    def with_refreshes(self, estimator: Estimator, group: tuple[str, str], lost: Decimal) -> Decimal:
        """What `keepWarm` would have saved. `lost` is what this request lost to expiry."""
        cached, share, read_rate = self._read + self._written, self._charge.known_share, float(self._rates.read)
        if not cached or (self._read and not share):  # Without its history, nothing would be given back.
            return ZERO
        saving = estimator.add(
            group,
            lifetime=self._rules.long_seconds if self._usage.cache_write_long else self._rules.seconds,
            idle=self._charge.idle_seconds,
            reread=self._charge.reread_share / share if share else 0,
            read=cached * read_rate + (self._input - cached) * float(self._rates.plain),
            known_read=self._known * read_rate,
            lost=float(lost),
        )
        return Decimal(saving).quantize(_STEP)

    def _saved_by_long_lifetime(self, read: int) -> Decimal:
        """Against the shorter one, for a request that reads this much."""
        rescued = max(read - round(self._input * self._charge.recent_share), 0) if self._charge.known_share else 0
        return self._long_less_short(rescued, max((self._usage.cache_write_long or 0) + self._read - read, 0))

    def _long_less_short(self, rescued: int, written: int) -> Decimal:
        rates = self._rates
        return rescued * (rates.write - rates.read) - written * (rates.long_write - rates.write)

    def _reading(self, read: int, writes_long: bool) -> Usage:
        if self._usage.cache_write is None:
            return replace(self._usage, cache_read=read)
        more = self._read - read
        long_written = self._usage.cache_write_long or 0
        if writes_long or long_written:
            long_written = max(long_written + more, 0)
        written = max(self._written + more, 0)
        return replace(self._usage, cache_read=read, cache_write=written, cache_write_long=long_written)
