"""One worker's routing on a clock that the test moves."""

from decimal import Decimal
from random import Random

from msgspec import structs

from cachecore.keys import CacheKeys
from cachecore.routing.entries import Entry, History, Match, Pin
from cachecore.routing.fleet import Fleet
from cachecore.routing.plan import Plan, Step
from cachecore.routing.queue import Wait
from cachecore.routing.request import Request
from cachecore.routing.verdicts import judge
from cachecore.shapes import Prompt
from models_config.interfaces import Interface
from models_config.prices import Prices
from models_config.snapshot import CachePolicy, Service, Target

A, B, C = Target("A"), Target("B"), Target("C")
PRICES = Prices(*map(Decimal, ["3", "15", "0.3", "3.75", "6"]))


def refusal(status, retry_after=None, **error):
    return judge(status, {}, {"error": {"message": "No.", **error}}, 0)._replace(retry_after=retry_after)


def throttled(seconds):
    return refusal(429, seconds)


def openai(remaining, reset, limit=60_000):
    return {f"x-ratelimit-{name}-tokens": value for name, value in locals().items()}


def encoded(headers):
    return {name.encode(): str(value).encode() for name, value in headers.items()}


def match(*upstreams, size=100, matches=0, expires=10**6, cached_until=10**6):
    pins = tuple(Pin(each, expires, cached_until=cached_until) for each in upstreams)
    return Match(0, size, Entry("", "", "", "", matches, pins), hash=f"{upstreams} {size}")


def told(step):
    """A step as "A pinned", a wait as (seconds, reason, upstream)."""
    return f"{step.target.id} {step.kind}" if isinstance(step, Step) else step


class World:
    def __init__(self, *targets, interface=Interface.CHAT, **fields):
        self.now, self.changes, self.rng = 1000.0, [], Random(1)
        self.fleet = Fleet(lambda deployment, upstream, health, now: self.changes.append(health.condition(now)))
        self.service = Service("model", interface, targets or (A, B), **fields)
        self.states = self.fleet.states("model")

    def plan(self, tokens=100, warm_on=None, project="search", policy=CachePolicy.COST, history=None, **more):
        keys = CacheKeys()
        keys.sizes.append(4 * tokens)
        history = history or History(
            [structs.replace(match(warm_on, size=4 * tokens), hash=f"{self.rng.random()}")] if warm_on else []
        )
        request = Request(more.pop("service", self.service), 4 * tokens, Prompt(keys), policy, project=project, **more)
        return Plan(request, history, self.fleet, lambda: self.now, self.rng)

    def hear(self, upstream, headers):
        """An answer to a request of no size brings these headers."""
        plan = self.plan(0, upstream, policy=CachePolicy.AVAILABILITY)
        plan.note_headers(plan.next(), 200, encoded(headers))
        plan.release()

    def answer(self, plan, step=None, seconds=0.0):
        step = step or plan.next()
        plan.note_headers(step, 200, {})
        plan.note_output(step)
        plan.note_whole_answer(step, seconds, None)
        plan.release()
        return step.target.id

    def refuse(self, plan, failure):
        plan.note_failure(plan.next(), failure)
        return plan

    def trail(self, plan, failure):
        """Where a request goes if every attempt fails alike."""
        visited = ""
        while step := plan.next():
            if isinstance(step, Wait):
                self.now += step.seconds
            else:
                visited += step.target.id
                plan.note_failure(step, failure)
        return visited

    def send_all(self, plans):
        """The plans in the order in which they are sent."""
        order = []
        while len(order) < len(plans):
            order += [plan for plan in plans if plan not in order and not isinstance(plan.next(), Wait)]
            self.now += 0.01
        return order
