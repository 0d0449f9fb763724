"""The clouds' routes that carry Messages in another way: Vertex's rawPredict, and Bedrock's InvokeModel and Mantle.

The edits are those of Anthropic's own clients for these clouds.
"""

import asyncio
import base64
import re
from functools import lru_cache
from typing import Any
from urllib.parse import quote, urlsplit

from cachecore.routing.verdicts import Fault
from gateway.interfaces.json_text import Body, Edit, compact, json_or_none
from gateway.interfaces.messages import marking_last_block
from gateway.interfaces.usage import count
from gateway.providers.base import Outgoing, Provider, extended
from gateway.providers.concessions import FIRST_VERSION, VERSION_HEADER, Concessions
from gateway.providers.credentials import missing_extra
from gateway.providers.headers import BETA_HEADER, Headers
from gateway.providers.http import HttpCall, UpstreamClient, UpstreamError, UpstreamResponse
from gateway.providers.reframing import JSON, BedrockEvents, VertexEvents
from models_config.interfaces import Operation
from models_config.snapshot import AuthType

MAX_SETTING_BYTES = 64 << 10
MIN_MAX_TOKENS = 1024
BASE64_PIECE_BYTES = 3 << 18

_PROFILE_HEADER = b"anthropic-user-profile-id"
_AWS_SERVICE = re.compile(r"\.(bedrock(?=-runtime(?:-fips)?\.)|(?:bedrock-mantle|aws-external-anthropic)(?=\.))")


class VertexProvider(Provider):
    key_header, cloud = "authorization", "vertex"

    async def send(self, client: UpstreamClient, outgoing: Outgoing, offer: Headers) -> UpstreamResponse:
        response = await super().send(client, outgoing, offer)
        return VertexEvents(response) if response.status == 200 and _is_streamed(outgoing) else response

    def build(self, outgoing: Outgoing, offer: Headers) -> HttpCall:
        body, headers = outgoing.request.body, self.headers(outgoing, offer)
        edits = _version(body, headers, "vertex-2023-10-16") | self.concessions.defaults(outgoing.request, headers)
        if outgoing.address.operation is Operation.COUNT_TOKENS:
            method, edits["model"] = "count-tokens:rawPredict", compact(self.model)
        else:
            verb = "streamRawPredict" if _is_streamed(outgoing) else "rawPredict"
            method, edits["model"] = f"{quote(self.model, safe='@:')}:{verb}", None
        url = extended(self.target.url, f"/publishers/anthropic/models/{method}")
        return HttpCall("POST", url, _without(headers, VERSION_HEADER), body.edited(edits))


class BedrockProvider(Provider):
    key_header, cloud = "authorization", "bedrock"

    async def send(self, client: UpstreamClient, outgoing: Outgoing, offer: Headers) -> UpstreamResponse:
        frames = await asyncio.to_thread(_new_frame_buffer) if _is_streamed(outgoing) else None
        response = await super().send(client, outgoing, offer)
        return BedrockEvents(response, frames) if frames and response.status == 200 else response

    def build(self, outgoing: Outgoing, offer: Headers) -> HttpCall:
        body, headers = outgoing.request.body, self.headers(outgoing, offer)
        edits = _version(body, headers, "bedrock-2023-05-31") | _betas(body, headers, self.concessions)
        if isinstance(marker := _setting(body, "cache_control"), dict):  # InvokeModel takes markers only on blocks.
            edits |= marking_last_block(body, compact(marker))
        edits |= dict.fromkeys(("model", "stream", "cache_control"))
        edits |= self.concessions.defaults(outgoing.request, headers)
        if outgoing.address.operation is Operation.COUNT_TOKENS:
            verb, data = "count-tokens", _count_request(body, edits)
        else:
            edits |= _user_profile(body, headers)
            verb, data = "invoke-with-response-stream" if _is_streamed(outgoing) else "invoke", body.edited(edits)
        url = extended(self.target.url, f"/model/{quote(self.model, safe=':;')}/{verb}")
        headers = _without(headers, VERSION_HEADER, BETA_HEADER, _PROFILE_HEADER)
        return HttpCall("POST", url, headers, data).with_headers({b"accept": JSON, b"content-type": JSON})


