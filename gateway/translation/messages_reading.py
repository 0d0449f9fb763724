"""Reads a Messages request."""

import base64
import contextlib
import re
from typing import Literal

from msgspec import Struct

from cachecore.shapes import BILLING_HEADER
from gateway.interfaces.errors import malformed
from gateway.interfaces.references import unsealed
from gateway.translation import request as neutral
from gateway.translation.request import Call, ClientTool, Json, Marked, Media, Request, Result, Text, untranslatable

MAX_TOOLS = 128  # OpenAI's limit.

_SPELLINGS = {
    "stop": "stop_sequences",
    "effort": "output_config.effort",
    "format": "output_config.format",
    "user": "metadata.user_id",
}
_ENCODED_ID = "warmgate_"


class _Source(Struct):
    type: Literal["base64", "url", "text", "content", "file"]
    media_type: str = ""
    data: str = ""
    url: str = ""
    content: "str | list[Text | _Image]" = ""


class _Image(Marked, tag="image"):
    source: _Source


class _Document(Marked, tag="document"):
    source: _Source
    title: str | None = None
    context: str | None = None
    citations: Json | None = None


class _SearchResult(Marked, tag="search_result"):
    source: str
    title: str
    content: list[Text]


class _ToolReference(Marked, tag="tool_reference"):
    tool_name: str


class _Thinking(Marked, tag="thinking"):
    thinking: str = ""
    signature: str | None = None


class _Redacted(Marked, tag="redacted_thinking"):
    pass


class _Use(Marked, tag="tool_use"):
    id: str
    name: str
    input: Json


_Content = Text | _Image | _Document | _SearchResult | _ToolReference


class _Result(Marked, tag="tool_result"):
    tool_use_id: str
    content: str | list[_Content] | None = None
    is_error: bool | None = None


class _Tool(Marked):
    name: str = ""
    type: str | None = None
    description: str | None = None
    input_schema: Json | None = None
    strict: bool | None = None
    defer_loading: bool | None = None


class _AddedTool(Struct):
    name: str = ""
    definition: _Tool | None = None


class _Addition(Marked, tag="tool_addition"):
    tool: _AddedTool


class _Schema(Struct):
    schema: Json


class _Output(Struct):
    effort: neutral.Effort | None = None
    format: _Schema | None = None


class _Message(Struct, gc=False):
    role: neutral.Role
    content: str | list[_Content | _Thinking | _Redacted | _Use | _Result | _Addition] = []
    output_config: _Output | None = None


class _Choice(Struct):
    type: Literal["auto", "none", "any", "tool"]
    name: str = ""
    disable_parallel_tool_use: bool | None = None


class _Metadata(Struct):
    user_id: str | None = None


class _Body(neutral.Body, kw_only=True):
    messages: list[_Message]
    system: str | list[Text] | None = None
    tools: list[_Tool] | None = None
    tool_choice: _Choice | None = None
    stop_sequences: list[str] | None = None
    output_config: _Output | None = None
    output_format: _Schema | None = None  # The name that `output_config.format` had in its beta.
    metadata: _Metadata | None = None


def client_id(call_id: str) -> str:
    """An id that Anthropic would take too, should the conversation move there. `_upstream_id` undoes it."""
    if re.fullmatch(r"[a-zA-Z0-9_-]+", call_id) and not call_id.startswith(_ENCODED_ID):
        return call_id
    return _ENCODED_ID + base64.urlsafe_b64encode(call_id.encode()).decode().rstrip("=")


def _upstream_id(call_id: str) -> str:
    if call_id.startswith(_ENCODED_ID):
        with contextlib.suppress(ValueError):
            return base64.urlsafe_b64decode(call_id.removeprefix(_ENCODED_ID) + "==").decode()
    return call_id


def read(document: Json) -> Request:
    body = neutral.parsed(document, _Body)
    request, output = Request(document, body, None, _SPELLINGS), body.output_config or _Output()
    settings, wanted = request.settings, output.format or body.output_format
    settings.stop, settings.effort = body.stop_sequences or None, output.effort
    settings.format = neutral.Format(wanted.schema) if wanted else None
    settings.user = body.metadata.user_id if body.metadata else None
    if choice := body.tool_choice:
        named: dict[str, str | ClientTool] = {"any": "required", "tool": ClientTool(choice.name)}
        settings.tool_choice = named.get(choice.type, choice.type)
        settings.parallel_calls = False if choice.disable_parallel_tool_use else None
    # A tool that is offered late changes the prompt's beginning, so tools are deferred only if there are too many.
    reader = _Reader(request, defers=len(body.tools or ()) > MAX_TOOLS)
    for index, tool in enumerate(body.tools or ()):
        reader.read_tool(tool, f"tools[{index}]")
    for block in [Text(body.system)] if isinstance(body.system, str) else body.system or ():
        # Anthropic removes Claude Code's billing line. Elsewhere it would part each conversation's cache from the rest.
        if block.text and not block.text.startswith(BILLING_HEADER):
            request.add("system", block)
    for index, message in enumerate(body.messages):
        reader.read_message(message, f"messages[{index}].content")
    return request


