"""Reads a request of chat completions or of stateless Responses. The first mostly nests what the second has flat."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from gateway.interfaces.errors import malformed
from gateway.interfaces.references import unsealed
from gateway.interfaces.usage import dig
from gateway.translation import request as neutral
from gateway.translation.request import Call, ClientTool, Json, Media, Request, Result, Text, stored, untranslatable

_SEARCH = "tool_search"
_CHAT_SPELLINGS = {"effort": "reasoning_effort", "format": "response_format"}
_RESPONSES_SPELLINGS = {"effort": "reasoning.effort", "format": "text.format", "verbosity": "text.verbosity"}


class _Markable(Struct, kw_only=True, gc=False):
    """Clients of OpenAI's interfaces mark in Anthropic's way, OpenAI's or DIAL's."""

    cache_control: Json | None = None
    prompt_cache_breakpoint: Json | None = None
    custom_fields: Json | None = None

    @property
    def marker(self) -> Json | None:
        if (point := self.prompt_cache_breakpoint) is not None:
            return neutral.present(type="ephemeral", ttl="1h" if point.get("ttl") == "12h" else None)
        if self.custom_fields and self.custom_fields.get("cache_breakpoint") is not None:
            return {"type": "ephemeral"}
        return self.cache_control


class _Source(_Markable):
    url: str | None = None
    detail: str | None = None
    file_data: str | None = None
    file_url: str | None = None
    filename: str | None = None


class _Part(_Source, kw_only=True):
    type: Literal["text", "input_text", "output_text", "refusal", "image_url", "input_image", "file", "input_file"]
    text: str | None = None
    refusal: str | None = None
    image_url: _Source | str | None = None
    file: _Source | None = None


class _Tool(_Markable):
    """A tool, or a choice of one."""

    type: str = "function"
    name: Annotated[str, Meta(max_length=1024)] | None = None
    namespace: str | None = None
    execution: str | None = None
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    format: Json | None = None
    function: "_Tool | None" = None
    custom: "_Tool | None" = None
    tools: "list[_Tool] | None" = None


class _Schema(Struct):
    schema: Json | None = None
    name: str = "answer"
    description: str | None = None
    strict: bool | None = None


class _Format(_Schema, kw_only=True):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _Schema | None = None


class _Body(neutral.Body):
    tools: list[_Tool] | None = None
    tool_choice: Literal["auto", "none", "required"] | _Tool | None = None
    parallel_tool_calls: bool | None = None
    safety_identifier: str | None = None
    user: str | None = None


def _read_common(request: Request, body: _Body, wanted: _Format | None) -> None:
    settings, choice = request.settings, body.tool_choice
    settings.user, settings.parallel_calls = body.safety_identifier or body.user, body.parallel_tool_calls
    if wanted and wanted.type != "text":
        given = wanted.json_schema or wanted
        if wanted.type == "json_schema" and given.schema is None:
            raise malformed(f"'{request.spelling('format')}' has no 'schema'.")
        settings.format = neutral.Format(given.schema, given.name, given.description, bool(given.strict))
    if not isinstance(choice, _Tool):
        settings.tool_choice = choice
    elif choice.type in ("function", "custom") and (name := (choice.function or choice.custom or choice).name):
        settings.tool_choice = ClientTool(name, choice.namespace)
    else:
        raise untranslatable("tool_choice", "Only one named function or custom tool can be chosen")
    for index, tool in enumerate(body.tools or ()):
        _read_tool(request, tool, f"tools[{index}]")
        request.end_position("tools", None)


def _read_tool(request: Request, tool: _Tool, place: str, namespace: str | None = None) -> None:
    given = tool.function or tool.custom or tool
    if tool.type == _SEARCH and tool.execution == "client":
        request.add_tool(ClientTool(_SEARCH, is_search=True), tool.description, tool.parameters, strict=False)
    elif tool.type not in ("function", "custom", "namespace"):
        request.dropped.append(f"tools.{tool.type}")  # Codex offers hosted tools with every request.
    elif not given.name:
        raise malformed(f"'{place}' has no 'name'.")
    elif tool.type == "function":
        request.add_tool(ClientTool(given.name, namespace), given.description, given.parameters, given.strict)
    elif tool.type == "custom":
        grammar = dig(given.format, "definition") or dig(given.format, "grammar", "definition")
        text = f"The raw text. It must follow this grammar:\n{grammar}" if grammar else "The raw text."
        schema = {"properties": {"input": {"type": "string", "description": text}}, "required": ["input"]}
        request.add_tool(ClientTool(given.name, namespace, is_custom=True), given.description, schema, strict=False)
    else:
        for index, inner in enumerate(tool.tools or ()):
            _read_tool(request, inner, f"{place}.tools[{index}]", tool.name)
    request.mark(tool.marker or given.marker)


def _read_content(request: Request, content: str | list[_Part] | None, place: str, role: str) -> list[Text | Media]:
    if not isinstance(content, list):
        return [] if content is None else [Text(content)]
    parts: list[Text | Media] = []
    for index, part in enumerate(content):
        if part.type in ("image_url", "input_image", "file", "input_file"):
            parts.append(_read_media(part, f"{place}[{index}]", role))
        elif (text := part.refusal if part.type == "refusal" else part.text) is not None:
            parts.append(Text(text))
        else:
            raise malformed(f"'{place}[{index}].text' is required.")
        if (marker := part.marker) is not None:
            parts[-1].marker, request.has_marker = marker, True
    return parts


def _read_media(part: _Part, place: str, role: str) -> Media:
    if role not in ("user", "tool"):
        raise untranslatable(place, "Only users and tools can send files")
    given = part.image_url or part.file or part
    given = _Source(url=given, detail=part.detail) if isinstance(given, str) else given
    data = given.file_data
    data = f"data:application/pdf;base64,{data}" if data and not data.startswith("data:") else data
    if not (url := given.url or given.file_url or data):
        raise untranslatable(place, "It has neither data nor a URL, and a 'file_id' works only where it was stored")
    return Media(url, "image" in part.type, place, given.filename, given.detail)


class _Arguments(Struct, gc=False):
    name: str
    arguments: str | Json | None = None
    input: str = ""


class _ChatCall(_Markable):
    id: str
    function: _Arguments | None = None
    custom: _Arguments | None = None


class _Thought(Struct):
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None


class _ChatMessage(_Markable):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Part] | None = None
    name: str | None = None
    refusal: str | None = None
    tool_calls: list[_ChatCall] | None = None
    tool_call_id: str | None = None
    thinking_blocks: list[_Thought] | None = None


class _ChatBody(_Body, kw_only=True):
    messages: list[_ChatMessage]
    max_completion_tokens: neutral.Count | None = None
    stop: str | list[str] | None = None
    reasoning_effort: neutral.Effort | None = None
    response_format: _Format | None = None
    verbosity: str | None = None
    stream_options: Json | None = None


def read_chat(document: Json) -> Request:
    body = neutral.parsed(document, _ChatBody)
    request = Request(document, body, body.max_completion_tokens, _CHAT_SPELLINGS)
    settings = request.settings
    settings.stop = ([body.stop] if isinstance(body.stop, str) else body.stop) or None
    settings.effort, settings.verbosity = body.reasoning_effort, body.verbosity
    _read_common(request, body, body.response_format)
    if request.dropped:  # No chat client offers hosted tools unasked.
        raise untranslatable(request.dropped[0], "Only functions and custom tools have a counterpart")
    for index, message in enumerate(body.messages):
        _read_message(request, message, f"messages[{index}]")
        request.end_position("messages", message.marker)
    return request


def _read_message(request: Request, message: _ChatMessage, place: str) -> None:
    parts = _read_content(request, message.content, f"{place}.content", message.role)
    if message.role == "tool":
        if not message.tool_call_id:
            raise malformed(f"'{place}.tool_call_id' is required.")
        request.add("user", Result(message.tool_call_id, parts))
        return
    if message.name:
        request.dropped.append("messages.name")
    if message.role != "assistant":
        request.add("user" if message.role == "user" else "system", *parts)
        return
    for thought in message.thinking_blocks or ():
        own = (neutral.REDACTED, thought.data) if thought.data else (neutral.SIGNED, thought.signature or "")
        request.add("assistant", neutral.Reasoning(thought.thinking or "", *(unsealed(thought.signature) or own)))
    request.add("assistant", *parts, *([Text(message.refusal)] if message.refusal else ()))
    for number, call in enumerate(message.tool_calls or ()):
        at = f"{place}.tool_calls[{number}].function"
        if (given := call.function or call.custom) is None:
            raise malformed(f"'{at}' is required.")
        arguments = given.arguments or "" if call.function else {"input": given.input}
        request.add("assistant", Call(call.id, neutral.upstream_name(given.name), arguments, at))
        request.mark(call.marker)


class _Message(_Markable, tag="message"):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_Part]


class _Call(_Markable, tag="function_call"):
    call_id: str
    name: str
    namespace: str | None = None
    arguments: str = ""


class _CustomCall(_Call, tag="custom_tool_call"):
    input: str = ""


class _Output(_Markable, tag="function_call_output"):
    call_id: str
    output: str | list[_Part]


class _CustomOutput(_Output, tag="custom_tool_call_output"):
    pass


class _Summary(Struct):
    text: str


class _Reasoning(_Markable, tag="reasoning"):
    summary: list[_Summary] | None = None
    encrypted_content: str | None = None


class _Tools(_Markable, tag="additional_tools"):
    tools: list[_Tool]


class _ToolSearch(_Markable, tag="tool_search_call"):
    call_id: str | None = None  # A search that OpenAI ran has none.
    arguments: Json | str = ""


class _FoundTools(_Tools, tag="tool_search_output"):
    call_id: str | None = None


class _WebSearch(_Markable, tag="web_search_call"):
    """A search that another model ran. What it found is in the answer that follows it."""


class _Options(Struct):
    """Those of `reasoning` or of `text`."""

    effort: neutral.Effort | None = None
    format: _Format | None = None
    verbosity: str | None = None


_ToolItem = _Call | _CustomCall | _Output | _CustomOutput | _Tools | _ToolSearch | _FoundTools | _WebSearch


class _ResponsesBody(_Body):
    input: str | list[_Message | _Reasoning | _ToolItem] = []
    instructions: str | None = None
    max_output_tokens: neutral.Count | None = None
    reasoning: _Options | None = None
    text: _Options | None = None
    include: list[str] | None = None


def read_responses(document: Json) -> Request:
    _check_stateless(document)
    body = neutral.parsed(document, _ResponsesBody)
    if "message.output_text.logprobs" in (body.include or ()):
        raise untranslatable("include", "There are no logprobs")
    request, text = Request(document, body, body.max_output_tokens, _RESPONSES_SPELLINGS), body.text or _Options()
    request.settings.effort, request.settings.verbosity = (body.reasoning or _Options()).effort, text.verbosity
    _read_common(request, body, text.format)
    if body.instructions:
        request.add("system", Text(body.instructions))
    request.end_position("instructions", None)
    for index, item in enumerate([_Message("user", body.input)] if isinstance(body.input, str) else body.input):
        _read_item(request, item, f"input[{index}]")
        request.end_position("input", item.marker)
    return request


def _check_stateless(document: Json) -> None:
    """It also gives a message the type that a client may leave out."""
    for name in ("previous_response_id", "conversation", "prompt", "background"):
        if document.get(name):
            raise stored(name)
    for index, item in enumerate(items if isinstance(items := document.get("input"), list) else ()):
        if isinstance(item, dict):
            item["type"] = item.get("type") or ("item_reference" if item.keys() <= {"id", "type"} else "message")
            if item["type"] in ("item_reference", "compaction", "compaction_trigger"):
                raise stored(f"input[{index}]")


def _read_item(request: Request, item: _Markable, place: str) -> None:
    if isinstance(item, _Message):
        parts = _read_content(request, item.content, f"{place}.content", item.role)
        request.add("system" if item.role == "developer" else item.role, *parts)
    elif isinstance(item, _Call):
        arguments = {"input": item.input} if isinstance(item, _CustomCall) else item.arguments
        request.add("assistant", Call(item.call_id, neutral.upstream_name(item.name, item.namespace), arguments, place))
    elif isinstance(item, _Output):
        request.add("user", Result(item.call_id, _read_content(request, item.output, f"{place}.output", "tool")))
    elif isinstance(item, _Reasoning) and (seal := unsealed(item.encrypted_content)):
        request.add("assistant", neutral.Reasoning("".join(each.text for each in item.summary or ()), *seal))
    elif isinstance(item, _ToolSearch) and item.call_id:
        request.add("assistant", Call(item.call_id, _SEARCH, item.arguments, place))
    elif isinstance(item, _Tools):
        for index, tool in enumerate(item.tools):
            _read_tool(request, tool, f"{place}.tools[{index}]")
        if isinstance(item, _FoundTools) and item.call_id:
            names = ", ".join(tool.name or tool.type for tool in item.tools) or "nothing"
            request.add("user", Result(item.call_id, [Text(f"Found, and now among your tools: {names}.")]))