class MantleProvider(Provider):
    """Bedrock's Mantle takes plain Messages, but reads the user's profile only from the body."""

    key_header, cloud = "authorization", "bedrock"

    def build(self, outgoing: Outgoing, offer: Headers) -> HttpCall:
        call = super().build(outgoing, offer)
        return call._replace(headers=_without(call.headers, _PROFILE_HEADER))

    def edits(self, outgoing: Outgoing) -> dict[str, Edit]:
        return super().edits(outgoing) | _user_profile(outgoing.request.body, self.headers(outgoing, []))


@lru_cache(maxsize=1024)
def aws_service_at(url: str) -> str | None:
    """The name under which one of AWS's services for models signs. Each has it in a label of its hosts."""
    found = _AWS_SERVICE.search(f".{urlsplit(url).hostname}.")
    return found[1] if found else None


def _is_streamed(outgoing: Outgoing) -> bool:
    return outgoing.address.operation.runs_model and outgoing.request.body.value("stream") == b"true"


def _without(headers: Headers, *names: bytes) -> Headers:
    return [header for header in headers if header[0] not in names]


def _version(body: Body, headers: Headers, clouds_first_version: str) -> dict[str, Edit]:
    """Each cloud has its own name for the API's first version, and takes Anthropic's dates for the later ones."""
    if body.value("anthropic_version"):
        return {}
    asked = dict(headers).get(VERSION_HEADER, b"")
    is_later = re.fullmatch(rb"\d{4}-\d\d-\d\d", asked) and asked > FIRST_VERSION
    return {"anthropic_version": compact(asked.decode() if is_later else clouds_first_version)}


def _user_profile(body: Body, headers: Headers) -> dict[str, Edit]:
    profile = dict(headers).get(_PROFILE_HEADER)
    if not profile or body.value("user_profile_id"):
        return {}
    return {"user_profile_id": compact(profile.decode(errors="replace"))}


def _betas(body: Body, headers: Headers, concessions: Concessions) -> dict[str, Edit]:
    named = b",".join(value for name, value in headers if name == BETA_HEADER).decode(errors="replace")
    listed = _setting(body, "anthropic_beta") if body.value("anthropic_beta") else []
    if not (isinstance(listed, list) and all(isinstance(beta, str) for beta in listed)):
        return {}  # Bedrock will say what is wrong with it.
    betas = concessions.betas([*listed, *map(str.strip, named.split(","))])
    return {} if betas == listed else {"anthropic_beta": compact(betas) if betas else None}


def _count_request(body: Body, edits: dict[str, Edit]) -> bytes:
    """Bedrock counts only a body that it could run: one with `max_tokens`, above any thinking budget."""
    budget = count(_setting(body, "thinking"), "budget_tokens") or 0
    limit = body.value("max_tokens") or b"%d" % max(MIN_MAX_TOKENS, budget + 1)
    inner = memoryview(body.edited(edits | {"max_tokens": limit}))
    # In pieces, since encoding holds the GIL.
    pieces = (base64.b64encode(inner[at : at + BASE64_PIECE_BYTES]) for at in range(0, len(inner), BASE64_PIECE_BYTES))
    return b"".join([b'{"input":{"invokeModel":{"body":"', *pieces, b'"}}}'])


def _setting(body: Body, name: str) -> Any:
    """None if it is missing, or too large to be a real setting."""
    value = body.value(name)
    return json_or_none(value) if value and len(value) <= MAX_SETTING_BYTES else None


def _new_frame_buffer() -> Any:
    try:
        from botocore.eventstream import EventStreamBuffer
    except ImportError:
        raise UpstreamError(Fault.CREDENTIAL, missing_extra(AuthType.AWS)) from None
    return EventStreamBuffer()