class _Reader:
    def __init__(self, request: Request, *, defers: bool) -> None:
        self._request, self._defers = request, defers
        self._deferred: dict[str, _Tool] = {}  # Each is offered once the conversation has named it.

    def read_tool(self, tool: _Tool, place: str) -> None:
        if tool.type not in (None, "custom"):
            raise untranslatable(place, f"Only Anthropic has the tool {tool.type!r:.80}")
        if not tool.name:
            raise malformed(f"'{place}.name' is required.")
        self._deferred[tool.name] = tool
        if not (tool.defer_loading and self._defers):
            self._offer(tool.name)
            self._request.dropped += ["tools.defer_loading"] if tool.defer_loading else []

    def read_message(self, message: _Message, place: str) -> None:
        request, role = self._request, message.role
        if message.output_config and message.output_config.effort:
            request.settings.effort = message.output_config.effort
        if isinstance(message.content, str):
            request.add(role, Text(message.content))
            return
        for index, block in enumerate(message.content):
            if isinstance(block, Text):
                request.add(role, block)
            elif isinstance(block, _Addition):
                if definition := block.tool.definition:
                    self.read_tool(definition, f"{place}[{index}].tool.definition")
                request.add(role, self._announce(definition.name if definition else block.tool.name))
            elif (role == "assistant") != isinstance(block, (_Use, _Thinking, _Redacted)) or role == "system":
                raise malformed(f"'{place}[{index}]' cannot stand in a message of the role {role!r}.")
            elif isinstance(block, _Use):
                self._offer(block.name)
                request.add(role, Call(_upstream_id(block.id), neutral.upstream_name(block.name), block.input))
            elif isinstance(block, _Result):
                parts = self._content(block.content or [], f"{place}[{index}].content")
                request.add(role, Result(_upstream_id(block.tool_use_id), parts, bool(block.is_error)))
            elif isinstance(block, _Thinking) and (seal := unsealed(block.signature)):
                request.add(role, neutral.Reasoning(block.thinking, *seal))
            elif isinstance(block, _Content):
                request.add(role, *self._parts(block, f"{place}[{index}]"))
            request.mark(block.marker)

    def _offer(self, name: str) -> None:
        if tool := self._deferred.pop(name, None):
            self._request.add_tool(ClientTool(name), tool.description, tool.input_schema, tool.strict)

    def _announce(self, name: str) -> Text:
        self._offer(name)
        return Text(f"The tool {neutral.upstream_name(name)} can now be called.")

    def _content(self, content: str | list[_Content] | list[Text | _Image], place: str) -> list[Text | Media]:
        if isinstance(content, str):
            return [Text(content)]
        return [part for index, block in enumerate(content) for part in self._parts(block, f"{place}[{index}]")]

    def _parts(self, block: _Content, place: str) -> list[Text | Media]:
        if isinstance(block, Text):
            return [block]
        if isinstance(block, _ToolReference):
            return [self._announce(block.tool_name)]
        if isinstance(block, _SearchResult):
            return [Text("\n".join([block.title, block.source, *(each.text for each in block.content)]))]
        source, title, about = block.source, None, list[Text | Media]()
        if isinstance(block, _Document):
            if (block.citations or {}).get("enabled"):
                raise untranslatable(f"{place}.citations")
            title, is_file = block.title, source.type == "base64"  # A file has the title as its name.
            about = [Text(each) for each in (None if is_file else title, block.context) if each]
        if source.type == "file":
            raise neutral.stored(f"{place}.source.file_id")
        if source.type in ("text", "content"):
            return about + self._content(source.data or source.content, f"{place}.source.content")
        if not (source.url if source.type == "url" else source.media_type and source.data):
            raise malformed(f"'{place}.source' needs 'url', or 'media_type' and 'data'.")
        url = source.url or f"data:{source.media_type};base64,{source.data}"
        return [*about, Media(url, isinstance(block, _Image), place, title)]
