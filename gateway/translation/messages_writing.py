"""Writes a Messages request that keeps to Anthropic's rules."""

import base64
import re

import msgspec

from cachecore.shapes import as_list
from gateway.interfaces.errors import malformed
from gateway.interfaces.usage import dig
from gateway.translation import request as neutral
from gateway.translation.models import Model, fit_to_anthropic, suits_anthropic
from gateway.translation.request import Call, Json, Media, Part, Request, Result, Text, present, untranslatable

DEFAULT_MAX_TOKENS = 32_000  # For a model that is not known. Every Claude since 3.7 takes it.
MIN_BUDGET = 1024
MAX_MARKERS = 4
MAX_STRICT_TOOLS = 20
FILLER = "."  # Anthropic refuses a user's turn without text.

_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384, "xhigh": 24_576, "max": 31_999}
_DATA_URL = re.compile(r"data:([^;,]++)[^,]{0,200};base64,")
_THINKING_BLOCKS = ("thinking", "redacted_thinking")


def write(request: Request, model: Model) -> Json:
    settings, prompt = request.settings, _Prompt(request, model)
    limit = (model.max_output or DEFAULT_MAX_TOKENS) if settings.max_tokens is None else settings.max_tokens
    thinking, output = _thinking(request, model, limit, prompt.messages)
    body = present(model=model.name, max_tokens=limit, stream=request.is_streamed or None, thinking=thinking)
    if (thinking and thinking.get("type") != "disabled") or not model.takes_sampling:
        request.drop("temperature", "top_p", "top_k")
    elif settings.temperature is None:
        body |= present(top_p=settings.top_p, top_k=settings.top_k)
    else:  # OpenAI's range is wider, and Claude takes only one of the two.
        body |= present(temperature=min(settings.temperature, 1), top_k=settings.top_k)
        request.drop("top_p")
    request.drop("verbosity")
    if not all(stop.strip() for stop in settings.stop or ()):
        raise untranslatable(request.spelling("stop"), "Messages refuses a sequence that is all white space")
    if settings.format:
        if settings.format.schema is None:
            raise untranslatable(request.spelling("format"), "Messages has no 'json_object', so give a 'json_schema'")
        output["format"] = {"type": "json_schema", "schema": fit_to_anthropic(settings.format.schema)}
    # The prompt comes last and in its own order, since Vertex misses its cache otherwise.
    return body | present(
        stop_sequences=settings.stop,
        output_config=output or None,
        metadata={"user_id": request.opaque_user} if settings.user else None,
        tool_choice=_tool_choice(request),
        tools=prompt.tools or None,
        system=prompt.system or None,
        messages=prompt.messages,
    )


def _tool_choice(request: Request) -> Json | None:
    choice, is_serial = request.settings.tool_choice, request.settings.parallel_calls is False
    if not request.tools or not (is_serial or choice not in (None, "auto")):
        return None
    if choice == "none":
        return {"type": "none"}
    name = choice.upstream_name if isinstance(choice, neutral.ClientTool) else None
    kind = "tool" if name else "any" if choice == "required" else "auto"
    return present(type=kind, name=name, disable_parallel_tool_use=is_serial or None)


