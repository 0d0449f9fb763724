"""Finds a request in what someone pasted: JSON, a curl command, a code fence, a log line or a Python repr. Pure."""

import ast
import contextlib
import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import unquote

from models_config.interfaces import Interface, Node

MAX_STARTS_TRIED = 30  # This is for the whole text, with all that is quoted inside it.
MAX_PYTHON_CHARACTERS = 2 << 20  # Python's parser is slow, and stalls the worker's streams while it runs.

_SHELL_PIECE = r"""\$'(?:[^'\\]++|\\.)*+'|'[^']*+'|"(?:[^"\\]++|\\.)*+"|\\.|[^\s'"\\]"""
_CURL_DATA = re.compile(rf"\s(?:-d\s*|--(?:data(?:-raw|-binary|-ascii)?|json)[\s=]+)((?:{_SHELL_PIECE})++)", re.S)
_STRING = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
_STRING_OR_BRACE = re.compile(rf"{_STRING}|[{{}}]", re.S)
_START = re.compile(r"""(?:b?['"])?\{""")
_REQUEST_FIELD = re.compile(r'"(?:model|messages|input)"\s*:')
_URL_DEPLOYMENT = re.compile(r"/deployments/([^/\s'\"]+)/")
_HEADER = re.compile(r"""(?:-H|--header)\s+\$?['"]([\w-]+): *([^'"\n]*)""")

# Chat and Messages both have `messages`. These are fields, roles and block types that only one of the two has.
_SIGNS = {
    Interface.CHAT: {
        *("system", "developer", "tool", "function", "tool_calls", "image_url", "custom_fields"),
        *("max_completion_tokens", "response_format", "stream_options", "reasoning_effort", "prompt_cache_key"),
    },
    Interface.MESSAGES: {
        *("input_schema", "tool_use", "tool_result", "image", "document", "thinking"),
        *("anthropic_version", "stop_sequences", "output_config"),
    },
}


class UnreadableError(Exception):
    """Its message is for the person who pasted the text."""


class Pasted(NamedTuple):
    body: bytes
    document: dict[str, Any]
    surroundings: str = ""  # The text around the body, which may have a URL and headers.
    is_python: bool = False  # It is spelled like JSON, but only Python can read it.

    @property
    def deployment(self) -> str:
        in_url = _URL_DEPLOYMENT.search(self.surroundings)
        return unquote(in_url[1]) if in_url else ""

    @property
    def headers(self) -> dict[bytes, str]:
        return {name.lower().encode(): value for name, value in _HEADER.findall(self.surroundings)}

    def fit(self, interface: Interface) -> tuple[bool, int, int]:
        """Returns how well an interface fits: by the URL, then by the prompt's fields, then by smaller signs."""
        route = interface.route.removeprefix("/v1")
        nodes = sum(node in self.document for node in interface.node_order)
        return route in self.surroundings, nodes, len(_SIGNS.get(interface, set()) & set(_words_in(self.document)))


def read_pasted(text: str) -> Pasted:
    """Raises UnreadableError."""
    with contextlib.suppress(RecursionError, ValueError):  # Python reads no integer of thousands of digits.
        if found := _find(text.removeprefix("\ufeff"), iter(range(MAX_STARTS_TRIED))):
            return found
    raise UnreadableError("No request was found in this text. A request is an object with “messages” or “input”.")


def _find(text: str, tries: Iterator[int]) -> Pasted | None:
    for value, start, end, is_python in _values_in(text, tries):
        if found := _request_in(value, tries):
            around = f"{text[:start][-2000:]} {text[end:][:2000]} {found.surroundings}"
            is_python = is_python if found.document is value else found.is_python
            return found._replace(surroundings=around, is_python=is_python)
    return None


def _explained(fault: json.JSONDecodeError) -> str:
    if fault.msg.startswith("Unterminated") or not fault.doc[fault.pos :].strip():
        return "The JSON ends too soon. A log or a clipboard may have cut it short."
    place = f"line {fault.lineno}, column {fault.colno}, at “{fault.doc[fault.pos :][:30].strip()}”"
    return f"The JSON is not valid in {place}: {fault.msg.removesuffix(' at')}."


def _request_in(value: object, tries: Iterator[int]) -> Pasted | None:
    if isinstance(value, str):
        return _find(value, tries) if "{" in value else None
    if not isinstance(value, dict):
        return None
    if _is_request(value):
        return Pasted(json.dumps(value, separators=(",", ":")).encode(), value)
    for inner in value.values():
        if found := _request_in(inner, tries):
            url = next((str(value[name]) for name in ("url", "path") if name in value), "")
            return found._replace(surroundings=f"{url} {found.surroundings}")
    return None


def _is_request(value: dict[Any, Any]) -> bool:
    """A tool call has an `input` too, and a tool's schema may name any field."""
    has_prompt = any(isinstance(value.get(node), str | list) for node in (Node.MESSAGES, Node.INPUT))
    return has_prompt and "type" not in value


def _values_in(text: str, tries: Iterator[int]) -> Iterator[tuple[object, int, int, bool]]:
    """Yields the values that the text spells, each with its start, its end and whether it only looks like JSON."""
    if (curl := text.partition("{")[0].find("curl")) >= 0 and (data := _CURL_DATA.search(text, curl)):
        yield re.sub(_SHELL_PIECE, _unquote_shell, data[1], flags=re.S), data.start(), data.end(), False
    position = 0
    while (opening := _START.search(text, position)) and next(tries, None) is not None:
        start, is_faulty = opening.start(), False
        try:
            found: tuple[object, int] | None = json.JSONDecoder().raw_decode(text, start)
        except json.JSONDecodeError as fault:
            found, is_faulty = _literal_at(text, start), bool(_REQUEST_FIELD.search(text, start, fault.pos))
            if is_faulty and not found:  # What lies inside a broken request must not pass for the request.
                raise UnreadableError(_explained(fault)) from None
        if found:
            yield found[0], start, found[1], is_faulty
        # A string may end early at a quote inside the JSON that it seemed to hold.
        position = found[1] if found and isinstance(found[0], dict) else max(opening.end() - 1, start + 1)


def _literal_at(text: str, start: int) -> tuple[object, int] | None:
    """What Python reads there, and where that ends."""
    depth = 0
    with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError):
        for token in _STRING_OR_BRACE.finditer(text, start, start + MAX_PYTHON_CHARACTERS):
            if not (depth := depth + {"{": 1, "}": -1}.get(token[0], 0)):
                value = ast.literal_eval(text[start : token.end()])
                # The round trip refuses what JSON cannot hold, and turns tuples into lists.
                return json.loads(json.dumps(value, default=partial(bytes.decode, errors="replace"))), token.end()
    return None


def _unquote_shell(piece: re.Match[str]) -> str:
    text = piece[0]
    if text.startswith("$'"):  # Browsers' "Copy as cURL" writes this form.
        return text[2:-1].encode("latin-1", "backslashreplace").decode("unicode_escape", "replace")
    if text[0] == '"':
        return re.sub(r'\\(["\\$`])', r"\1", text[1:-1])
    return text[1:-1] if text[0] == "'" else text[-1]


def _words_in(document: dict[str, Any]) -> Iterator[object]:
    yield from document.keys() - set(Node)
    for element in (*_objects(document.get(Node.TOOLS)), *_objects(document.get(Node.MESSAGES))):
        yield from element
        yield str(element.get("role"))
        yield from (str(part.get("type")) for part in _objects(element.get("content")))


def _objects(value: object) -> list[dict[str, Any]]:
    return [each for each in value[:200] if isinstance(each, dict)] if isinstance(value, list) else []
