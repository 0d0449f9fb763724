"""Durations, an upstream's health and a flush's scope in people's words. Pure."""

import math
from datetime import UTC, datetime
from typing import NamedTuple

from cachecore.routing.health import Condition, Health
from cachecore.store.catalog import Scope
from models_config.interfaces import Interface

_INTERFACE_LABELS = {interface.value: interface.label for interface in Interface}


def interface_label(name: str) -> str:
    return _INTERFACE_LABELS.get(name, name)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min" if minutes else f"{rest} s"
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if minutes else f"{hours} h"


def _wait(until: float, now: float) -> str:
    """It rounds up, so that nobody comes back too early, and the clock time stays true while a page is left open."""
    seconds = math.ceil(until - now)
    rounded = seconds if seconds < 60 else math.ceil(seconds / 60) * 60
    return f"{duration(rounded)} ({datetime.fromtimestamp(math.ceil(until), UTC):%H:%M:%S} UTC)"


class State(NamedTuple):
    tone: str  # It is "good", "warning", "bad" or "unknown".
    text: str


def trouble_of(health: Health, now: float) -> State | None:
    """Says why routing avoids an upstream, if it does."""
    match health.condition(now):
        case Condition.BLOCKED:
            probe = "The next request may try it"
            if health.is_blocked(now):
                probe = f"One request will try it in {_wait(health.blocked_until, now)}"
            return State("bad", f"Blocked: it {health.reason}. {probe}")
        case Condition.EJECTED:
            why = f": it {health.reason}" if health.reason else ""
            return State("bad", f"Ejected for {_wait(health.ejected_until, now)}{why}")
        case Condition.COOLING:
            return State("warning", f"Rate limited for {_wait(health.cooling_until, now)}")
    return None


def amount(entries: int, sessions: int) -> str:
    text = f"{entries:,} {'entry' if entries == 1 else 'entries'}"
    return f"{text} and {sessions:,} {'session' if sessions == 1 else 'sessions'}" if sessions else text


def describe(scope: Scope) -> str:
    """Completes "Flush ..."."""
    if scope.is_everything:
        return "all entries"
    if scope.conversation:
        return f"conversation {scope.conversation}"
    names = {"deployment": scope.deployment, "project": scope.project, "interface": interface_label(scope.interface)}
    owners = " and ".join(f"{kind} “{name}”" for kind, name in names.items() if name)
    entries = f"entry {scope.entry[:12]}" if scope.entry else "the entries"
    if owners or not scope.entry:
        entries += f" of {owners or 'every deployment'}"
    return f"upstream “{scope.upstream}” from {entries}" if scope.upstream else entries
