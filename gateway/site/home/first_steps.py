from typing import NamedTuple

from gateway.ledger.models import HourlyTotal
from gateway.ledger.rows import Outcome
from models_config.models import ClientKey, Upstream


class FirstSteps(NamedTuple):
    has_deployment: bool
    has_key: bool
    has_answer: bool


def steps_left() -> FirstSteps | None:
    """None once all are done."""
    steps = FirstSteps(
        Upstream.objects.exists(),
        ClientKey.objects.exists(),
        HourlyTotal.objects.filter(outcome=Outcome.ANSWERED).exists(),
    )
    return None if all(steps) else steps
