"""How each interface's request falls into positions, with one spelling for what a provider reads alike. Pure."""

import hashlib
import itertools
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

from cachecore.keys import NO_BLOCK, CacheKeys, KeyBuilder, Position, Prefix, frame_of, scope_seed
from models_config.interfaces import Interface, Node
from models_config.snapshot import BodyRules

MAX_REQUESTED_SECONDS = 86_400
USUAL_MARKER_SECONDS = 300
MIN_MEDIA_BYTES = 6400  # An image is about 1,600 tokens.
MIN_SPLIT_BYTES = 1280  # A shorter position gets no keys inside it.
SPLIT_AT_EACH_END = 2
# Claude Code's first system block differs between conversations, and Anthropic drops it before caching.
BILLING_HEADER = "x-anthropic-billing-header:"

_MARKERS = frozenset({"cache_control", "prompt_cache_breakpoint", "custom_fields"})
_PART_LISTS = frozenset({"content", "output", "summary", "tool_references"})
_MEDIA = frozenset({"image_url", "input_audio", "file", "file_data"})
_MEDIA_SOURCES = ("base64", "url", "file")
_NOT_PLAIN = _MARKERS | _PART_LISTS | _MEDIA | {"custom_content", "source"}
_BOOKKEEPING = ("status", "internal_chat_message_metadata_passthrough")
_PLAIN_ENVELOPES = {role: frame_of(("envelope", {"role": role})) for role in ("user", "assistant")}
_DURATION = re.compile(r"([0-9]{1,6})([smh])")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600}


def as_list(value: object) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


class RequestShape(KeyBuilder):
    """A parsed request body, seen as positions. It never changes the body. The defaults are for chat completions."""

    interface: ClassVar = Interface.CHAT
    breakpoint_markers: ClassVar = _MARKERS
    text_types: ClassVar[tuple[str, ...]] = ("text",)
    # A provider keeps a separate cache for each value of these, or of the named members, by its prompt-caching guide.
    cache_settings: ClassVar[dict[str, tuple[str, ...]]] = {
        **dict.fromkeys(("prompt_cache_key", "service_tier", "parallel_tool_calls"), ()),
        **dict.fromkeys(("reasoning_effort", "verbosity", "response_format"), ()),
        "reasoning": ("effort",),
        "text": ("verbosity", "format"),
    }

    def __init__(self, body: dict[str, Any], seed: bytes) -> None:
        super().__init__(seed)
        self.body = body
        self.requested_seconds = 0  # The longest cache lifetime that the request asks for.
        self.has_marker = False
        self.opening_size = 0  # Of all that comes before the model's first reply, if there is one.
        self.turn_scoped: list[int] = []  # The positions in system messages that a later turn clears.

    def build_cache_keys(self, node_order: Iterable[Node]) -> CacheKeys:
        """Each position is taken before the next is made, so `canonical` knows which one a marker is in."""
        body, known = self.body, self.interface.node_order
        for node in node_order:
            if node in known:
                elements = as_list(body.get(node))
                self.add_node(node, self.turns(elements) if node is known[-1] else self._preamble(elements))
        if retention := body.get("prompt_cache_retention"):
            self._request_lifetime(retention)
        if isinstance(options := body.get("prompt_cache_options"), dict):
            self._request_lifetime(options.get("ttl"))
        if (marker := body.get("cache_control")) is not None:
            self._note_marker("cache_control", marker, len(self.values) - 1)
        return self.keys

    def turns(self, messages: list[Any]) -> Iterator[Position]:
        for index, message in enumerate(messages):
            if not self.opening_size and type(message) is dict and message.get("role") == "assistant":
                self.end_opening()
            yield index, NO_BLOCK, self.canonical(message)

    def end_opening(self) -> None:
        self.opening_size = self.keys.sizes[-1] if self.values else 1

    def canonical(self, element: Any) -> Any:
        """An element or a part without markers and nulls. Schemas and arguments are data, and are not entered."""
        if type(element) is not dict:
            return element
        if len(element) == 2 and type(element.get("content")) is str and type(element.get("role")) is str:
            return element  # The commonest message needs no copy.
        kept = {}
        for name, value in element.items():
            if value is None:
                continue
            if name not in _NOT_PLAIN:
                kept[name] = value
            elif name in _PART_LISTS:
                kept[name] = value if type(value) is str else self._canonical_parts(value)
            elif name in _MARKERS:
                self._note_marker(name, value, len(self.values))
            elif name != "custom_content":
                kept[name] = self.canonical(value) if name == "source" else value
                if _is_media(name, value):
                    length, size = _media_size(value)
                    self.size += size - length
            elif isinstance(value, dict) and value.get("attachments"):
                kept[name] = {"attachments": value["attachments"]}
        if "text" in kept and len(kept) == 2 and kept.get("type") in self.text_types and type(kept["text"]) is str:
            return kept["text"]
        return kept

    def settings(self) -> dict[str, int]:
        given = {}
        for name in filter(self.body.__contains__, self.cache_settings):
            if not (members := self.cache_settings[name]):
                given[name] = self.body[name]
            elif isinstance(self.body[name], dict):
                given |= {f"{name}.{member}": self.body[name].get(member) for member in members}
        return {name: zlib.crc32(frame_of(value)) for name, value in given.items() if value is not None}

    def unmarkable(self) -> frozenset[int]:
        """The positions that cannot take a marker. A translation finds a place for any."""
        return frozenset()

    def inner_prefixes(self) -> list[Prefix]:
        """Of the first and the last long texts that people wrote: a system prompt, a document, a question about it."""
        if self.size < MIN_SPLIT_BYTES:
            return []
        found, bounds = [], itertools.pairwise([0, *self.keys.sizes])
        long = (at for at, (start, end) in enumerate(bounds) if end - start >= MIN_SPLIT_BYTES)
        written = [at for at in long if _is_written_by_people(self.values[at])]
        for position in sorted({*written[:SPLIT_AT_EACH_END], *written[-SPLIT_AT_EACH_END:]}):
            value = self.values[position]
            head = dict(value) if type(value) is dict else {"role": "user", "content": value}
            parts = [_part_bytes(part) for part in as_list(head.pop("content", None))]
            found += self.prefixes_within(position, head, parts)
        return found

    def _preamble(self, elements: list[Any]) -> Iterator[Position]:
        """Tools, system blocks or instructions. The model sees neither a deferred tool nor the billing line."""
        for index, element in enumerate(elements):
            fields = element if type(element) is dict else {"text": element}
            is_billing = self.interface is Interface.MESSAGES and str(fields.get("text")).startswith(BILLING_HEADER)
            if is_billing or fields.get("defer_loading") is True:
                self.has_marker |= fields.get("cache_control") is not None
            else:
                yield index, NO_BLOCK, self.canonical(element)

    def _canonical_parts(self, value: object) -> Any:
        parts = [self.canonical(part) for part in as_list(value)]
        return parts[0] if len(parts) == 1 and type(parts[0]) is str else parts

    def _note_marker(self, name: str, marker: object, position: int) -> None:
        if name == "custom_fields":
            marker = marker.get("cache_breakpoint") if isinstance(marker, dict) else None
        if marker is None:
            return
        self.has_marker = True
        if name in self.breakpoint_markers and position >= 0:
            self.mark(position)
        if isinstance(marker, dict) and "ttl" in marker:
            self._request_lifetime(marker["ttl"])

    def _request_lifetime(self, duration: object) -> None:
        self.requested_seconds = max(self.requested_seconds, _seconds_in(duration))


