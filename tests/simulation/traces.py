"""Small made-up traces."""

import itertools
import json
from random import Random

from cachecore.simulation.provider import Setting
from cachecore.simulation.replay import compare
from cachecore.simulation.traffic import read_traffic


def request_line(seconds, ids, tokens=None):
    return {"timestamp": seconds * 1000, "input_length": len(ids) * 512 if tokens is None else tokens, "hash_ids": ids}


def step(seconds, *runs):
    return {"t": seconds, "in": 64 * sum(count for _, count in runs), "hash_runs": runs}


def chats(conversations, turns=6, seed=0, start_within=300):
    """They share a system prompt of one block, which a probe sends alone every 5 minutes. Some turns are edits."""
    rng, fresh = Random(seed), itertools.count(1)
    lines = [request_line(seconds, [0]) for seconds in range(0, start_within, 300)]
    for _ in range(conversations):
        seconds, ids = rng.uniform(1, start_within), [0]
        for _ in range(turns):
            if len(ids) > 8 and rng.random() < 0.3:
                ids = ids[:-2]
            ids = [*ids, *itertools.islice(fresh, rng.randint(3, 8))]
            lines.append(request_line(seconds, ids))
            seconds += rng.uniform(5, 60)
    return lines


def as_text(lines):
    return "".join(json.dumps(line) + "\n" for line in lines)


def traffic(lines, **options):
    return read_traffic(map(json.dumps, lines), Random(0), **options)


def shared_tokens(one, other):
    return max((one.prefixes[each] for each in one.prefixes.keys() & other.prefixes.keys()), default=0) // 4


def scores(lines, interface=None, **setting):
    """Those of Warmgate, random balancing, one pin and the ideal cache."""
    return compare(traffic(lines, interface=interface), Setting(**setting)).scores
