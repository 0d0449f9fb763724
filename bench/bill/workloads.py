"""Synthetic traffic for the bill benchmarks. A workload is a list of clients, each a list of turns."""

import math
from collections.abc import Callable
from typing import NamedTuple

from bench.gateways import MODELS
from models_config.interfaces import Interface
from tests.harness.samples import CHAT, MARKER, MESSAGES, block, prose


class Turn(NamedTuple):
    pause: float  # The seconds since the client's last answer, or since the start.
    body: dict


class Case(NamedTuple):
    title: str
    interface: Interface
    make_clients: Callable
    overload: float = 0  # The demand of the busiest half minute over the quota of all accounts. Zero means no quota.
    adds_markers: bool = False


def text(rng, tokens):
    return prose(int(tokens), subject=f"{rng.getrandbits(32):08x}")


def skewed(rng, median, most):
    """Sizes of files and of tools' results have a long tail."""
    return min(rng.lognormvariate(math.log(median), 0.9), most)


def request(interface, system, said, marked=False):
    """Marked as a careful application would mark it: after the system prompt, and at the end."""
    messages = [{"role": "assistant" if number % 2 else "user", "content": each} for number, each in enumerate(said)]
    body = {"model": MODELS[interface], "stream": True, "max_tokens": 64}
    if interface is CHAT:
        return body | {"messages": [{"role": "system", "content": system}, *messages]}
    if marked:
        system, messages[-1]["content"] = [block(system, **MARKER)], [block(said[-1], **MARKER)]
    return body | {"system": system, "messages": messages}


def agents(interface, rng):
    """Forty agents with one system prompt start within 35 seconds, and each makes 15 tool calls."""
    system, clients = text(rng, 5000), []
    for _ in range(40):
        said = [text(rng, skewed(rng, 5000, 30_000))]
        turns = [Turn(rng.uniform(0, 35), request(interface, system, said, marked=True))]
        for _ in range(14):
            said += [text(rng, 80), text(rng, skewed(rng, 600, 8000))]
            turns.append(Turn(min(rng.expovariate(1 / 2), 7), request(interface, system, said, marked=True)))
        clients.append(turns)
    return clients


def documents(interface, rng):
    """Twenty documents get twelve questions each. The document and the question are one message."""

    def questions(document):
        for number in range(12):
            said = [f"{document}\n\nQuestion {number}: {text(rng, 25)}"]
            yield Turn(rng.uniform(0.1, 1), request(interface, "Answer from the document.", said))

    return [list(questions(text(rng, rng.uniform(3000, 20_000)))) for _ in range(20)]


def unmarked(interface, rng):
    """Three applications set no marker: a chat, a classifier with a long system prompt, and a summariser."""
    clients = []
    for _ in range(14):
        said = [text(rng, 1500), *(text(rng, rng.uniform(100, 500)) for _ in range(18))]
        histories = (said[:length] for length in range(1, len(said) + 1, 2))
        clients.append([Turn(rng.uniform(0.1, 1), request(interface, "Be helpful.", each)) for each in histories])
    rubric = text(rng, 6000)
    for system, tokens in [(rubric, 500)] * 3 + [("Summarise the text.", 3000)] * 2:
        clients.append([Turn(rng.uniform(0, 0.4), request(interface, system, [text(rng, tokens)])) for _ in range(20)])
    return clients


def bursts(interface, rng):
    """Six jobs each send 25 requests at once. A job's requests share a prefix that no account has seen."""
    clients = []
    for job in range(6):
        shared = text(rng, rng.uniform(10_000, 25_000))
        clients += [[Turn(3 * job, request(interface, shared, [text(rng, 120)], marked=True))] for _ in range(25)]
    return clients


CASES = {
    "rush-chat": Case("Agents in a rush hour, chat", CHAT, agents, overload=1.4),
    "rush-messages": Case("Agents in a rush hour, Messages", MESSAGES, agents, overload=1.4),
    "documents": Case("A document and a question in one message", CHAT, documents),
    "unmarked": Case("Applications that set no marker", MESSAGES, unmarked, adds_markers=True),
    "bursts": Case("A burst on a cold shared prefix", MESSAGES, bursts),
}
