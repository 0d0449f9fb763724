"""How an attempt is addressed, signed and framed: straight to a provider, or through a DIAL adapter."""

import asyncio
import contextlib
import secrets
from collections.abc import Mapping
from functools import partial
from typing import ClassVar, NamedTuple
from urllib.parse import quote, quote_from_bytes, unquote_plus

from cachecore.routing.verdicts import Fault
from gateway.interfaces.json_text import Edit, compact
from gateway.interfaces.parsing import ParsedRequest
from gateway.interfaces.usage import dig
from gateway.providers.concessions import Concessions
from gateway.providers.credentials import EXTRAS, CredentialError, Lease, shared_keeper
from gateway.providers.headers import BETA_HEADER, Headers, joined_betas
from gateway.providers.http import HttpCall, UpstreamClient, UpstreamError, UpstreamResponse
from gateway.providers.reframing import ShortAnswer, counted, error_in, reshaped_error
from models_config.interfaces import Interface, Operation
from models_config.providers import CUSTOM, PROVIDERS
from models_config.providers.credentials import may_get_machine_identity
from models_config.snapshot import Adapter, AuthType, Service, Target

MAX_CONCESSIONS = 3
MAX_INLINE_BYTES = 1 << 20  # A larger body is edited and hashed in a thread.

_TOKEN_TYPES = (AuthType.GOOGLE, AuthType.ENTRA)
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

    key_header: ClassVar[str | None] = None  # Where the key goes, if that does not depend on the interface.
    cloud: ClassVar[str] = ""  # The provider to which the format belongs, whichever host stands in front of it.

    def __init__(self, service: Service, target: Target) -> None:
        self.service, self.target, self.model = service, target, target.model
        self.interface = target.translated_to or service.interface  # The one that the upstream is called in.
        self.has_sent = False  # Until then a call that is cancelled or times out has cost nothing.
        self._row = PROVIDERS[CUSTOM if service.adapter else self.cloud or target.provider]
        self.concessions = Concessions(self._row, self.model)
        self.keeper = None if target.auth.type is AuthType.KEY else shared_keeper(target.auth, target.key)

    async def send(self, client: UpstreamClient, outgoing: Outgoing, offer: Headers) -> UpstreamResponse:
        """The answer is in the interface's own format. `offer` has an adapter's cache headers. Raises UpstreamError."""
        for calls_left in range(MAX_CONCESSIONS, -1, -1):
            if len(outgoing.request.body.data) > MAX_INLINE_BYTES:
                response = await self.call(client, await asyncio.to_thread(self.build, outgoing, offer))
            else:
                response = await self.call(client, self.build(outgoing, offer))
            if response.status >= 400 and self._has_own_errors(response):
                response = reshaped_error(response, self.interface)
            if response.status != 400 or not (calls_left and self.concessions.may_concede):
                break
            response = await ShortAnswer.read_from(response)
            if not self.concessions.concede(str(dig(error_in(response.body), "error", "message"))[:2000]):
                break
            response.close()
            self.has_sent = False
        if outgoing.address.operation.counts_tokens and response.status in (200, 400) and not self.service.adapter:
            return await counted(response, self.interface)
        return response

    async def call(self, client: UpstreamClient, call: HttpCall) -> UpstreamResponse:
        """Adds the credential. One that was fetched is fetched once more if the upstream refuses it."""
        if self.keeper is None:
            return await self._send(client, call.with_headers(self.credentials(self.target.key)))
        auth = self.target.auth
        try:
            if auth.type in EXTRAS and not self.target.key and not may_get_machine_identity(auth.type, call.url):
                raise CredentialError("has no key, and this machine's identity goes only to the cloud's own service")
            response = await self._call_with(lease := await self.keeper.get(), client, call)
            if response.status == 401 or response.headers.get(b"x-amzn-errortype", b"").startswith(b"ExpiredToken"):
                self.has_sent = False
                with contextlib.ExitStack() as unless_kept:
                    unless_kept.callback(response.close)
                    renewed = await self.keeper.replace(lease)
                    if renewed.secret != lease.secret or auth.type in _TOKEN_TYPES:
                        return await self._call_with(renewed, client, call)
                    unless_kept.pop_all()
        except CredentialError as error:
            raise UpstreamError(Fault.CREDENTIAL, str(error)) from None
        return response

    def build(self, outgoing: Outgoing, offer: Headers) -> HttpCall:
        """The call without its credential."""
        address = outgoing.address
        url = _with_query(self.url(address), address.query) if address.query else self.url(address)
        headers = self.headers(outgoing, offer)
        edits = self.edits(outgoing) | self.concessions.defaults(outgoing.request, headers)
        return HttpCall(address.method, url, headers, outgoing.request.body.edited(edits))

    def url(self, address: Address) -> str:
        return extended(self.target.url, address.tail)

    def headers(self, outgoing: Outgoing, offer: Headers) -> Headers:
        passed, own = outgoing.headers, {**self.target.headers, b"accept-encoding": b"identity", **dict(offer)}
        if BETA_HEADER in own:
            own[BETA_HEADER] = joined_betas(own[BETA_HEADER], *(value for name, value in passed if name == BETA_HEADER))
        return self.concessions.headers([header for header in passed if header[0] not in own] + list(own.items()))

    def edits(self, outgoing: Outgoing) -> dict[str, Edit]:
        """The members of the body that this upstream needs to be different."""
        request, asked = outgoing.request, outgoing.address.deployment or outgoing.request.model
        # An adapter gets the body's `model` as it came, unless it is an alias or the operator gave another name.
        is_ours = self.target.override_name or self.service.body_rules.model or asked != self.service.deployment
        is_renamed = request.body.data and is_ours and self.model != request.model
        return {"model": compact(self.model)} if is_renamed else {}

    def credentials(self, key: str) -> Mapping[bytes, bytes]:
        usual = self.key_header or ("x-api-key" if self.interface is Interface.MESSAGES else "authorization")
        name = "authorization" if self.target.auth.type in _TOKEN_TYPES else self.target.auth_header or usual
        return {name.encode(): (f"Bearer {key}" if name == "authorization" else key).encode()} if key else {}

    async def _call_with(self, lease: Lease, client: UpstreamClient, call: HttpCall) -> UpstreamResponse:
        if self.target.auth.type is AuthType.AWS:
            from gateway.providers.credentials.aws import signed  # The lease's fetch has imported it, in its thread.

            sign = partial(signed, call, lease, self.target.auth.region)
            call = await asyncio.to_thread(sign) if len(call.body) > MAX_INLINE_BYTES else sign()
        else:
            call = call.with_headers(self.credentials(lease.secret))
        response = await self._send(client, call)
        response.secrets = tuple(filter(None, (lease.secret, lease.session_token)))
        return response

    async def _send(self, client: UpstreamClient, call: HttpCall) -> UpstreamResponse:
        return await client.send(call, self.service.timeouts.connect, partial(setattr, self, "has_sent", True))

    def _has_own_errors(self, response: UpstreamResponse) -> bool:
        """Whether this is a cloud, whose front door words errors in its own way whatever the interface."""
        is_cloud = self._row.is_cloud or self.target.auth.type in EXTRAS or b"x-amzn-errortype" in response.headers
        return is_cloud and not self.service.adapter


