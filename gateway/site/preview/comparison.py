"""Where two bodies part, and the text that differs there. Pure."""

import json
from bisect import bisect_left
from typing import Any

from cachecore.keys import PrefixPath
from cachecore.shapes import SHAPES, as_list
from gateway.interfaces.usage import dig
from gateway.site.preview.forms import CheckedBody

CONTEXT_CHARACTERS = 200
MAX_MARKED_CHARACTERS = 1500

# A provider writes these into the prompt as they come, so the order of their keys counts. The gateway's keys ignore it.
_DATA_FIELDS = ("input_schema", "parameters", "input")


def compare(first: CheckedBody, second: CheckedBody) -> dict[str, Any]:
    """The context of the page's comparison. `parting` is the first position that the two do not share."""
    one, other = first.request.prompt, second.request.prompt
    nodes = [end.node for end in one.keys.node_ends]
    others = sorted((first.document.keys() | second.document.keys()) - {*nodes})
    others = [name for name in others if first.document.get(name) != second.document.get(name)]
    found = {
        "nodes": nodes,
        "other_fields": [_visible(name[:100]) for name in others[:50]],
        "settings": [  # Those that split the provider's cache.
            (name, _setting_in(first, name), _setting_in(second, name))
            for name in sorted({*one.settings, *other.settings})
            if one.settings.get(name) != other.settings.get(name)
        ],
    }
    is_comparable = first.request.service.deployment == second.request.service.deployment and one.keys and other.keys
    return found | _parting(first, second) if is_comparable else found


def _parting(first: CheckedBody, second: CheckedBody) -> dict[str, Any]:
    one, other = first.request.prompt.keys, second.request.prompt.keys
    # Each key stands for all before it, so keys that have parted never meet again.
    keyed_alike = bisect_left(range(min(len(one), len(other))), True, key=lambda at: one.hash(at) != other.hash(at))
    shared = next((at for at in range(keyed_alike) if _data_at(first, at) != _data_at(second, at)), keyed_alike)
    if shared == len(one) == len(other):
        return {"are_equal": True}
    if shared in (len(one), len(other)):
        return {"parting": shared, "is_second_longer": shared == len(one), "sequel": max(one, other, key=len)[shared]}
    paths = one.path(shared), other.path(shared)
    texts = _text_at(first, paths[0]), _text_at(second, paths[1])
    start = _common_length(*texts)
    common_end = _common_length(*(text[start:][::-1] for text in texts))
    before = other.sizes[shared - 1] if shared else 0
    within = (other.sizes[shared] - before) * start // max(len(texts[1]), 1)
    is_by_block = all(target.cache_rules.needs_markers for target in second.request.service.targets)
    return {
        "parting": shared,
        "positions": len(other),
        "shared_percent": 100 * (before + within) // other.sizes[-1],
        "whole_percent": 100 * before // other.sizes[-1],
        "is_by_block": is_by_block or second.request.prompt.is_explicit,
        "is_reordered": shared < keyed_alike,
        "paths": [str(path) for path in paths],
        "excerpts": [_excerpt(text, start, len(text) - common_end) for text in texts],
    }


def _setting_in(body: CheckedBody, dotted_name: str) -> str:
    value = dig(body.document, *dotted_name.split("."))
    return "not given" if value is None else _visible(json.dumps(value, ensure_ascii=False)[:MAX_MARKED_CHARACTERS])


def _data_at(body: CheckedBody, position: int) -> list[str]:
    """A position's schemas and arguments, in the order of keys that they came in."""
    element = _element_at(body, body.request.prompt.keys.path(position))[0]
    holders = (each for each in (element, dig(element, "function")) if isinstance(each, dict))
    return [json.dumps(each[name]) for each in holders for name in _DATA_FIELDS if isinstance(each.get(name), dict)]


def _element_at(body: CheckedBody, path: PrefixPath) -> tuple[object, object]:
    """With the role of its message, if it is a block of one."""
    elements = as_list(body.document.get(path.node))
    if path.element >= len(elements):
        return "(This comes from the deployment's defaults.)", None
    element = elements[path.element]
    if path.block is None or not isinstance(element, dict):
        return element, None
    return next(iter(as_list(element.get("content"))[path.block : path.block + 1]), None), element.get("role")


def _text_at(body: CheckedBody, path: PrefixPath) -> str:
    """Spells a position as a provider reads it, so that a moved marker or a reordered field shows as no change."""
    element, role = _element_at(body, path)
    shape = SHAPES[body.request.service.interface](body.document, b"")
    value = shape.canonical({"role": role, "content": [element]} if role else element)
    return value if isinstance(value, str) else json.dumps(_sorted(value), indent=1, ensure_ascii=False)


def _sorted(value: Any) -> Any:
    """The role comes first, as it does in the prompt."""
    if isinstance(value, dict):
        names = sorted(value, key=lambda name: (name != "role", name))
        return {name: value[name] if name in _DATA_FIELDS else _sorted(value[name]) for name in names}
    return list(map(_sorted, value)) if isinstance(value, list) else value


def _excerpt(text: str, start: int, end: int) -> tuple[str, str, str]:
    """What comes before the difference, the difference, and what comes after it."""
    end = min(end, start + MAX_MARKED_CHARACTERS)
    before = "…" * (start > CONTEXT_CHARACTERS) + text[:start][-CONTEXT_CHARACTERS:]
    after = text[end : end + CONTEXT_CHARACTERS] + "…" * (len(text) > end + CONTEXT_CHARACTERS)
    return _visible(before), _visible(text[start:end]).replace("\n", "↵\n"), _visible(after)


def _common_length(one: str, other: str) -> int:
    return bisect_left(range(min(len(one), len(other))), True, key=lambda at: one[: at + 1] != other[: at + 1])


def _visible(text: str) -> str:
    """Escapes what cannot be seen, such as a carriage return or a no-break space."""
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)
