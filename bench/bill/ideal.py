"""What a workload costs, and asks of quotas, on one unlimited cache that knows which prefixes will come again."""

from collections import Counter

from tests.harness.accounts import MIN_CACHED_TOKENS, READ_PRICE, WRITE_PRICE
from tests.harness.prompts import prefixes
from tests.harness.samples import MESSAGES

ANSWER_SECONDS = 0.5
PEAK_SECONDS = 30


def _stretches(interface, body):
    """The prompt in the smallest pieces that a cache can tell apart, each as its prefix's digest and its own tokens."""
    *inner, whole = prefixes(interface, body)
    end = 0
    for place in [*(each for each in inner if each.tokens >= MIN_CACHED_TOKENS), whole]:
        yield place.digest, place.tokens - end
        end = place.tokens


def least_bill(interface, clients):
    """A piece that comes again is written once and then read. Any other is plain input."""
    uses = Counter(piece for turns in clients for turn in turns for piece in _stretches(interface, turn.body))
    write_price = WRITE_PRICE if interface is MESSAGES else 1
    return sum(tokens * min(count, write_price + READ_PRICE * (count - 1)) for (_, tokens), count in uses.items())


def peak_tokens_a_minute(interface, clients):
    """The rate at which the busiest half minute draws on quotas, if no request waits."""
    sent = []
    for turns in clients:
        second = 0
        for turn in turns:
            sent.append((second := second + turn.pause, turn.body))
            second += ANSWER_SECONDS
    cached, by_second = set(), Counter()
    for second, body in sorted(sent, key=lambda each: each[0]):
        pieces = set(_stretches(interface, body))
        by_second[int(second)] += sum(tokens for _, tokens in (pieces - cached if interface is MESSAGES else pieces))
        cached |= pieces
    busiest = max(sum(by_second[start + n] for n in range(PEAK_SECONDS)) for start in list(by_second))
    return busiest * 60 / PEAK_SECONDS
