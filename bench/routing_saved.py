"""Compares the ledger's `routing_saved` with what random balancing really costs more, on the same traffic."""

import argparse
import statistics
import sys
from decimal import Decimal
from random import Random

from bench.bill.trial import Trial
from bench.bill.workloads import CASES, Case, Turn, request, text
from tests.harness.gateway import PRICES
from tests.harness.samples import CHAT, MESSAGES

MAX_ERROR = 0.15
RANDOM_RUNS = 3  # One run's bill depends on its draws.


def conversations(interface, rng):
    """Sixty conversations of 2 to 16 turns share a system prompt."""
    system, clients = text(rng, 3000), []
    for _ in range(60):
        said = [text(rng, rng.uniform(500, 6000)), *(text(rng, rng.uniform(50, 900)) for _ in range(30))]
        histories = [said[: 2 * turn + 1] for turn in range(rng.randint(2, 16))]
        pauses = [rng.uniform(0, 8), *(rng.uniform(0.1, 0.8) for _ in histories[1:])]
        bodies = (request(interface, system, history, marked=True) for history in histories)
        clients.append(list(map(Turn, pauses, bodies)))
    return clients


def compare(case, upstreams, seed):
    """Returns the ledger's figure and the real difference, in USD."""
    clients = case.make_clients(case.interface, Random(seed))
    with Trial(case, upstreams) as trial:
        gateway = trial.start_warmgate()
        routed = trial.run(clients, seed).bill
        gateway.stop()
        claimed = sum(Decimal(row["routing_saved"] or 0) for row in gateway.ledger())
    balanced = []
    for run in range(RANDOM_RUNS if upstreams > 1 else 0):
        with Trial(case, upstreams) as trial:
            balanced.append(trial.run(clients, f"{seed} {run}").bill)
    return float(claimed), (statistics.mean(balanced or [routed]) - routed) * float(PRICES["prompt"])


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.routing_saved", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--upstreams", type=int, default=4)
    options = parser.parse_args()
    talk = Case("Conversations on Messages", MESSAGES, conversations)
    cases = [talk, Case("Conversations on chat", CHAT, conversations), CASES["documents"]]
    is_right = True
    for case, upstreams in [*((case, options.upstreams) for case in cases), (talk, 1)]:
        claimed, real = compare(case, upstreams, options.seed)
        holds = abs(claimed - real) <= MAX_ERROR * abs(real)
        error = f" ({claimed / real - 1:+.1%})" if real else ""
        verdict = "ok   " if holds else "WRONG"
        print(
            f"{verdict} {case.title}, on {upstreams}: routing_saved ${claimed:.3f}, real ${real:.3f}{error}", flush=True
        )
        is_right &= holds
    return is_right


if __name__ == "__main__":
    sys.exit(not main())
