"""The neutral form of a request, which each interface's reader fills and each interface's writer renders."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from gateway.interfaces.errors import QUOTED_LENGTH, ProxyError, malformed, quoted

Json = dict[str, Any]
Count = Annotated[int, msgspec.Meta(ge=0)]
Role = Literal["system", "user", "assistant"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

# The kinds of reasoning, beside `references.ENCRYPTED`. Each is sent only to the kind of provider that made it.
SIGNED, REDACTED, GOOGLE = "signed", "redacted", "google"
REASONING_FIELDS = ("reasoning_content", "reasoning")  # Of chat. The secret of such a kind is the provider's name.
MAX_NAME_LENGTH = 64

_UNSAFE = re.compile(r"[^a-zA-Z0-9_-]")
# With these values a field asks for nothing.
_IDLE = {"n": 1, "service_tier": "auto", "modalities": ["text"], "truncation": "disabled", "logit_bias": {}}
_IDLE |= dict.fromkeys(("top_logprobs", "frequency_penalty", "presence_penalty"), 0)
_decode_object = msgspec.json.Decoder(dict | None).decode
_T = TypeVar("_T")


class Marked(Struct, kw_only=True, gc=False):
    """The prompt up to here is to be cached. The neutral form spells that, and a text, as Messages does."""

    marker: Json | None = msgspec.field(default=None, name="cache_control")


class Text(Marked, tag="text"):
    text: str


class Media(Marked):
    """An image or a document, at a URL or in a `data:` URL."""

    url: str
    is_image: bool
    place: str  # In the client's body, for an error.
    name: str | None = None
    detail: str | None = None


class Reasoning(Marked):
    text: str
    kind: str = ""  # Empty if nothing says where it came from.
    secret: str = ""


class Call(Marked):
    id: str
    name: str
    arguments: str | Json
    place: str = ""


class Result(Marked):
    id: str
    parts: list[Text | Media]
    is_error: bool = False


Part = Text | Media | Reasoning | Call | Result


class Tool(Marked):
    name: str
    description: str | None
    schema: Json
    strict: bool = False


class ClientTool(NamedTuple):
    """A tool as the client knows it."""

    name: str
    namespace: str | None = None
    is_custom: bool = False  # It takes free text, which the upstream gives as the argument `input`.
    is_search: bool = False  # With it, Codex finds its further tools.

    @property
    def upstream_name(self) -> str:
        return upstream_name(self.name, self.namespace)


class Format(NamedTuple):
    schema: Json | None  # None: any JSON object.
    name: str = "answer"
    description: str | None = None
    strict: bool = True


class Settings(Struct):
    """None is a setting that the client left out."""

    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    thinking: Json | None = None  # In Anthropic's form.
    stop: list[str] | None = None
    effort: Effort | None = None
    format: Format | None = None
    verbosity: str | None = None
    user: str | None = None
    parallel_calls: bool | None = None
    tool_choice: str | ClientTool | None = None  # A string is "auto", "none" or "required".


class Body(Struct, kw_only=True):
    """What a body may have in any interface. LiteLLM's clients send Anthropic's fields on OpenAI's interfaces too."""

    model: Any = None
    stream: bool | None = None
    max_tokens: Count | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    thinking: Json | None = None
    cache_control: Json | None = None


