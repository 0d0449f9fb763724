"""Which URL serves an interface, given the several ways in which the configuration can say it."""

from urllib.parse import urlsplit, urlunsplit

from models_config.interfaces import Interface
from models_config.models import Deployment, Upstream
from models_config.snapshot import Adapter


def adapter_for(deployment: Deployment, interface: Interface) -> Adapter | None:
    """None if the deployment names no adapter for this interface."""
    listed = (deployment.interfaces or {}).get(interface)
    options = listed or {}
    complete = {Interface.CHAT: deployment.endpoint, Interface.RESPONSES: deployment.responses_endpoint}.get(interface)
    base = options.get("baseUrl") or deployment.base_url
    if base and (listed is not None or (deployment.interfaces is None and not complete)):
        return Adapter(base, "", options.get("overridePaths", {}))
    return Adapter("", complete, {}) if complete else None


def provider_url(upstream: Upstream, interface: Interface, *, through_adapter: bool) -> str:
    """Empty if the upstream has no URL for this interface."""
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
    parts = urlsplit(base_url)
    path = parts.path.rstrip("/")
    typed_end = next((each.route for each in Interface if path.endswith(each.route)), "/v1")
    return urlunsplit(parts._replace(path=path.removesuffix(typed_end) + interface.route))


def _is_for_another_interface(url: str, interface: Interface) -> bool:
    path = urlsplit(url).path.rstrip("/")
    return any(path.endswith(other.route.removeprefix("/v1")) for other in Interface if other is not interface)