def _thinking(request: Request, model: Model, limit: int, messages: list[Json]) -> tuple[Json | None, Json]:
    """The `thinking` field, and the part of `output_config` that goes with it."""
    effort, asked = request.settings.effort, request.settings.thinking or {}
    is_wanted = asked.get("type") != "disabled" if asked else effort not in (None, "none")
    is_possible = messages[-1]["role"] != "assistant" and request.settings.tool_choice in (None, "auto", "none")
    if model.has_adaptive_thinking:
        level = "low" if effort in ("none", "minimal") else effort
        output = present(effort="high" if level == "xhigh" and model.claude < (4, 7) else level)
        if is_wanted and is_possible:
            return {"type": "adaptive", "display": asked.get("display") or "summarized"}, output
    else:
        output, budget = {}, asked.get("budget_tokens")
        if not isinstance(budget, int) or budget >= limit:  # The answer needs room too.
            budget = min(_BUDGETS.get(effort or "medium", 0), max(limit * 3 // 4, MIN_BUDGET))
        is_possible &= not (0, 0) < model.claude < (3, 7) and MIN_BUDGET <= budget < limit
        if is_wanted and is_possible and not lacks_its_thinking(messages):
            return {"type": "enabled", "budget_tokens": budget}, output
    if is_wanted:
        request.drop("thinking", *(() if output else ["effort"]))
    return None, output


def lacks_its_thinking(messages: list[Json]) -> bool:
    """Whether a round of tool calls is under way whose thinking the client did not send back."""
    opening = "thinking"  # The first block of the model's first message since the user last spoke.
    for message in reversed(messages):
        first = next((dig(block, "type") for block in as_list(dig(message, "content"))), "")
        if dig(message, "role") == "assistant":
            opening = first
        elif dig(message, "role") == "user" and first != "tool_result":
            break
    return opening not in _THINKING_BLOCKS


class _Prompt:
    """The tools, the system prompt and the messages, with their markers."""

    def __init__(self, request: Request, model: Model) -> None:
        self.tools: list[Json] = []
        self.system: list[Json] = []
        self.messages: list[Json] = []
        self._last: Json | None = None  # The latest block that takes a marker.
        self._marked: list[Json] = []
        self._uses: dict[str, int] = {}
        self._write_tools(request, model)
        is_all_system = all(role == "system" for role, _ in request.turns)
        for number, (role, parts) in enumerate(request.turns):
            if role == "system" and not number and not is_all_system:
                self.system = self._blocks(parts)
            else:  # A later system message stays in its place, since moving it would change the prefix.
                self._write_turn("assistant" if role == "assistant" else "user", parts)
        for message in self.messages:  # Results must come before any text.
            if len(message["content"]) > 1 and message["role"] == "user":
                message["content"].sort(key=lambda block: block["type"] != "tool_result")
        last = self.messages[-1]["content"][-1]
        if self.messages[-1]["role"] == "assistant" and last["type"] == "text":
            last["text"] = last["text"].rstrip()
        self._settle_markers()

    def _write_tools(self, request: Request, model: Model) -> None:
        room = 0 if (0, 0) < model.claude < (4, 5) else MAX_STRICT_TOOLS
        for tool in request.tools.values():
            self._last = present(name=tool.name, description=tool.description, input_schema=tool.schema)
            if tool.strict and room and suits_anthropic(tool.schema):
                self._last["strict"], room = True, room - 1
            elif tool.strict:
                request.dropped.append("tools.strict")
            self.tools.append(self._last)
            self._mark(tool.marker)

    def _write_turn(self, role: str, parts: list[Part]) -> None:
        messages = self.messages
        if role == "assistant" and not messages:
            self._write_turn("user", [])
        blocks = self._blocks(parts)
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        elif role == "user":
            messages.append({"role": role, "content": blocks or [{"type": "text", "text": FILLER}]})
        elif any(block["type"] not in _THINKING_BLOCKS for block in blocks):
            messages.append({"role": role, "content": blocks})

    def _blocks(self, parts: list[Part]) -> list[Json]:
        blocks = []
        for part in parts:
            if block := self._block(part):
                blocks.append(block)
                self._last = self._last if block["type"] in _THINKING_BLOCKS else block
            for each in (*part.parts, part) if isinstance(part, Result) else (part,):
                if each.marker is not None:
                    self._mark(each.marker)
        return blocks

    def _block(self, part: Part) -> Json | None:
        if isinstance(part, Text):
            return {"type": "text", "text": part.text} if part.text and not part.text.isspace() else None
        if isinstance(part, Call):
            self._uses[part.id] = self._uses.get(part.id, 0) + 1
            return {"type": "tool_use", "id": self._id(part.id), "name": part.name, "input": _input(part)}
        if isinstance(part, Result):
            block: Json = {"type": "tool_result", "tool_use_id": self._id(part.id)}
            if content := list(filter(None, map(self._block, part.parts))):
                block["content"] = content
            return block
        if isinstance(part, Media):
            return _media(part)
        if part.kind == neutral.SIGNED and part.secret:
            return {"type": "thinking", "thinking": part.text, "signature": part.secret}
        return {"type": "redacted_thinking", "data": part.secret} if part.kind == neutral.REDACTED else None

    def _id(self, call_id: str) -> str:
        """Some models number their calls anew in each turn, but Anthropic wants each id once."""
        uses = self._uses.get(call_id, 0)
        return neutral.shortened(call_id if uses <= 1 else f"{call_id}#{uses}", neutral.MAX_NAME_LENGTH)

    def _mark(self, marker: Json | None) -> None:
        if marker is not None and self._last is not None:
            if "cache_control" not in self._last:
                self._marked.append(self._last)
            self._last["cache_control"] = marker

    def _settle_markers(self) -> None:
        """OpenAI takes any number of markers, with lifetimes in any order. Anthropic takes four, the longer first."""
        for block in self._marked[:-MAX_MARKERS]:
            del block["cache_control"]
        is_long = False
        for block in reversed(self._marked[-MAX_MARKERS:]):
            if is_long := is_long or block["cache_control"].get("ttl") == "1h":
                block["cache_control"] = block["cache_control"] | {"ttl": "1h"}


def _input(call: Call) -> Json:
    """An answer that was cut short leaves half an object in the history. Refusing it would end that conversation."""
    if (given := neutral.as_object(call.arguments)) is not None:
        return given
    try:
        msgspec.json.decode(str(call.arguments), type=dict)
    except (msgspec.DecodeError, RecursionError) as error:
        if "truncated" in str(error):
            return {"invalid_json": call.arguments}
    raise untranslatable(f"{call.place}.arguments", "Messages takes only a JSON object")


def _media(media: Media) -> Json:
    source: Json = {"type": "url", "url": media.url}
    if media.url.startswith("data:"):
        if not (head := _DATA_URL.match(media.url)):
            raise malformed(f"A data URL in '{media.place}' must have the form data:TYPE;base64,DATA.")
        kind, data = head[1].lower().replace("image/jpg", "image/jpeg"), media.url[head.end() :]
        source = {"type": "base64", "media_type": kind, "data": data}
        if not media.is_image and kind.startswith(("text/", "application/json")):
            try:
                source = {"type": "text", "media_type": "text/plain", "data": base64.b64decode(data).decode()}
            except ValueError:
                raise malformed(f"A text file in '{media.place}' is not UTF-8 in base64.") from None
    if media.is_image or source.get("media_type", "").startswith("image/"):
        return {"type": "image", "source": source}
    return present(type="document", source=source, title=media.name)