class MessagesRequest(RequestShape):
    """A position for each tool, each system block and each block of a message."""

    interface = Interface.MESSAGES
    breakpoint_markers = frozenset({"cache_control"})
    cache_settings = {"tool_choice": (), "thinking": (), "speed": (), "output_config": ("effort",)}

    def turns(self, messages: list[Any]) -> Iterator[Position]:
        for index, given in enumerate(messages):
            message = given if type(given) is dict else {"content": given}
            role, content = message.get("role"), message.get("content")
            if not self.opening_size and role == "assistant":
                self.end_opening()
            is_plain = len(message) == 2 and content is not None and role in ("user", "assistant")
            self.add_frame(_PLAIN_ENVELOPES[message["role"]] if is_plain else self._envelope(message))
            if type(content) is str:
                yield index, 0, content
            else:
                for block, part in enumerate(as_list(content)):
                    yield index, block, self.canonical(part)

    def unmarkable(self) -> frozenset[int]:
        tools = next(end.positions for end in self.keys.node_ends if end.node is Node.TOOLS)
        calls = [value for value in self.values[tools:] if type(value) is dict and "caller" in value]
        # A call that code made is not part of the model's context, and neither is its result.
        by_code = [call.get("id") for call in calls if call["caller"] != {"type": "direct"}]
        unseen = {name for name in by_code if type(name) is str}
        refused = (at for at, value in enumerate(self.values) if not _takes_marker(value, unseen, is_tool=at < tools))
        return frozenset((*refused, *self.turn_scoped))

    def _envelope(self, message: dict[str, Any]) -> bytes:
        """A message's other fields are part of the key of the next block."""
        self.has_marker |= message.get("cache_control") is not None  # It is no breakpoint, as only a block's is.
        if message.get("clear_at") not in (None, "never"):
            self.turn_scoped += range(len(self.values), len(self.values) + len(as_list(message.get("content"))))
        fields = {name: value for name, value in message.items() if value is not None and name not in _NOT_PLAIN}
        return frame_of(("envelope", fields))


def _takes_marker(value: object, unseen_calls: set[str], *, is_tool: bool) -> bool:
    """Anthropic refuses one on empty text and on thinking, so a kind of block that is not known gets none."""
    if type(value) is str:
        return not is_tool and bool(value.strip())
    if type(value) is not dict or (value.get("type") == "text" and not str(value.get("text", "")).strip()):
        return False
    if unseen_calls and str(value.get("tool_use_id") or value.get("id")) in unseen_calls:
        return False
    return is_tool or value.get("type") in ("text", "image", "document", "search_result", "tool_use", "tool_result")


