"""Gives an id to each upstream that the file lists without one.

Clients see ids, so these are only numbers. An upstream keeps its number, and with it its pins, by being matched to
the stored one that it is most like.
"""

import itertools
import re
from collections.abc import Callable, Iterable

from models_config.file.errors import ConfigError
from models_config.file.read_models import UpstreamDraft
from models_config.models import Upstream
from models_config.upstream_secrets import Secret

_NUMBERED = re.compile(r"upstream-\d+")


def _urls(row: Upstream) -> object:
    return row.base_url, row.endpoint, row.responses_endpoint, row.interfaces


_LIKENESSES: tuple[Callable[[Upstream, str], object], ...] = (
    lambda row, key: (_urls(row), row.extra_data, key),
    lambda row, key: (_urls(row), key),
    lambda row, key: (_urls(row), row.extra_data),
    lambda row, key: _urls(row),
    lambda row, key: key,
)


def assign_ids(drafts: list[UpstreamDraft], stored: Iterable[Upstream]) -> None:
    written: set[str] = set()
    for draft in drafts:
        if draft.row.name and draft.row.name in written:
            raise ConfigError(f"{draft.place}.id: another upstream of this model is also {draft.row.name!r}.")
        written.add(draft.row.name)
    free = [row for row in stored if row.name not in written and _NUMBERED.fullmatch(row.name)]
    taken = written | {row.name for row in free}
    for likeness in _LIKENESSES:
        for draft in (draft for draft in drafts if not draft.row.name):
            wanted = likeness(draft.row, draft.secrets.get(Secret("key"), ""))
            if match := next((row for row in free if likeness(row, row.key) == wanted), None):
                draft.row.name = match.name
                free.remove(match)
    # With no key given it is a stored one that has moved. With a new URL and a new key it is another account.
    keyless = (draft for draft in drafts if not draft.row.name and Secret("key") not in draft.secrets)
    for draft, row in zip(keyless, free, strict=False):
        draft.row.name = row.name
    unused = (name for number in itertools.count(1) if (name := f"upstream-{number}") not in taken)
    for draft in drafts:
        draft.row.name = draft.row.name or next(unused)
