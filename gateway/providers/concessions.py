"""What one attempt goes without, or spells differently, because its upstream would refuse it. Pure.

Some of that is known from the provider's row. The rest is learned from a 400, after which the call is made again.
"""

import re
from collections.abc import Iterable

from gateway.interfaces.base import SAMPLING
from gateway.interfaces.json_text import Edit
from gateway.interfaces.messages import claude_generation
from gateway.interfaces.parsing import ParsedRequest
from gateway.providers.headers import BETA_HEADER, Headers
from models_config.providers import Provider

VERSION_HEADER = b"anthropic-version"
FIRST_VERSION = b"2023-06-01"
LATEST_VERSION = b"2026-10-21"  # Current SDKs send it. It refuses the sampling parameters.

_ABOUT_BETAS = re.compile(r"beta flag|anthropic.beta", re.IGNORECASE)
_ABOUT_THE_VERSION = re.compile(r"anthropic.version|API version", re.IGNORECASE)


class Concessions:
    def __init__(self, provider: Provider, model: str) -> None:
        self._provider, self._model = provider, model
        self._tried: set[str] = set()  # The flags, defaults and version in the latest call that it could go without.
        self._refused: set[str] = set()

    @property
    def may_concede(self) -> bool:
        return bool(self._tried - self._refused)

    def headers(self, headers: Headers) -> Headers:
        """With the beta flags and the API version as a cloud takes them."""
        if not self._provider.is_cloud:
            return headers
        adapted = []
        for name, value in headers:
            if name == BETA_HEADER:
                flags = [flag.strip() for flag in value.decode("latin-1").split(",")]
                if (kept := self.betas(flags)) == flags:
                    adapted.append((name, value))
                elif kept:
                    adapted.append((name, ",".join(kept).encode("latin-1")))
            else:
                adapted.append((name, self._version(value) if name == VERSION_HEADER else value))
        return adapted

    def betas(self, flags: Iterable[str]) -> list[str]:
        renamed = dict.fromkeys(self._provider.betas.get(flag, flag) for flag in flags)
        kept = [flag for flag in renamed if flag and f"beta {flag}" not in self._refused]
        self._tried.update(f"beta {flag}" for flag in kept)
        return kept

    def defaults(self, request: ParsedRequest, headers: Headers) -> dict[str, Edit]:
        """The edits that take out those of the operator's defaults which this upstream refuses."""
        if not request.defaulted:
            return {}
        if dict(headers).get(VERSION_HEADER, b"") >= LATEST_VERSION:
            self._refused |= SAMPLING
        self._tried |= request.defaulted
        return dict.fromkeys(request.defaulted & self._refused)

    def concede(self, message: str) -> bool:
        """Takes the message of a 400. Returns whether the next call will go without something that it refuses."""
        left, words = self._tried - self._refused, set(re.findall(r"[\w-]+", message))
        refused = left & words
        if _ABOUT_BETAS.search(message):
            flags = {each.removeprefix("beta ") for each in left if each.startswith("beta ")}
            # Bedrock does not say which flag it means, so those that it is not known to take go first.
            suspects = flags & words or flags - self._provider.betas.keys() or flags
            refused = {f"beta {flag}" for flag in suspects}
        elif not refused and _ABOUT_THE_VERSION.search(message):
            refused = left & {"new version"}
        self._refused |= refused
        return bool(refused)

    def _version(self, asked: bytes) -> bytes:
        """The later version only takes things away, so a request that is good under it is good under the first."""
        if asked <= FIRST_VERSION:
            return asked
        is_too_old = (generation := claude_generation(self._model)) and generation < self._provider.new_version_from
        if is_too_old or "new version" in self._refused:
            return FIRST_VERSION
        self._tried.add("new version")
        return asked
