"""Which deployment to name in an example, as in a new key's settings and in the API reference."""

import json
import re
import shlex
from functools import cache
from itertools import islice
from typing import NamedTuple

from django.db.models import Q

from models_config.admin.quotes import newest_first
from models_config.interfaces import Interface
from models_config.loading import services_of
from models_config.models import ClientKey, Deployment, Installation
from models_config.providers.endpoints import served_by
from models_config.snapshot import Service

MAX_CANDIDATES = 20  # For each interface. Finding out how a deployment serves one takes some milliseconds.
PLACEHOLDER = "DEPLOYMENT"


class Example(NamedTuple):
    interface: Interface
    name: str = ""  # It is empty if no deployment serves the interface.
    drawbacks: tuple[int, ...] = (2,)  # The least is best, and by default any deployment is better.

    @property
    def in_code(self) -> str:
        """JSON, which for printable text is also Python and TOML. JSON's escape of an emoji would be neither."""
        return json.dumps(self.name or PLACEHOLDER, ensure_ascii=False)

    @property
    def in_curl(self) -> str:
        """JSON between a shell's single quotes."""
        return self.in_code.replace("'", "'\\''")

    @property
    def in_shell(self) -> str:
        return shlex.quote(self.name or PLACEHOLDER)


def callable_by(key: ClientKey) -> list[Deployment]:
    return list(Deployment.objects.filter(Q(restricted=False) | Q(roles__in=key.roles.all())).distinct())


def examples_among(rows: list[Deployment]) -> dict[Interface, Example]:
    served = cache(lambda row: services_of(row, Installation()))
    found = {}
    for interface in Interface:
        listing = islice((row for row in rows if interface in served_by(row)), MAX_CANDIDATES)
        examples = [_example(each[interface], len(each)) for each in map(served, listing) if interface in each]
        found[interface] = best_of(*examples, Example(interface))
    return found


def best_of(*examples: Example) -> Example:
    return min(examples, key=lambda each: each.drawbacks)


def _example(service: Service, interfaces: int) -> Example:
    """It should answer without a translation, and one that serves few interfaces is the likeliest to speak them."""
    enabled = [target for target in service.targets if target.enabled]
    # A pattern itself is no name that a client can send.
    name = newest_first(service.known_names)[0] if service.known_names else re.sub(r"\*$", "MODEL", service.deployment)
    return Example(service.interface, name, (not enabled, all(target.translated_to for target in enabled), interfaces))
