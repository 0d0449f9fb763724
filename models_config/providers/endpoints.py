"""Which URL serves an interface, given the several ways in which the configuration can say it."""

import re
from urllib.parse import urlsplit, urlunsplit

from models_config.interfaces import Interface
from models_config.models import Deployment, Upstream
from models_config.providers import CHAT, CUSTOM, MESSAGES, PROVIDERS, RESPONSES, provider_at
from models_config.snapshot import Adapter, Format

VERTEX_ROOT = re.compile(r"^[^?#]*/locations/[\w-]+/?(\?|$)")

_VERSIONED_ROOT = re.compile(r"(/v\d+((alpha|beta)\d*)?(/openai)?|/endpoints/openapi)$")
_TAILS = {interface: interface.route.removeprefix("/v1") for interface in Interface}
# Where a client's interface is not spoken, the one that loses least of its request comes first.
_TRANSLATIONS = {CHAT: (RESPONSES, MESSAGES), RESPONSES: (CHAT, MESSAGES), MESSAGES: (RESPONSES, CHAT)}


def lists(deployment: Deployment, interface: Interface) -> bool:
    return interface in (Interface.conversational() if deployment.interfaces is None else deployment.interfaces)


def served_by(deployment: Deployment) -> list[Interface]:
    """Those in which clients may call it, if it has an upstream that can answer."""
    has_adapter = deployment.uses_adapter
    return [each for each in Interface if (adapter_for(deployment, each) if has_adapter else lists(deployment, each))]


def main_interface(deployment: Deployment) -> Interface:
    """The one that the model's `endpoint` and `defaults` are for. An embedding model is one that lists nothing else."""
    return Interface.EMBEDDINGS if deployment.only_embeds and _interface_at(deployment.endpoint) is not CHAT else CHAT


def adapter_for(deployment: Deployment, interface: Interface) -> Adapter | None:
    """None if the deployment names no adapter for this interface."""
    listed = (deployment.interfaces or {}).get(interface)
    options = listed or {}
    urls = {main_interface(deployment): deployment.endpoint, Interface.RESPONSES: deployment.responses_endpoint}
    complete, base = urls.get(interface), options.get("baseUrl") or deployment.base_url
    if complete and interface is Interface.EMBEDDINGS:  # `type: embedding` listed it, and the operator did not.
        base = options.get("baseUrl", "")
    if base and lists(deployment, interface) and (listed is not None or not complete):
        return Adapter(base, "", options.get("overridePaths", {}))
    return Adapter("", complete, {}) if complete else None


def provider_of(upstream: Upstream) -> str:
    return upstream.provider or provider_at(first_url(upstream))


def first_url(upstream: Upstream) -> str:
    """It is empty if the upstream gives none, and its provider has none either."""
    return _own_url(upstream) or PROVIDERS[upstream.provider or CUSTOM].url


class Routes:
    """An upstream's URL for each interface, and which of them it is called at."""

    def __init__(self, upstream: Upstream) -> None:
        self._upstream, self._has_adapter = upstream, upstream.deployment.uses_adapter
        self.provider = provider_of(upstream)
        self.urls = {each: provider_url(upstream, each, through_adapter=self._has_adapter) for each in Interface}

    def spoken_for(self, client: Interface, model: str) -> Interface | None:
        """The interface in which it is sent this client's requests. None if there is none."""
        if self._has_adapter or self._speaks(client, model):
            return client
        best = MESSAGES if "claude" in model.lower() else CHAT if PROVIDERS[self.provider].prefers_chat else None
        others = sorted(_TRANSLATIONS.get(client, ()), key=lambda each: each is not best)
        return next((each for each in others if self._speaks(each, model)), None)

    def _speaks(self, interface: Interface, model: str) -> bool:
        upstream, url = self._upstream, self.urls[interface]
        if not url or upstream.speaks:
            return bool(url) and interface in upstream.speaks
        # A URL that the operator gave for this very interface says more than its provider's habits.
        is_given = url == upstream.responses_endpoint or interface in upstream.interfaces
        if upstream.format != Format.STANDARD or is_given or (url == upstream.endpoint and _interface_at(url)):
            return True
        if self.provider == CUSTOM:
            return lists(upstream.deployment, interface)
        given = url if url == upstream.endpoint else first_url(upstream)
        return interface in PROVIDERS[self.provider].speaks(model, given)


def provider_url(upstream: Upstream, interface: Interface, *, through_adapter: bool) -> str:
    """Empty if the upstream has no URL for this interface."""
    if upstream.format != Format.STANDARD:
        return _trimmed(upstream.base_url) if interface is Interface.MESSAGES else ""
    listed = upstream.interfaces.get(interface)
    if listed and listed.get("endpoint"):
        return str(listed["endpoint"])
    base_url = _base_url(upstream, interface, through_adapter)
    from_base = _with_route(base_url, interface) if base_url else ""
    complete = upstream.responses_endpoint if interface is Interface.RESPONSES else upstream.endpoint
    if _interface_at(complete) not in (None, interface):
        # One `endpoint` serves chat and Messages alike, but only an adapter can translate between them.
        return from_base or (complete if through_adapter else "")
    return (from_base or complete) if listed is not None else (complete or from_base)


def _own_url(upstream: Upstream) -> str:
    per_interface = (options.get("endpoint") for options in upstream.interfaces.values())
    return next(filter(None, (upstream.base_url, upstream.endpoint, upstream.responses_endpoint, *per_interface)), "")


def _base_url(upstream: Upstream, interface: Interface, through_adapter: bool) -> str:
    """An upstream with a URL of its own is never called at its provider's, which it may be there to avoid."""
    if not upstream.base_url:
        return "" if _own_url(upstream) else first_url(upstream)
    parts = urlsplit(upstream.base_url)
    if parts.path.strip("/") or through_adapter:
        return upstream.base_url
    # The consoles of these clouds show the host alone, which serves no route.
    at, is_messages = provider_at(upstream.base_url), interface is MESSAGES
    root = "/anthropic" if at in ("azure", "bedrock") and is_messages else "/openai/v1" if at == "azure" else ""
    return urlunsplit(parts._replace(path=root))


def _with_route(base_url: str, interface: Interface) -> str:
    """Adds /v1 too, unless the URL ends in a version or in a route, which show where the provider's routes begin."""
    parts = urlsplit(base_url)
    path = parts.path.rstrip("/")
    if listed := _interface_at(base_url):
        path = path.removesuffix(_TAILS[listed])
    elif not _VERSIONED_ROOT.search(path):
        path += "/v1"
    return urlunsplit(parts._replace(path=path + _TAILS[interface]))


def _interface_at(url: str) -> Interface | None:
    """The one in whose route the URL ends."""
    path = urlsplit(url).path.rstrip("/")
    return next((interface for interface, tail in _TAILS.items() if path.endswith(tail)), None)


def _trimmed(url: str) -> str:
    parts = urlsplit(url)
    return urlunsplit(parts._replace(path=parts.path.rstrip("/")))
