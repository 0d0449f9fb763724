"""A worker's watch over the prefixes that it has served, and the refreshes that keep them warm."""

import asyncio
import random
import time
import uuid
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from cachecore.keep_warm import LATEST, Kind, Returns, Series, Stakes
from cachecore.routing.causes import CacheUse
from cachecore.routing.choice import EQUAL_PRICES
from cachecore.routing.entries import LINGER_SECONDS, Pin
from cachecore.routing.health import Condition
from cachecore.routing.queue import Waiter
from cachecore.shapes import Prompt, as_list
from gateway.interfaces import json_text
from gateway.interfaces.json_text import Body
from gateway.interfaces.parsing import edited
from gateway.interfaces.usage import Usage, dig
from gateway.ledger.accounts import Account
from gateway.ledger.pricing import token_cost
from gateway.ledger.rows import REFRESH, Charge, Outcome, Row
from gateway.providers.base import Outgoing
from gateway.proxy.attempts import Attempt
from gateway.proxy.dispatch import Dispatch, Resources
from gateway.proxy.metering import logged
from models_config.interfaces import Interface
from models_config.snapshot import Caller, Service, Snapshot, Target

MAX_WATCHES = 20_000  # Each takes about 2 KB without its body.
MAX_UNDER_WAY = 64
KEPT_SHARE = 0.9  # Of a cap that has been reached, so that one sorting makes room for many.
TIMEOUT_SECONDS = 30
SPARE_SHARE = 0.2  # Of each of an upstream's quotas, that a refresh leaves to clients.


class Replay(NamedTuple):
    """A request as it was sent, and who sent it where. It makes one refresh, and its row in the ledger."""

    outgoing: Outgoing
    service: Service
    target: Target
    caller: Caller
    user: str
    usage: Usage

    @property
    def size(self) -> int:
        return len(self.outgoing.request.body.data)

    def permitted(self, resources: Resources, caller: Caller | None, now: float) -> "Replay | None":
        """It takes its room in the upstream's quota. None if the key could not send it there now."""
        snapshot, was = resources.config.snapshot, self.target
        service = snapshot.service(self.service.interface, self.service.matched_name or self.service.deployment)
        target = service.target(was.id) if service and service.keep_warm else None
        if not (service and target and target.enabled and caller and snapshot.may_call(caller, service.deployment)):
            return None
        replay = self._replace(service=service, target=target, caller=caller)
        state = resources.router.fleet.states(service.deployment)[target.id]
        quota = state.quota(service.matched_name)
        need = quota.need(self.usage.input or 0, _cached(self.usage), 0, target.cache_rules.reads_use_quota)
        if (
            (target.identity, target.model, caller.project) != (was.identity, was.model, self.caller.project)
            or caller.revoked
            or (caller.expires_at is not None and caller.expires_at <= now)
            or replay._account(resources).refusal(service.deployment)
            or state.health_for(service, target).condition(now) is not Condition.AVAILABLE
            or state.waiting
            or any(each.level_at(now) - each.share_of(need) < SPARE_SHARE * each.capacity for each in quota.buckets)
        ):
            return None
        quota.take(Waiter(False, 0, now, 0, (caller.project, caller.key_id), need), now)
        return replay

    async def send(self, resources: Resources, conversation: str) -> Usage | None:
        """None if it failed. Routing is not told, so a failure counts against nobody."""
        parsed = self.outgoing.request
        body = await asyncio.to_thread(without_output, parsed.body.data, self.target.provider)
        outgoing = self.outgoing._replace(request=parsed._replace(body=body))
        attempt, account = Attempt.of(self.service, self.target, outgoing), self._account(resources)
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                attempt = await attempt.made(resources.upstreams, outgoing, TIMEOUT_SECONDS)
        except TimeoutError:
            return None
        finally:
            if attempt.answer:
                attempt.answer.response.close()
            self._close(account, attempt, conversation)
        return None if attempt.failure else attempt.reader.usage

    def _account(self, resources: Resources) -> Account:
        row = Row(uuid.uuid4().hex, time.time(), self.caller.project, self.service.interface, REFRESH, user=self.user)
        row.deployment, row.upstream, row.request_bytes = self.service.deployment, self.target.id, self.size
        return Account(resources.accounts, row, self.caller)

    def _close(self, account: Account, attempt: Attempt, conversation: str) -> None:
        row, reader, tokens = account.row, attempt.reader, self.usage.input or 0
        row.status, row.outcome, row.conversation = attempt.status or 502, Outcome.ANSWERED, conversation
        row.duration_ms, row.attempt_log = round((time.time() - row.time) * 1000), [logged(attempt, row.time)]
        if attempt.failure or not attempt.answer:
            problem = attempt.failure.reason if attempt.failure else "was not waited for"
            row.outcome, row.error = Outcome.FAILED, f"Upstream {self.target.id!r} {problem}."
        if attempt.may_be_billed:
            charge = Charge(self.service, self.target, reader.usage, reader.usage_is_final, prompt_tokens=tokens)
            charge.cache_use = CacheUse(read=_cached(self.usage) / tokens)
            account.charges.append(charge)
        account.close()