class Request:
    def __init__(self, document: Json, body: Body, limit: int | None, spellings: Mapping[str, str]) -> None:
        """`limit` is the interface's own name for `max_tokens`, and `spellings` has its names for other settings."""
        limit = body.max_tokens if limit is None else limit
        self.settings = Settings(limit, body.temperature, body.top_p, body.top_k, body.thinking)
        self.is_streamed = bool(body.stream)
        self.others = {  # The top-level fields that have no neutral form.
            name: value
            for name, value in document.items()
            if name not in body.__struct_fields__
            if value is not False and value not in (None, [], "", _IDLE.get(name))
        }
        self.tools: dict[str, Tool] = {}
        self.turns: list[tuple[Role, list[Part]]] = []
        self.client_tools: dict[str, ClientTool] = {}  # By the name that the upstream sees.
        self.has_marker = False
        self.ends: dict[str, list[Marked | None]] = defaultdict(list)  # What each of the client's positions ends with.
        self.dropped: list[str] = []
        self._last: Marked | None = None
        self._spellings = spellings

    @property
    def opaque_user(self) -> str | None:
        """OpenAI refuses a long one, and Anthropic one that looks like an email address."""
        user = self.settings.user
        return shortened(user, MAX_NAME_LENGTH) if user and (len(user) > MAX_NAME_LENGTH or "@" in user) else user

    def add(self, role: Role, *parts: Part) -> None:
        """Neighbours with one role make one turn."""
        if not parts:
            return
        if self.turns and self.turns[-1][0] == role:
            self.turns[-1][1].extend(parts)
        else:
            self.turns.append((role, list(parts)))
        self._last = parts[-1]

    def add_tool(self, known_as: ClientTool, description: str | None, schema: Json | None, strict: bool | None) -> None:
        name = known_as.upstream_name
        if self.client_tools.setdefault(name, known_as) != known_as:
            raise untranslatable("tools", f"Two tools would both be named {name!r}")
        schema = schema if schema and "type" in schema else {"type": "object", "properties": {}, **(schema or {})}
        self._last = self.tools[name] = Tool(name, description, schema, bool(strict))

    def mark(self, marker: Json | None) -> None:
        """Puts the client's marker on what was added last."""
        if marker is not None and self._last is not None:
            self._last.marker, self.has_marker = marker, True

    def end_position(self, node: str, marker: Json | None) -> None:
        self.mark(marker)
        self.ends[node].append(self._last)

    def drop(self, *settings: str) -> None:
        """Notes those of these hints that the client gave."""
        self.dropped += [self.spelling(name) for name in settings if getattr(self.settings, name) is not None]

    def spelling(self, setting: str) -> str:
        return self._spellings.get(setting, setting)


def parsed(value: object, form: type[_T]) -> _T:
    try:
        return msgspec.convert(value, form)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).rpartition(" - at `$")
        where = quoted(place.strip(".`")) if problem else "The body"
        raise malformed(f"{where} cannot be translated: {(problem or place)[:QUOTED_LENGTH]}.") from None


def untranslatable(place: str, why: str = "It has no counterpart") -> ProxyError:
    return ProxyError(400, "untranslatable", f"{quoted(place)} cannot be translated for this model's upstream. {why}.")


def stored(place: str) -> ProxyError:
    return untranslatable(place, "Stored state is not translated, so send the whole content with each request")


def upstream_name(name: str, namespace: str | None = None) -> str:
    """Tools in OpenAI's default namespace keep the names by which the prompt speaks of them."""
    return shortened(name if namespace in (None, "", "functions") else f"{namespace}__{name}", MAX_NAME_LENGTH)


def shortened(name: str, length: int) -> str:
    """A name or an id that every provider takes. It depends on nothing else, so it is the same in every turn."""
    if 0 < len(name) <= length and not _UNSAFE.search(name):
        return name
    return f"{_UNSAFE.sub('_', name[: length - 9])}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def as_json(arguments: str | Json) -> str:
    return (arguments or "{}") if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()


def as_object(arguments: str | Json) -> Json | None:
    """None unless the arguments are a whole JSON object, or empty."""
    if not isinstance(arguments, str):
        return arguments
    try:
        return _decode_object(arguments.strip() or "{}") or {}
    except (msgspec.DecodeError, RecursionError):
        return None


def present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def without_lone_surrogates(data: bytes) -> bytes:
    """A text that was cut inside a character is valid JSON, which msgspec refuses. Raises ValueError."""
    return json.dumps(json.loads(data.decode(errors="replace")), ensure_ascii=False).encode(errors="replace")
