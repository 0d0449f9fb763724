"""Which URL serves an interface, given the several ways in which the configuration can say it."""

import re
from urllib.parse import urlsplit, urlunsplit

from models_config.interfaces import Interface
from models_config.models import Deployment, Upstream
from models_config.snapshot import Adapter, Format

_VERSIONED_ROOT = re.compile(r"/v\d+((alpha|beta)\d*)?(/openai)?$")


def lists(deployment: Deployment, interface: Interface) -> bool:
    return interface in (Interface.conversational() if deployment.interfaces is None else deployment.interfaces)


def main_interface(deployment: Deployment) -> Interface:
    """The one that the model's `endpoint` and `defaults` are for. An embedding model is one that lists nothing else."""
    is_embedding_model = list(deployment.interfaces or ()) == [Interface.EMBEDDINGS]
    is_for_chat = urlsplit(deployment.endpoint).path.rstrip("/").endswith(_tail(Interface.CHAT))
    return Interface.EMBEDDINGS if is_embedding_model and not is_for_chat else Interface.CHAT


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


def provider_url(upstream: Upstream, interface: Interface, *, through_adapter: bool) -> str:
    """Empty if the upstream has no URL for this interface."""
    if upstream.format != Format.STANDARD:
        return _trimmed(upstream.base_url) if interface is Interface.MESSAGES else ""
    listed = upstream.interfaces.get(interface)
    if listed and listed.get("endpoint"):
        return str(listed["endpoint"])
    from_base = _with_route(upstream.base_url, interface) if upstream.base_url else ""
    complete = upstream.responses_endpoint if interface is Interface.RESPONSES else upstream.endpoint
    if _is_for_another_interface(complete, interface):
        # One `endpoint` serves chat and Messages alike, but only an adapter can translate between them.
        return from_base or (complete if through_adapter else "")
    return (from_base or complete) if listed is not None else (complete or from_base)


def _with_route(base_url: str, interface: Interface) -> str:
    """Adds /v1 too, unless the URL ends in a version or in a route, which show where the provider's routes begin."""
    parts = urlsplit(base_url)
    path = parts.path.rstrip("/")
    root = next((path.removesuffix(_tail(each)) for each in Interface if path.endswith(_tail(each))), None)
    if root is None:
        root = path if _VERSIONED_ROOT.search(path) else f"{path}/v1"
    return urlunsplit(parts._replace(path=root + _tail(interface)))


def _is_for_another_interface(url: str, interface: Interface) -> bool:
    path = urlsplit(url).path.rstrip("/")
    return any(path.endswith(_tail(other)) for other in Interface if other is not interface)


def _tail(interface: Interface) -> str:
    return interface.route.removeprefix("/v1")


def _trimmed(url: str) -> str:
    parts = urlsplit(url)
    return urlunsplit(parts._replace(path=parts.path.rstrip("/")))
