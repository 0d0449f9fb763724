"""Upstreams that fail on demand, and keep account of what they answered."""

import random
import threading
from collections import Counter

from tests.harness import samples
from tests.harness.provider import Provider, Reply

WORDS = 12
SECONDS_PER_WORD = 0.08
EVENTS_BEFORE_A_BREAK = 6


class UnreliableProvider(Provider):
    def __init__(self):
        super().__init__()
        self.faults = {}  # By upstream: "busy", "limited", "dropping", "overloaded" or "cutting".
        self.answers = {}  # By the request's tag: (the bytes sent, whether they were a whole answer).
        self.reported = Counter()
        self.faults_served = Counter()
        self._calls = []
        self._chance = random.Random(1)

    @property
    def open_calls(self):
        return sum(visit.is_open for visit in self._calls)

    def choose_reply(self, deployment, visit):
        self.visits.clear()
        self._calls = [call for call in self._calls if call.is_open] + [visit]
        interface, tag, fault = visit.interface, visit.headers["x-tag"], self.faults.get(visit.upstream)
        total = len(visit.body) // 4
        counts = {"input_tokens": total, "cache_read_tokens": self._chance.randrange(total), "output_tokens": WORDS}
        words = [f"{tag}-{number} " for number in range(WORDS)]
        events = samples.events(interface, samples.usage(interface, *counts.values()), words)
        if fault:
            self.faults_served[fault] += 1
        if fault in ("busy", "limited"):
            return Reply(503 if fault == "busy" else 429, {"Retry-After": "1"})
        if fault == "dropping":
            return Reply(drop=True)
        if fault == "overloaded":
            return Reply(
                stream=[events[0], 0.05, samples.sse({"type": "error", "error": {"type": "overloaded_error"}})]
            )

        client_will_leave = "x-will-leave" in visit.headers
        is_whole = not (fault or client_will_leave)
        if not is_whole:  # Only Messages has reported anything by then.
            events = events[:EVENTS_BEFORE_A_BREAK]
            counts = counts | {"output_tokens": 1} if interface is samples.MESSAGES else {}
        self.answers[tag] = (b"".join(events), is_whole)
        self.reported.update(counts)
        steps = [step for event in events for step in self._in_two_pieces(event)]
        return Reply(stream=[*steps, threading.Event()] if client_will_leave else steps, drop=not is_whole)

    def _in_two_pieces(self, event):
        cut = self._chance.randrange(1, len(event))
        return event[:cut], SECONDS_PER_WORD, event[cut:]
