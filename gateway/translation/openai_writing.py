"""Writes a request of chat completions or of Responses that keeps to OpenAI's rules, and to its imitators'."""

from collections.abc import Callable, Iterator, Sequence

from gateway.interfaces.references import ENCRYPTED
from gateway.translation import request as neutral
from gateway.translation.models import Model, suits_openai
from gateway.translation.request import Call, Json, Media, Part, Reasoning, Request, Result, Text, present

MAX_CHAT_ID_LENGTH = 40
MAX_STOPS = 4
MIN_OUTPUT_TOKENS = 16
ANY_SIGNATURE = "skip_thought_signature_validator"  # Gemini takes it for a call that it did not make.

# Both interfaces have these fields, with one meaning.
_SHARED = ("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "service_tier", "moderation")


def write_chat(request: Request, model: Model) -> Json:
    settings, body, effort = request.settings, _settings(request, model), _effort(request, model)
    if request.tools and model.gpt >= (5, 6):  # On this interface it refuses to reason with tools.
        request.drop("effort", "thinking")
        effort = "none"
    if model.is_openai and len(settings.stop or ()) > MAX_STOPS:
        raise neutral.untranslatable(request.spelling("stop"), f"OpenAI takes at most {MAX_STOPS}")
    body["max_completion_tokens" if model.is_openai else "max_tokens"] = settings.max_tokens
    messages: list[Json] = []
    for role, parts in _turns(request, model, "system"):
        messages += _chat_output(parts, model) if role == "assistant" else _chat_input(role, parts, model)
    return present(
        **body,
        reasoning_effort=effort,
        stop=settings.stop,
        verbosity=settings.verbosity,
        response_format=_format(request, _nested),
        stream_options={"include_usage": True} if request.is_streamed else None,
        **_tools(request, _nested, lax=None),
        messages=messages,
    )


def write_responses(request: Request, model: Model) -> Json:
    settings, thinking = request.settings, request.settings.thinking or {}
    if settings.stop:
        raise neutral.untranslatable(request.spelling("stop"))
    body, effort = _settings(request, model), _effort(request, model)
    # OpenAI refuses summaries to an organisation that it has not verified, so only a client's wish asks for them.
    is_shown = thinking.get("display", "summarized" if thinking.get("type") == "enabled" else None) == "summarized"
    if model.takes_effort:
        body["reasoning"] = present(effort=effort, summary="auto" if is_shown else None) or None
        body["include"] = ["reasoning.encrypted_content"]
    items: list[Json] = []
    for role, parts in _turns(request, model, "developer" if model.is_openai else "system"):
        items += _output_items(parts, model) if role == "assistant" else _input_items(role, parts, model)
    return present(
        **body,
        store=False,
        max_output_tokens=settings.max_tokens and max(settings.max_tokens, MIN_OUTPUT_TOKENS),
        text=present(verbosity=settings.verbosity, format=_format(request, _flat)) or None,
        **_tools(request, _flat, lax=False),  # Here a tool is strict unless it says otherwise.
        input=items,
    )


def _nested(kind: str, fields: Json) -> Json:
    return {"type": kind, kind: fields}


def _flat(kind: str, fields: Json) -> Json:
    return {"type": kind, **fields}


def _settings(request: Request, model: Model) -> Json:
    settings, body = request.settings, {name: request.others.pop(name, None) for name in _SHARED}
    if body["service_tier"] == "standard_only":  # It is Anthropic's word.
        body["service_tier"] = "default"
    if settings.max_tokens == 0:
        raise neutral.untranslatable("max_tokens", "Only Messages takes 0")
    request.drop("top_k")
    if model.takes_sampling:
        body |= {"temperature": settings.temperature, "top_p": settings.top_p}
    else:
        request.drop("temperature", "top_p")
    if model.is_openai or model.provider == "custom":
        body["safety_identifier" if model.is_openai else "user"] = request.opaque_user
    else:
        request.drop("user")
    return {"model": model.name, "stream": request.is_streamed or None, **body}


def _effort(request: Request, model: Model) -> neutral.Effort | None:
    effort, budget = request.settings.effort, (request.settings.thinking or {}).get("budget_tokens")
    if not model.takes_effort:
        request.drop("effort", "thinking")
        return None
    if effort is None and isinstance(budget, int):
        return "low" if budget < 4096 else "medium" if budget < 16_384 else "high"
    if effort in ("xhigh", "max") and model.gpt < (5, 6):
        return "xhigh" if model.gpt >= (5, 2) else "high"
    return effort


def _format(request: Request, typed: Callable[[str, Json], Json]) -> Json | None:
    if not (wanted := request.settings.format) or wanted.schema is None:
        return {"type": "json_object"} if wanted else None
    if not (is_strict := wanted.strict and suits_openai(wanted.schema)) and wanted.strict:
        request.dropped.append(f"{request.spelling('format')}.strict")
    return typed("json_schema", present(**wanted._replace(strict=is_strict)._asdict()))


def _tools(request: Request, typed: Callable[[str, Json], Json], lax: bool | None) -> Json:
    tools, choice = [], request.settings.tool_choice
    for tool in request.tools.values():
        if not (is_strict := tool.strict and suits_openai(tool.schema)) and tool.strict:
            request.dropped.append("tools.strict")
        fields = present(name=tool.name, description=tool.description, parameters=tool.schema, strict=is_strict or lax)
        tools.append(typed("function", fields))
    chosen = typed("function", {"name": choice.upstream_name}) if isinstance(choice, neutral.ClientTool) else choice
    fields = {"parallel_tool_calls": request.settings.parallel_calls, "tool_choice": chosen, "tools": tools}
    return fields if tools else {}


def _turns(request: Request, model: Model, system: str) -> Iterator[tuple[str, list[Part]]]:
    for number, (role, parts) in enumerate(request.turns):
        yield role if role != "system" else "user" if number and not model.takes_late_system else system, parts


def _call_id(part: Call | Result, model: Model, length: int = neutral.MAX_NAME_LENGTH) -> str:
    """Other hosts may need their own ids back, however odd."""
    return neutral.shortened(part.id, length) if model.is_openai and len(part.id) > length else part.id


def _result_parts(result: Result) -> list[Text | Media]:
    """OpenAI has no flag for a failed call, so the text says it."""
    parts = result.parts or [Text("")]
    parts[-1].marker = result.marker or parts[-1].marker
    return [Text("Error:"), *parts] if result.is_error else parts


def _content(parts: Sequence[Text | Media], model: Model, write: Callable[[Text | Media], Json]) -> str | list[Json]:
    """Texts are joined, which every server takes. With markers they never are, since a marker moves between turns."""
    takes_markers = model.takes_breakpoints or model.claude > (0, 0)
    if not takes_markers and len(texts := [part.text for part in parts if type(part) is Text]) == len(parts):
        return "\n\n".join(texts)
    written = list(map(write, parts))
    for part, each in zip(parts, written, strict=True):
        if part.marker is not None and model.takes_breakpoints:
            each["prompt_cache_breakpoint"] = {"mode": "explicit"}
        elif part.marker is not None and takes_markers:  # A relay of Claude passes it on.
            each["cache_control"] = part.marker
    return written


def _chat_input(role: str, parts: list[Part], model: Model) -> list[Json]:
    """A tool's message takes only text, so its images follow all the results, in the user's message."""
    messages: list[Json] = []
    said: list[Text | Media] = []
    for part in parts:
        if isinstance(part, Result):
            given = _result_parts(part)
            texts = [each for each in given if isinstance(each, Text)] or [Text("The result follows.")]
            said += [each for each in given if isinstance(each, Media)]
            call_id = _call_id(part, model, MAX_CHAT_ID_LENGTH)
            messages.append({"role": "tool", "tool_call_id": call_id, "content": _content(texts, model, _chat_part)})
        elif isinstance(part, (Text, Media)):
            said.append(part)
    return [*messages, {"role": role, "content": _content(said, model, _chat_part)}] if said else messages


def _chat_output(parts: list[Part], model: Model) -> list[Json]:
    message: Json = {"role": "assistant"}
    texts, calls, signatures = [], list[Json](), dict[str, str]()
    for part in parts:
        if isinstance(part, Text) and part.text:
            texts.append(part.text)
        elif isinstance(part, Call):
            function = {"name": part.name, "arguments": neutral.as_json(part.arguments)}
            calls.append({"id": _call_id(part, model, MAX_CHAT_ID_LENGTH), "type": "function", "function": function})
            if model.is_gemini and (part.id in signatures or len(calls) == 1):
                calls[-1]["extra_content"] = {"google": {"thought_signature": signatures.get(part.id, ANY_SIGNATURE)}}
        elif isinstance(part, Reasoning) and part.kind == neutral.GOOGLE:
            signature, _, call_id = part.secret.partition(":")
            signatures[call_id] = signature
        elif isinstance(part, Reasoning) and part.kind in neutral.REASONING_FIELDS and part.secret == model.provider:
            message[part.kind] = message.get(part.kind, "") + part.text
    if calls and model.needs_reasoning and len(message) == 1:
        message["reasoning_content"] = " "
    message["content"] = "\n\n".join(texts) or None
    return [message | {"tool_calls": calls}] if calls else [message] if texts else []


def _chat_part(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if part.is_image:
        return _nested("image_url", present(url=part.url, detail=part.detail))
    if not part.url.startswith("data:"):
        raise neutral.untranslatable(part.place, "Chat completions take a document only as data, and not by its 'url'")
    return _nested("file", {"filename": part.name or "document.pdf", "file_data": part.url})


def _input_items(role: str, parts: list[Part], model: Model) -> list[Json]:
    items: list[Json] = []
    for part in parts:
        if isinstance(part, Result):
            output = _content(_result_parts(part), model, _input_part)
            items.append({"type": "function_call_output", "call_id": _call_id(part, model), "output": output})
    if said := [part for part in parts if isinstance(part, (Text, Media))]:
        items.append({"type": "message", "role": role, "content": _content(said, model, _input_part)})
    return items


def _output_items(parts: list[Part], model: Model) -> list[Json]:
    items: list[Json] = []
    for part in parts:
        if isinstance(part, Text) and part.text:
            content = [{"type": "output_text", "text": part.text}]
            items.append({"type": "message", "role": "assistant", "content": content})
        elif isinstance(part, Call):
            call_id, arguments = _call_id(part, model), neutral.as_json(part.arguments)
            items.append({"type": "function_call", "call_id": call_id, "name": part.name, "arguments": arguments})
        elif isinstance(part, Reasoning) and part.kind == ENCRYPTED:
            summary = [{"type": "summary_text", "text": part.text}] if part.text else []
            items.append({"type": "reasoning", "summary": summary, "encrypted_content": part.secret})
    while items and items[-1]["type"] == "reasoning":  # OpenAI refuses reasoning that led to nothing.
        items.pop()
    return items


def _input_part(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if part.is_image:
        return {"type": "input_image", "image_url": part.url, "detail": part.detail or "auto"}
    if part.url.startswith("data:"):
        return {"type": "input_file", "filename": part.name or "document.pdf", "file_data": part.url}
    return {"type": "input_file", "file_url": part.url}