class ResponsesRequest(RequestShape):
    """A position for each tool, the instructions and each input item. None is ever a breakpoint."""

    interface = Interface.RESPONSES
    breakpoint_markers = frozenset()
    text_types = ("input_text", "text")

    def turns(self, messages: list[Any]) -> Iterator[Position]:
        for index, given in enumerate(messages):
            may_be_first = not self.opening_size and type(given) is dict
            if may_be_first and given.get("role") in (None, "assistant") and given.get("type") != "additional_tools":
                self.end_opening()
            item = self.canonical(given)
            yield index, NO_BLOCK, _without_bookkeeping(item) if type(item) is dict else item


def _without_bookkeeping(item: dict[str, Any]) -> object:
    for name in _BOOKKEEPING:
        item.pop(name, None)
    if item.get("type") in ("message", "item_reference"):  # Both are optional spellings.
        del item["type"]
    # Codex makes up new ids for old items, but a reference has nothing else.
    if "id" in item and any(value for name, value in item.items() if name not in ("id", "type")):
        del item["id"]
    if len(item) == 2 and item.get("role") == "user" and type(item.get("content")) is str:
        return item["content"]  # The long form of `"input": "text"`, which later turns must use.
    return item


SHAPES = {shape.interface: shape for shape in (RequestShape, MessagesRequest, ResponsesRequest)}
_cached_seed = lru_cache(maxsize=4096)(scope_seed)


class Prompt(NamedTuple):
    """All that routing keeps of a request's prompt: keys and sizes, never text."""

    keys: CacheKeys = CacheKeys()
    last_candidate: int | None = None  # None: nothing is looked up, and a direct upstream is not pinned.
    requested_seconds: int = 0
    inner: Sequence[Prefix] = ()  # Keys inside positions, the shortest first.
    opening_size: int = 0  # Of all that comes before the model's first reply, if there is one.
    settings: Mapping[str, int] = {}  # A checksum for each setting that splits the provider's cache.
    unmarkable: frozenset[int] | None = None  # The positions that take no marker. None: the gateway may add none.
    marker_seconds: int = 0  # How long the provider keeps what the gateway marks.
    has_marker: bool = False  # Of the client's own, anywhere in the request.
    is_explicit: bool = False  # It asks a provider that caches every prefix to cache only at markers.


def read_prompt(
    body: dict[str, Any], interface: Interface, rules: BodyRules, secret: bytes, deployment: str, project: str
) -> Prompt:
    if interface not in SHAPES or not (rules.cache_supported or rules.auto_caching_supported):
        return Prompt()
    shape = SHAPES[interface](body, _cached_seed(secret, deployment, interface, project))
    keys = shape.build_cache_keys(rules.node_order)
    unmarkable = shape.unmarkable() if rules.auto_markers and not shape.has_marker and keys else None
    last = len(keys) - 1 if (rules.auto_caching_supported or unmarkable is not None) and keys else keys.last_breakpoint
    is_explicit = isinstance(options := body.get("prompt_cache_options"), dict) and options.get("mode") == "explicit"
    # Where there are markers, the provider matches only at those, and not by token.
    matches_at_markers = (shape.has_marker or unmarkable is not None) and (
        is_explicit or type(shape) is MessagesRequest
    )
    return Prompt(
        keys,
        last,
        shape.requested_seconds,
        shape.inner_prefixes() if rules.is_direct and rules.auto_caching_supported and not matches_at_markers else (),
        shape.opening_size,
        shape.settings(),
        unmarkable,
        _seconds_in(rules.cache_ttl) or USUAL_MARKER_SECONDS,
        shape.has_marker,
        is_explicit,
    )


def _seconds_in(duration: object) -> int:
    parts = _DURATION.fullmatch(duration) if isinstance(duration, str) else None
    return min(int(parts[1]) * _UNIT_SECONDS[parts[2]], MAX_REQUESTED_SECONDS) if parts else 0


def _is_written_by_people(value: object) -> bool:
    return type(value) is str or (type(value) is dict and value.get("role") in ("user", "system", "developer"))


def _media_size(media: object) -> tuple[int, int]:
    """The bytes that an image or a file has in the request, and those of a text with about as many tokens."""
    values = media.values() if isinstance(media, dict) else [media]
    length = sum(len(value) for value in values if type(value) is str)
    return length, max(MIN_MEDIA_BYTES, length // 64)


def _part_bytes(part: object) -> bytes:
    if type(part) is str:
        return part.encode(errors="surrogatepass")
    media = [value for name, value in part.items() if _is_media(name, value)] if type(part) is dict else []
    frame = frame_of(part)
    return hashlib.sha256(frame).digest().ljust(_media_size(media[0])[1]) if media else frame


def _is_media(name: str, value: object) -> bool:
    return name in _MEDIA or (name == "source" and type(value) is dict and value.get("type") in _MEDIA_SOURCES)
