"""How each interface's request falls into positions, with one spelling for what a provider reads alike. Pure."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, ClassVar

from cachecore.keys import CacheKeys, KeyBuilder, scope_seed
from models_config.interfaces import Interface, Node
from models_config.snapshot import BodyRules

MAX_REQUESTED_SECONDS = 86_400

_MARKERS = frozenset({"cache_control", "prompt_cache_breakpoint", "custom_fields"})
_PART_LISTS = frozenset({"content", "output", "summary", "tool_references"})
_NOT_PLAIN = _MARKERS | _PART_LISTS | {"custom_content", "source"}
_DURATION = re.compile(r"([0-9]{1,6})([smh])")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600}


def as_list(value: object) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


class RequestShape:
    """A parsed request body, seen as positions. It never changes the body."""

    interface: ClassVar[Interface]
    breakpoint_markers: ClassVar[frozenset[str]] = frozenset()
    text_types: ClassVar[tuple[str, ...]] = ("text",)

    def __init__(self, body: dict[str, Any], seed: bytes) -> None:
        self.body = body
        self.builder = KeyBuilder(seed)
        self.requested_seconds = 0  # The longest cache lifetime that the request asks for.
        self.has_marker = False
        self._marked = False

    def build_cache_keys(self, node_order: Iterable[Node]) -> CacheKeys:
        for node in node_order:
            if node in self.interface.node_order:
                self.add_node(node, as_list(self.body.get(node)))
                self.builder.end_node(node)
        self.read_top_level()
        return self.builder.keys

    @property
    def lacks_needed_marker(self) -> bool:
        """Whether the provider will cache nothing of this request, for want of a marker."""
        options = self.body.get("prompt_cache_options")
        return isinstance(options, dict) and options.get("mode") == "explicit" and not self.has_marker

    def add_node(self, node: Node, elements: list[Any]) -> None:
        are_tools = node is Node.TOOLS
        for index, element in enumerate(elements):
            if not (are_tools and isinstance(element, dict) and element.get("defer_loading") is True):
                self.add_position(node, index, None, self.canonical(element))

    def add_position(self, node: Node, index: int, block: int | None, canonical: object) -> None:
        """It is marked if `canonical` has met a marker since the position before."""
        self.builder.add_position(node, index, block, canonical, self._marked)
        self._marked = False

    def read_top_level(self) -> None:
        self.request_lifetime(self.body.get("prompt_cache_retention"))
        for name in ("cache_control", "prompt_cache_options"):
            if isinstance(options := self.body.get(name), dict):
                self.request_lifetime(options.get("ttl"))

    def canonical(self, element: Any) -> Any:
        """An element or a part without markers and nulls. Schemas and arguments are data, and are not entered."""
        if type(element) is not dict:
            return element
        kept = {}
        for name, value in element.items():
            if value is None:
                continue
            if name not in _NOT_PLAIN:
                kept[name] = value
            elif name in _PART_LISTS:
                kept[name] = value if type(value) is str else self._canonical_parts(value)
            elif name in _MARKERS:
                self._note_marker(name, value)
            elif name == "source":
                kept[name] = self.canonical(value)
            elif isinstance(value, dict) and value.get("attachments"):
                kept[name] = {"attachments": value["attachments"]}
        if len(kept) == 2 and kept.get("type") in self.text_types and type(kept.get("text")) is str:
            return kept["text"]
        return kept

    def request_lifetime(self, duration: object) -> None:
        if isinstance(duration, str) and (parts := _DURATION.fullmatch(duration)):
            seconds = min(int(parts[1]) * _UNIT_SECONDS[parts[2]], MAX_REQUESTED_SECONDS)
            self.requested_seconds = max(self.requested_seconds, seconds)

    def _canonical_parts(self, value: object) -> Any:
        parts = [self.canonical(part) for part in as_list(value)]
        return parts[0] if len(parts) == 1 and type(parts[0]) is str else parts

    def _note_marker(self, name: str, marker: object) -> None:
        if name == "custom_fields":
            marker = marker.get("cache_breakpoint") if isinstance(marker, dict) else None
            if marker is None:
                return
        self.has_marker = True
        self._marked |= name in self.breakpoint_markers
        if isinstance(marker, dict):
            self.request_lifetime(marker.get("ttl"))


class ChatRequest(RequestShape):
    """A position for each tool and each message."""

    interface = Interface.CHAT
    breakpoint_markers = frozenset({"cache_control", "prompt_cache_breakpoint", "custom_fields"})


# Claude Code's first system block differs between conversations, and Anthropic drops it before caching.
BILLING_HEADER = "x-anthropic-billing-header:"


class MessagesRequest(RequestShape):
    """A position for each tool, each system block and each block of a message."""

    interface = Interface.MESSAGES
    breakpoint_markers = frozenset({"cache_control"})

    @property
    def lacks_needed_marker(self) -> bool:
        return self.builder.keys.last_breakpoint is None

    def add_node(self, node: Node, elements: list[Any]) -> None:
        if node is Node.SYSTEM:
            self._add_system(elements)
        elif node is Node.MESSAGES:
            self._add_messages(node, elements)
        else:
            super().add_node(node, elements)

    def read_top_level(self) -> None:
        super().read_top_level()
        if self.body.get("cache_control") is not None:
            self.builder.mark_last_position()

    def _add_system(self, blocks: list[Any]) -> None:
        for index, block in enumerate(blocks):
            text = block.get("text") if isinstance(block, dict) else block
            if not (isinstance(text, str) and text.startswith(BILLING_HEADER)):
                self.add_position(Node.SYSTEM, index, None, self.canonical(block))

    def _add_messages(self, node: Node, messages: list[Any]) -> None:
        for index, message in enumerate(messages):
            envelope = dict(message) if isinstance(message, dict) else {"content": message}
            content = envelope.pop("content", None)
            self.builder.absorb("envelope", self.canonical(envelope))
            self._marked = False  # Only a block can be marked.
            for block, part in enumerate(as_list(content)):
                self.add_position(node, index, block, self.canonical(part))


_BOOKKEEPING = ("status", "internal_chat_message_metadata_passthrough")


class ResponsesRequest(RequestShape):
    """A position for each tool, the instructions and each input item. None is ever a breakpoint."""

    interface = Interface.RESPONSES
    text_types = ("input_text", "text")

    def add_node(self, node: Node, elements: list[Any]) -> None:
        if node is Node.TOOLS:
            super().add_node(node, elements)
            return
        for index, element in enumerate(elements):
            self.add_position(node, index, None, self._canonical_item(node, element))

    def _canonical_item(self, node: Node, element: Any) -> Any:
        item = self.canonical(element)
        if type(item) is not dict:
            return item
        for name in _BOOKKEEPING:
            item.pop(name, None)
        if item.get("type") in ("message", "item_reference"):  # Both are optional spellings.
            del item["type"]
        # Codex makes up new ids for old items, but a reference has nothing else.
        if "id" in item and any(value for name, value in item.items() if name not in ("id", "type")):
            del item["id"]
        if node is Node.INPUT and len(item) == 2 and item.get("role") == "user" and type(item.get("content")) is str:
            return item["content"]  # The long form of `"input": "text"`, which later turns must use.
        return item


class EmbeddingsRequest(RequestShape):
    interface = Interface.EMBEDDINGS


SHAPES: dict[Interface, type[RequestShape]] = {
    shape.interface: shape for shape in (ChatRequest, MessagesRequest, ResponsesRequest, EmbeddingsRequest)
}


_cached_seed = lru_cache(maxsize=4096)(scope_seed)


@dataclass(frozen=True, slots=True)
class Prompt:
    keys: CacheKeys = field(default_factory=CacheKeys)
    last_candidate: int | None = None  # None: nothing is looked up, and a direct upstream is not pinned.
    requested_seconds: int = 0
    lacks_needed_marker: bool = False


def read_prompt(
    body: dict[str, Any], interface: Interface, rules: BodyRules, secret: bytes, deployment: str, project: str
) -> Prompt:
    if not (rules.cache_supported or rules.auto_caching_supported):
        return Prompt()
    shape = SHAPES[interface](body, _cached_seed(secret, deployment, interface, project))
    keys = shape.build_cache_keys(rules.node_order)
    last = len(keys) - 1 if rules.auto_caching_supported and keys else keys.last_breakpoint
    return Prompt(keys, last, shape.requested_seconds, shape.lacks_needed_marker or (bool(keys) and last is None))