def can_refresh(body: Body, usage: Usage) -> bool:
    """Budget thinking needs a `max_tokens` above its budget, and a compaction would be run and billed again."""
    thinking = json_text.json_or_none(body.value("thinking") or b"null")
    steps = as_list(usage.reported.get("iterations"))
    return dig(thinking, "type") != "enabled" and all(dig(step, "type") != "compaction" for step in steps)


def without_output(data: bytes, provider: str) -> Body:
    """Only Anthropic documents a `max_tokens` of zero, and refuses it with a forced tool or a format."""
    body = Body(data)
    choice, output = (json_text.json_or_none(body.value(name) or b"null") for name in ("tool_choice", "output_config"))
    is_forced = dig(choice, "type") in ("any", "tool") or dig(output, "format")
    return edited(data, {"stream": None, "max_tokens": b"0" if provider == "anthropic" and not is_forced else b"1"})


def stakes_of(usage: Usage, target: Target, *, is_long: bool) -> Stakes:
    tokens, cached, prices = usage.input or 0, _cached(usage), target.prices or target.assumed_prices or EQUAL_PRICES
    read, written = (
        float(token_cost(Usage(tokens, *counts, 1, usage.service_tier, usage.reported), prices, Interface.MESSAGES))
        for counts in ((cached, 0, 0), (0, cached, cached * is_long))
    )
    return Stakes(read, written - read)


def _cached(usage: Usage) -> int:
    return (usage.cache_read or 0) + (usage.cache_write or 0)


@dataclass(slots=True, eq=False)
class Watch:
    series: Series
    scope: str  # The name of the counts that it learns from and adds to.
    upstream: str
    conversation: str
    hashes: str  # Of the entries that its request pinned, the longest first. One string takes the least memory.
    shares: list[float]  # Of what was cached, that each of those covers.
    sent_at: float  # When its request or its latest refresh began.
    replay: Replay | None  # Without one it is watched only to learn from it.
    worth: float = 0
    timer: asyncio.TimerHandle | None = None

    @property
    def tip(self) -> str:
        return self.hashes.partition(" ")[0]


