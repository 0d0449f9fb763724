"""How an attempt is addressed, signed and framed: straight to a provider, or through a DIAL adapter."""

import json
import secrets
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, quote_from_bytes, unquote_plus

from gateway.interfaces.parsing import ParsedRequest
from gateway.providers.headers import Headers
from gateway.providers.http import HttpCall, UpstreamClient, UpstreamResponse
from models_config.interfaces import Interface, Operation
from models_config.snapshot import Adapter, Service, Target

_CREDENTIAL_PARAMETERS = frozenset({"api-key", "api_key", "apikey", "x-api-key", "key", "access_token"})


class Address(NamedTuple):
    """What the client's method and URL said."""

    operation: Operation
    method: str = "POST"
    query: bytes = b""
    response_id: str = ""
    deployment: str | None = None

    @property
    def tail(self) -> str:
        return self.operation.tail.replace("{id}", quote(self.response_id, safe=""))


class Outgoing(NamedTuple):
    """What every attempt of a request starts from."""

    address: Address
    headers: Headers
    request: ParsedRequest


class Provider:
    """Calls one upstream directly, in the interface's own format. A subclass overrides the steps that differ."""

    def __init__(self, service: Service, target: Target) -> None:
        self.service, self.target = service, target

    async def send(self, client: UpstreamClient, outgoing: Outgoing, offer: Headers) -> UpstreamResponse:
        """The answer is in the interface's own format. `offer` has an adapter's cache headers. Raises UpstreamError."""
        return await client.send(self.build(outgoing, offer), self.service.timeouts.connect)

    def build(self, outgoing: Outgoing, offer: Headers) -> HttpCall:
        address = outgoing.address
        url = _with_query(self.url(address), address.query) if address.query else self.url(address)
        own = {b"accept-encoding": b"identity", **dict(offer), **self.credentials()}
        headers = [header for header in outgoing.headers if header[0] not in own] + list(own.items())
        return HttpCall(address.method, url, headers, self.body(outgoing))

    def url(self, address: Address) -> str:
        return _extended(self.target.url, address.tail)

    def body(self, outgoing: Outgoing) -> bytes:
        request, deployment = outgoing.request, self.service.deployment
        is_alias = (outgoing.address.deployment or request.model) != deployment
        model = self.service.body_rules.model or (deployment if is_alias else None)
        is_renamed = request.body.data and model is not None and model != request.model
        return request.body.edited({"model": json.dumps(model).encode()} if is_renamed else {})

    def credentials(self) -> Mapping[bytes, bytes]:
        key, is_anthropic = self.target.key, self.service.interface is Interface.MESSAGES
        name = self.target.auth_header or ("x-api-key" if is_anthropic else "authorization")
        return {name.encode(): (f"Bearer {key}" if name == "authorization" else key).encode()} if key else {}


class DialProvider(Provider):
    """Calls a DIAL adapter, and names the upstream to it in headers."""

    def __init__(self, service: Service, target: Target, adapter: Adapter) -> None:
        super().__init__(service, target)
        self._adapter = adapter

    def url(self, address: Address) -> str:
        adapter, service = self._adapter, self.service
        if adapter.endpoint:
            return _extended(adapter.endpoint, address.tail)
        model = quote(service.override_name or service.deployment, safe="")
        if override := adapter.override_paths.get(address.operation):
            identifier = quote(address.response_id or service.deployment, safe="")
            path = override.replace("{id}", identifier).replace("{overrideName}", model)
        elif address.deployment or service.interface is Interface.EMBEDDINGS:  # Adapters serve those only here.
            path = f"/openai/deployments/{model}{service.interface.route.removeprefix('/v1')}"
        else:
            path = service.interface.prefixed_route + address.tail
        return _extended(adapter.base_url, path)

    def credentials(self) -> Mapping[bytes, bytes]:
        service, target = self.service, self.target
        named = {
            b"api-key": secrets.token_hex(16),  # Adapters insist on one. It grants nothing.
            b"x-dial-deployment-id": service.deployment,
            b"x-dial-override-name": service.override_name,
            b"x-upstream-endpoint": target.url,  # Adapters cut its known end off to get a base URL, on every route.
            b"x-upstream-key": target.key,
            b"x-upstream-extra-data": target.extra_data,
        }
        return {name: value.encode() for name, value in named.items() if value}


def provider_for(service: Service, target: Target) -> Provider:
    return DialProvider(service, target, service.adapter) if service.adapter else Provider(service, target)


def _extended(url: str, path: str) -> str:
    if not path:
        return url
    base, _, query = url.partition("?")
    return base.rstrip("/") + path + (f"{'&' if '?' in path else '?'}{query}" if query else "")


def _with_query(url: str, client_query: bytes) -> str:
    """A configured parameter, such as Azure's `api-version`, wins over the client's."""

    def name(pair: str) -> str:
        return unquote_plus(pair.partition("=")[0]).lower()

    base, _, configured = url.partition("?")
    pairs = configured.split("&") if configured else []
    taken = _CREDENTIAL_PARAMETERS.union(map(name, pairs))
    from_client = quote_from_bytes(client_query, safe="%&=+/:?@!$'()*,;[]").split("&")
    pairs += [pair for pair in from_client if name(pair) not in taken]
    return f"{base}?{'&'.join(pairs)}" if pairs else base
