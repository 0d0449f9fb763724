"""All the work on a request's body, as one pure function, so that a heavy one can run in another process."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cachecore.keys import MAX_POSITIONS, TooManyPositionsError
from cachecore.prompt import Prompt, read_prompt
from gateway.bindings.references import Reference
from gateway.interfaces import DIALECTS, json_text
from gateway.interfaces.errors import malformed, too_large
from gateway.interfaces.json_text import Member
from models_config.interfaces import Operation
from models_config.snapshot import BodyRules

# The gateway decides by these, so an upstream whose parser takes the first of two, or ignores case, must see the same.
_DECISIVE = frozenset({"model", "previous_response_id", "conversation", "thread", "input", "stream", "stream_options"})


@dataclass(frozen=True, slots=True)
class Inspection:
    """What is needed to inspect a body."""

    operation: Operation
    deployment_in_url: str | None
    rules: Mapping[str, BodyRules]
    secret: bytes
    project: str


@dataclass(slots=True)
class Findings:
    deployment: str
    rewritten: bytes | None = None  # None: the upstream gets the client's bytes.
    prompt: Prompt = field(default_factory=Prompt)
    references: list[Reference] = field(default_factory=list)
    cache_key: str | None = None
    continues_stored: bool = False
    hides_usage: bool = False


def inspect(body: bytes, task: Inspection, *, hurried: bool = False) -> Findings:
    """If `hurried`, it raises TooHeavyError in place of slow work."""
    document = _parse(body, hurried)
    deployment = task.deployment_in_url or document.get("model")
    if not deployment or not isinstance(deployment, str):
        raise malformed("'model' is required, and must be a string that names a deployment.")
    findings = Findings(deployment)
    rules = task.rules.get(deployment)
    if rules is None:
        return findings

    operation = task.operation
    original = json_text.members(body, hurried=hurried)
    parts = _without_doubles(original)
    if rules.model is not None and document.get("model") != rules.model:
        parts = json_text.with_member(parts, "model", json.dumps(rules.model).encode())
        document["model"] = rules.model  # Or a default would add another.
    if operation.runs_model and operation is not Operation.COMPACT:  # The others refuse most parameters.
        parts = json_text.with_defaults(parts, document, rules.defaults, hurried=hurried)
    if rules.request_stream_usage and (asking := _asking_for_usage(parts, document, hurried)):
        parts, findings.hides_usage = asking, True
    if parts is not original:
        findings.rewritten = json_text.join(parts)

    findings.references = DIALECTS[operation.interface].references(document)
    try:
        if len(findings.references) > MAX_POSITIONS:
            raise TooManyPositionsError
        if operation.runs_model:
            findings.prompt = read_prompt(document, operation.interface, rules, task.secret, deployment, task.project)
    except TooManyPositionsError:
        raise too_large(f"The request has more than {MAX_POSITIONS:,} positions (tools, messages, blocks).") from None
    findings.continues_stored = any(reference.required_id for reference in findings.references)
    if isinstance(cache_key := document.get("prompt_cache_key"), str):
        findings.cache_key = cache_key[:1024]
    return findings


def _parse(body: bytes, hurried: bool) -> dict[str, Any]:
    if body.startswith(b"\xef\xbb\xbf"):
        raise malformed("The body starts with a byte-order mark, which JSON does not allow.")
    try:
        document = json_text.loads(body, hurried=hurried)
        values = json_text.count_values(document)
    except json_text.TooDeepError:
        raise malformed(f"The body is nested more than {json_text.MAX_DEPTH} levels deep.") from None
    except ValueError as error:
        raise malformed(f"The body is not valid JSON: {error}.") from None
    if not isinstance(document, dict):
        raise malformed("The body must be a JSON object.")
    if hurried and values > json_text.MOST_VALUES_IN_A_HURRY:
        raise json_text.TooHeavyError
    return document


def _without_doubles(parts: list[Member]) -> list[Member]:
    last = {part.name: part for part in parts}
    kept = [
        part
        for part in parts
        if (folded := part.name.casefold()) not in _DECISIVE or (folded == part.name and last[folded] is part)
    ]
    return parts if len(kept) == len(parts) else kept


def _asking_for_usage(parts: list[Member], document: dict[str, Any], hurried: bool) -> list[Member] | None:
    """None if nothing needs to change."""
    options = document.get("stream_options")
    if document.get("stream") is not True or not isinstance(options, dict | None):
        return None
    if options and options.get("include_usage"):
        return None
    inner = json_text.members(json_text.value_of(parts, "stream_options"), hurried=hurried) if options else []
    asking = json_text.join(json_text.with_member(inner, "include_usage", b"true"))
    return json_text.with_member(parts, "stream_options", asking)