class Refresher:
    def __init__(self, resources: Resources, max_bytes: int) -> None:
        self.held_bytes = 0
        self._resources, self._max_bytes = resources, max_bytes
        self._store, self._clock = resources.router.store, resources.router.clock
        self._watches: dict[str, Watch] = {}  # By their tips.
        self._due: asyncio.Queue[Watch] = asyncio.Queue()
        self._returns: dict[str, Returns] = defaultdict(Returns)  # As they were last read.
        self._under_way = 0
        self._callers: tuple[Snapshot | None, dict[int | None, Caller]] = None, {}

    def note_answer(self, dispatch: Dispatch, outgoing: Outgoing) -> None:
        """Ends the series that this request continues, and begins its own."""
        (step, attempt), route, account = dispatch.attempts[-1], dispatch.route, dispatch.account
        if not (route and route.tip is not None and (reported := attempt.reader.usage)):
            return
        request, matches, target = route.plan.request, route.plan.history.matches, step.target
        for match in matches:
            if (earlier := self._watches.get(match.hash)) and self._end(earlier).series.step:
                self._due.put_nowait(earlier)  # Its return is still to be counted.
        usage, service, keys = reported.first_step, request.service, request.prompt.keys
        is_messages = (target.translated_to or service.interface) is Interface.MESSAGES
        if service.adapter or not (is_messages and route.pinned and can_refresh(outgoing.request.body, reported)):
            return
        # Some clouds write for five minutes what was marked for an hour, and one request can mix both lifetimes.
        is_long = step.cache.writes_long and (usage.cache_write or 0) == (usage.cache_write_long or 0)
        lifetime = target.cache_rules.long_seconds if is_long else target.cache_rules.seconds
        stakes, cached = stakes_of(usage, target, is_long=is_long), step.cache.cacheable or keys.sizes[-1]
        if stakes.miss <= stakes.refresh:
            return
        last_used = max((each.entry.used_at for each in matches if each.size > cached / 2), default=step.began)
        series = Series(round(step.began, 3), lifetime, stakes, random.random(), step.began - last_used)
        kind = Kind.of(keys, ends_pause=series.paused > lifetime)
        scope = msgspec.json.encode((service.deployment, request.project, kind, is_long)).decode()
        prefixes = sorted((prefix for prefix in route.pinned if not prefix.offset), reverse=True)
        hashes, shares = " ".join(each.hash for each in prefixes), [min(each.size / cached, 1) for each in prefixes]
        outgoing = outgoing._replace(request=outgoing.request._replace(prompt=Prompt(), references=()))
        replay = Replay(outgoing, service, target, account.caller, account.row.user, usage)
        self.watch(Watch(series, scope, target.id, route.conversation, hashes, shares, step.began, replay))

    def watch(self, watch: Watch) -> None:
        if rival := self._watches.get(watch.tip):  # The same request was under way twice.
            self._end(rival)
        self._watches[watch.tip] = watch
        self.held_bytes += watch.replay.size if watch.replay else 0
        self._schedule(watch)
        if self.held_bytes > self._max_bytes:  # Bodies go by their worth for each byte.
            held = {each: each.worth / each.replay.size for each in self._watches.values() if each.replay}
            for each in sorted(held, key=held.__getitem__):
                if self.held_bytes > KEPT_SHARE * self._max_bytes:
                    self._drop_body(each)
        if len(self._watches) > MAX_WATCHES:
            ranked = sorted(self._watches.values(), key=lambda each: each.worth if each.replay else 0, reverse=True)
            for each in ranked[int(KEPT_SHARE * MAX_WATCHES) :]:
                self._end(each)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as steps:
            while True:
                steps.create_task(self._step(await self._due.get()))

    async def _step(self, watch: Watch) -> None:
        if not (await self._advance(watch) and self._watches.get(watch.tip) is watch):
            self._end(watch)
            return
        self._schedule(watch)
        if not ((replay := self._permitted(watch)) and await self._refresh(watch, replay)):
            self._drop_body(watch)

    async def _advance(self, watch: Watch) -> bool:
        """Learns what any worker has used. False if the prefix was used, superseded or flushed, or Redis is down."""
        series, entries = watch.series, await self._store.read(watch.hashes.split())
        if not (entries and (tip := entries[0])) or await self._store.flushed([watch.conversation]):
            return False
        used = {at: each for at, each in enumerate(entries) if each and each.used_at > series.began}
        async with self._store.updating_returns(watch.scope) as returns:
            self._returns[watch.scope] = returns
            goes_on = series.advance(watch.shares[min(used)] if used else 0, returns)
        is_superseded = any(entry.conversation == watch.conversation for entry in used.values())
        return goes_on and not is_superseded and any(pin.upstream == watch.upstream for pin in tip.warm)

    def _permitted(self, watch: Watch) -> Replay | None:
        resources, snapshot, now = self._resources, self._resources.config.snapshot, self._clock()
        is_wanted = watch.worth > 0 and now < watch.sent_at + LATEST * watch.series.lifetime
        if not (watch.replay and is_wanted and self._under_way < MAX_UNDER_WAY) or resources.router.is_stopping:
            return None
        if self._callers[0] is not snapshot:
            self._callers = snapshot, {caller.key_id: caller for caller in snapshot.callers.values()}
        return watch.replay.permitted(resources, self._callers[1].get(watch.replay.caller.key_id), now)

    async def _refresh(self, watch: Watch, replay: Replay) -> bool:
        """True if it only read."""
        began = self._clock()
        self._under_way += 1
        try:
            usage = await replay.send(self._resources, watch.conversation)
        finally:
            self._under_way -= 1
        if not usage:
            return False
        read, written = usage.cache_read or 0, usage.cache_write or 0
        if read or written:
            await self._renew_pins(watch, began, replay.service.pin_seconds)
        async with self._store.updating_returns(watch.scope) as returns:
            returns.count_refresh(missed=1 - read / max(read + written, 1))
        watch.sent_at = began
        return read > 0 and not written

    async def _renew_pins(self, watch: Watch, began: float, pin_seconds: float) -> None:
        """`used_at` stays the client's, since pauses are learned from it."""
        hashes, values = watch.hashes.split(), []
        until = round(began + watch.series.lifetime, 3)

        def renewed(pin: Pin) -> Pin:
            if pin.upstream != watch.upstream:
                return pin
            expires = max(pin.expires, until, round(began + pin_seconds, 3))
            return replace(pin, expires=expires, refreshed_until=until if pin.is_cached(began) else 0)

        for digest, entry in zip(hashes, await self._store.read(hashes) or (), strict=False):
            if entry:
                entry = replace(entry, warm=tuple(map(renewed, entry.warm)))
                values.append((digest, entry, entry.expires - began + LINGER_SECONDS))
        if values:
            await self._store.write(values)

    def _schedule(self, watch: Watch) -> None:
        watch.worth = watch.series.worth(self._returns[watch.scope])
        seconds = max(watch.series.due - self._clock(), 0)
        watch.timer = asyncio.get_running_loop().call_later(seconds, self._due.put_nowait, watch)

    def _drop_body(self, watch: Watch) -> None:
        self.held_bytes -= watch.replay.size if watch.replay else 0
        watch.replay = None

    def _end(self, watch: Watch) -> Watch:
        self._drop_body(watch)
        if watch.timer:
            watch.timer.cancel()
        if self._watches.get(watch.tip) is watch:
            del self._watches[watch.tip]
        return watch
