from typing import NamedTuple

from cachecore.routing.causes import Cause
from gateway.site.home.traffic import Figures

MEANINGS = {
    Cause.NEW: "Most of the prompt had not been seen before, as on a first turn.",
    Cause.EXPIRED: "The prompt was known, but came back after its cache lifetime.",
    Cause.CHANGED: "The client changed an early part of the prompt, such as a tool or a date.",
    Cause.UNMARKED: "The provider caches only up to a marker, and the client sent none.",
    Cause.FAILOVER: "Its warm upstream failed or was out of service, so another answered.",
    Cause.SPREAD: "A much-shared prefix was copied to another upstream to even the load.",
    Cause.PROVIDER: "It went to its warm upstream, and the provider missed all the same.",
}


class Miss(NamedTuple):
    cause: Cause
    meaning: str
    requests: int
    share: float


def misses_in(figures: Figures) -> list[Miss]:
    """The most frequent first."""
    total = figures.judged - figures.hits
    counts = sorted(((cause, figures.causes[cause]) for cause in MEANINGS), key=lambda each: -each[1])
    return [Miss(cause, MEANINGS[cause], count, count / total) for cause, count in counts if count]
