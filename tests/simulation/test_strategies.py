import asyncio
from random import Random
from types import SimpleNamespace

from cachecore.keys import KeyBuilder
from cachecore.router import Router
from cachecore.routing.fleet import Fleet
from cachecore.routing.plan import Demand
from cachecore.shapes import Prompt
from cachecore.simulation.strategies import OnePin, Warmgate
from cachecore.store.entries import EntryStore
from cachecore.store.link import RedisLink
from models_config.interfaces import Interface, Node
from models_config.snapshot import Service, Target
from tests.simulation.traces import chats, read, request_line


def routes(strategy, requests):
    return [strategy.route(request, request.tip.positions()) for request in requests]


def prompt_of(request):
    builder = KeyBuilder(b"seed")
    for index, position in enumerate(request.tip.positions()):
        builder.add_position(Node.MESSAGES, index, None, id(position), marked=False)
        builder.keys.sizes[-1] = position.tokens
    builder.end_node(Node.MESSAGES)
    return Prompt(builder.keys, len(builder.keys) - 1)


def test_the_simulation_chooses_as_the_gateways_router_does(redis_server):
    requests, clock = read(chats(conversations=40)), SimpleNamespace()
    targets = [Target(str(number)) for number in range(4)]
    service = Service("d", Interface.CHAT, targets, pin_seconds=45)

    async def routed():
        link, chosen = RedisLink(redis_server.url, "test:"), []
        router = Router(EntryStore(link), Fleet(), Random(7), lambda: clock.now)
        running = asyncio.create_task(link.run())
        await link.first_tried.wait()
        for request in requests:
            clock.now = request.seconds
            plan = await router.plan(Demand(service, request.tokens, prompt_of(request)))
            chosen.append(int(plan.next().target.id))
            await router.pin(plan, {})
        running.cancel()
        return chosen

    simulated = routes(Warmgate(4, service.pin_seconds, Random(7)), requests)
    assert simulated == asyncio.run(routed())
    assert set(simulated) == {0, 1, 2, 3}


def test_one_pin_follows_a_continuation_but_loses_an_edit_that_warmgate_keeps():
    requests = read([request_line(0, [1, 2, 3]), request_line(1, [1, 2, 3, 4]), request_line(2, [1, 2, 9])])
    first, continued, edited = routes(OnePin(200, 600, Random(0)), requests)
    assert first == continued != edited
    assert len(set(routes(Warmgate(200, 600, Random(0)), requests))) == 1


def test_one_pin_expires():
    first, late = routes(OnePin(200, 600, Random(0)), read([request_line(0, [1]), request_line(601, [1, 2])]))
    assert first != late