class DialProvider(Provider):
    """Calls a DIAL adapter, and names the upstream to it in headers."""

    def __init__(self, service: Service, target: Target, adapter: Adapter) -> None:
        super().__init__(service, target)
        self._adapter = adapter

    def url(self, address: Address) -> str:
        adapter, service = self._adapter, self.service
        if adapter.endpoint:
            return extended(adapter.endpoint, address.tail)
        model = quote(self.model, safe="")
        if override := adapter.override_paths.get(address.operation):
            identifier = quote(address.response_id or service.deployment, safe="")
            path = override.replace("{id}", identifier).replace("{overrideName}", model)
        elif address.deployment or service.interface is Interface.EMBEDDINGS:  # Adapters serve those only here.
            path = f"/openai/deployments/{model}{service.interface.route.removeprefix('/v1')}"
        else:
            path = service.interface.prefixed_route + address.tail
        return extended(adapter.base_url, path)

    def credentials(self, key: str) -> Mapping[bytes, bytes]:
        service, target = self.service, self.target
        named = {
            b"api-key": secrets.token_hex(16),  # Adapters insist on one. It grants nothing.
            b"x-dial-deployment-id": service.deployment,
            b"x-dial-override-name": target.override_name or service.override_name,
            b"x-upstream-endpoint": target.url,  # Adapters cut its known end off to get a base URL, on every route.
            b"x-upstream-key": key,
            b"x-upstream-extra-data": target.extra_data,
        }
        return {name: value.encode() for name, value in named.items() if value}


def extended(url: str, path: str) -> str:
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
    if "/v1/" in base:  # Azure's v1 API refuses the date that a client of its older API sends.
        taken |= {"api-version"}
    from_client = quote_from_bytes(client_query, safe="%&=+/:?@!$'()*,;[]").split("&")
    pairs += [pair for pair in from_client if name(pair) not in taken]
    return f"{base}?{'&'.join(pairs)}" if pairs else base
