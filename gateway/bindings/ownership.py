"""From an owner to the upstream that can serve its state today. Pure."""

from collections.abc import Sequence

from gateway.bindings.references import Owner
from gateway.proxy.errors import ProxyError
from models_config.interfaces import Interface
from models_config.snapshot import Caller, Service, Snapshot, Target


def find_home(snapshot: Snapshot, service: Service, owners: Sequence[Owner]) -> Target | None:
    """The latest owner that this deployment can still reach. None if there are no owners."""
    for owner in dict.fromkeys(reversed(owners)):
        if home := _home(snapshot, service, owner):
            return home
    if owners:
        raise _gone(owners[-1])
    return None


def home_of_response(snapshot: Snapshot, caller: Caller, owner: Owner) -> tuple[str, Target]:
    """For a route that names no deployment: the response's own, else another on the same account."""
    services = snapshot.services[Interface.RESPONSES]
    if (own := services.get(owner.deployment)) and (home := _home(snapshot, own, owner)):
        return own.deployment, home
    for service in services.values():
        if snapshot.may_call(caller, service.deployment) and (home := _home(snapshot, service, owner)):
            return service.deployment, home
    raise _gone(owner)


def _home(snapshot: Snapshot, service: Service, owner: Owner) -> Target | None:
    maker_service = snapshot.services[Interface.RESPONSES].get(owner.deployment)
    maker = maker_service.target(owner.upstream) if maker_service else None
    if maker and service is maker_service:
        return maker
    accounts = {owner.account, maker.account if maker else owner.account}
    same_account = (target for target in service.targets if target.account and target.account in accounts)
    return max(same_account, key=lambda target: target.enabled, default=None)


def _gone(owner: Owner) -> ProxyError:
    message = (
        f"This request names state stored on upstream {owner.upstream!r} of {owner.deployment!r}. "
        "That upstream was removed, or the deployment asked for has none on the same account."
    )
    return ProxyError(409, "upstream_unavailable", message)
