"""Which entries a list or a flush is about. Pure."""

from typing import NamedTuple
from urllib.parse import urlencode

from cachecore.routing.entries import Entry


class Scope(NamedTuple):
    """An empty field lets everything through."""

    deployment: str = ""
    project: str = ""
    interface: str = ""
    upstream: str = ""
    entry: str = ""  # One entry's hash.

    @property
    def query(self) -> str:
        return urlencode({name: value for name, value in self._asdict().items() if value})

    @property
    def is_everything(self) -> bool:
        return not any(self)

    def holds(self, entry: Entry) -> bool:
        return (
            self.deployment in ("", entry.deployment)
            and self.project in ("", entry.project)
            and self.interface in ("", entry.interface)
            and (not self.upstream or any(warmth.upstream == self.upstream for warmth in entry.warm))
        )
