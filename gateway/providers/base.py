"""The URL of an upstream call. Pure."""

from dataclasses import dataclass
from urllib.parse import quote, quote_from_bytes, unquote_plus

from models_config.interfaces import Operation
from models_config.snapshot import Service, Target

_CREDENTIAL_PARAMETERS = frozenset({"api-key", "api_key", "apikey", "x-api-key", "key", "access_token"})


@dataclass(frozen=True, slots=True)
class Address:
    """What the client's URL said."""

    operation: Operation
    query: bytes = b""
    response_id: str = ""
    deployment: str | None = None

    def to_call(self, service: Service, target: Target) -> str:
        adapter = service.adapter
        if adapter is None:
            url = _extended(target.url, self._tail())
        elif adapter.endpoint:
            url = _extended(adapter.endpoint, self._tail())
        else:
            url = _extended(adapter.base_url, self._adapter_path(service, adapter.override_paths.get(self.operation)))
        return _with_query(url, self.query) if self.query else url

    def _tail(self) -> str:
        return self.operation.tail.replace("{id}", quote(self.response_id, safe=""))

    def _adapter_path(self, service: Service, override: str | None) -> str:
        model = quote(service.override_name or service.deployment, safe="")
        if override:
            identifier = quote(self.response_id or service.deployment, safe="")
            return override.replace("{id}", identifier).replace("{overrideName}", model)
        if self.deployment:
            return f"/openai/deployments/{model}/chat/completions"
        return service.interface.prefixed_route + self._tail()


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
