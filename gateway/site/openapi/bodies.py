"""The parts of a body that Warmgate reads or writes. The provider defines the rest."""

from typing import Any, get_args

from models_config.interfaces import Interface
from models_config.snapshot import Measure, Per

Schema = dict[str, Any]


def reference(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _object(*required: str, **properties: Schema) -> Schema:
    schema = {"type": "object", "properties": properties, "additionalProperties": True}
    return schema | {"required": list(required)} if required else schema


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _text_or_list(items: Schema) -> Schema:
    return {"oneOf": [_TEXT, _list(items)]}


_TEXT: Schema = {"type": "string"}
_TEXT_OR_NULL = _TEXT | {"nullable": True}
_NUMBER = {"type": "number"}
_FLAG: Schema = {"type": "boolean", "nullable": True}
_MODEL = _TEXT | {"description": "The name of a deployment, one of its aliases, or a name that fits its pattern."}
_MODEL_OR_PATH = _TEXT | {"description": "The name of a deployment. Required unless the path has it."}
_SESSION = _TEXT_OR_NULL | {"description": "Names the client's session, which holds a conversation with no own pin."}
_USER = _TEXT_OR_NULL | {"description": "Names the end user in the ledger, and for limits that are per user."}
_OF_OPENAI = {"stream": _FLAG, "prompt_cache_key": _SESSION, "user": _USER, "safety_identifier": _USER}
_MARKER: Schema = {"type": "object", "nullable": True}
_BREAKPOINT = _MARKER | {"description": "Marks a breakpoint here. A `ttl` in it, such as `1h`, can lengthen the pin."}
_CHAT_MARKERS = {
    "custom_fields": _object(cache_breakpoint=_BREAKPOINT),
    "cache_control": _BREAKPOINT,
    "prompt_cache_breakpoint": _BREAKPOINT,
}
_BLOCK = _object(cache_control=_BREAKPOINT)
_LIMIT = _object(
    role=_TEXT,
    per=_TEXT | {"enum": list(get_args(Per))},
    deployment=_TEXT_OR_NULL | {"description": "Null for a budget, which covers all deployments."},
    measure=_TEXT | {"enum": list(get_args(Measure))},
    period=_TEXT,
    limit=_NUMBER,
    used=_NUMBER,
    resets_at=_TEXT | {"format": "date-time"},
)
_SPEND = _object("day", "month", day=_NUMBER, month=_NUMBER) | {"description": "USD, by the calendar in UTC."}
_OWN_KEY = {"project": _TEXT, "label": _TEXT, "spend": _SPEND, "limits": _list(_LIMIT)}
_PAGING: Schema = {"has_more": {"type": "boolean"}, "first_id": _TEXT_OR_NULL, "last_id": _TEXT_OR_NULL}

SCHEMAS: dict[str, Schema] = {
    "ChatRequest": _object(
        model=_MODEL_OR_PATH,
        tools=_list(_object(**_CHAT_MARKERS)),
        messages=_list(_object(role=_TEXT, **_CHAT_MARKERS)),
        **_OF_OPENAI,
    ),
    "ResponsesRequest": _object(
        "model",
        model=_MODEL,
        tools=_list(_object()),
        instructions=_TEXT_OR_NULL,
        input=_text_or_list(_object()),
        previous_response_id=_TEXT_OR_NULL | {"description": "Binds the request to the account that made it."},
        **_OF_OPENAI,
    ),
    "MessagesRequest": _object(
        "model",
        model=_MODEL,
        tools=_list(_BLOCK),
        system=_text_or_list(_BLOCK),
        messages=_list(_object(role=_TEXT, content=_text_or_list(_BLOCK))),
        cache_control=_MARKER | {"description": "Marks a breakpoint at the last position."},
        metadata=_object(user_id=_TEXT_OR_NULL | {"description": "Names the user, and in Claude Code the session."}),
        stream=_FLAG,
    ),
    "EmbeddingsRequest": _object(
        "input", model=_MODEL_OR_PATH, input=_text_or_list({"description": "A text, a token, or a list of tokens."})
    ),
    "OpenAIError": _object(
        "error", error=_object("message", message=_TEXT, type=_TEXT, param=_TEXT_OR_NULL, code=_TEXT_OR_NULL)
    ),
    "AnthropicError": _object(
        "type", "error", type=_TEXT | {"enum": ["error"]}, error=_object("type", "message", type=_TEXT, message=_TEXT)
    ),
    "OwnKey": _object(*_OWN_KEY, **_OWN_KEY),
    "OpenAIModel": _object("id", id=_MODEL, object=_TEXT, created={"type": "integer"}, owned_by=_TEXT),
    "OpenAIModelList": _object("data", object=_TEXT, data=_list(reference("OpenAIModel"))),
    "DIALModel": _object(
        "id", id=_MODEL, object=_TEXT, interfaces=_list(_TEXT), features=_object(), capabilities=_object()
    ),
    "DIALModelList": _object("data", object=_TEXT, data=_list(reference("DIALModel"))),
    "AnthropicModel": _object("id", id=_MODEL, type=_TEXT, display_name=_TEXT, created_at=_TEXT),
    "AnthropicModelList": _object("data", data=_list(reference("AnthropicModel")), **_PAGING),
}

_HELLO = [{"role": "user", "content": "Hello."}]
REQUESTS = {
    Interface.CHAT: {"schema": reference("ChatRequest"), "example": {"messages": _HELLO}},
    Interface.RESPONSES: {"schema": reference("ResponsesRequest"), "example": {"input": "Hello."}},
    Interface.EMBEDDINGS: {"schema": reference("EmbeddingsRequest"), "example": {"input": "Hello."}},
    Interface.MESSAGES: {
        "schema": reference("MessagesRequest"),
        "example": {"max_tokens": 256, "cache_control": {"type": "ephemeral"}, "messages": _HELLO},
    },
}
