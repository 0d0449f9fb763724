"""An upstream as each interface calls it: what the operator gave, completed by what is known of its provider."""

import hmac
import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from models_config.interfaces import Interface
from models_config.models import Deployment, Secret, Upstream
from models_config.prices import parse_prices
from models_config.providers import PROVIDERS, catalog
from models_config.providers.credentials import GOVERNMENT_SCOPE
from models_config.providers.endpoints import Routes, provider_of
from models_config.schema import hiding
from models_config.snapshot import Auth, AuthType, CacheRules, Format, Target
from models_config.validators import map_values, parsed_json

_ACCOUNT_HEADERS = (b"openai-organization", b"openai-project", b"anthropic-workspace-id")
_ADDRESSES = ("base_url", "endpoint", "responses_endpoint", "interfaces")


class Targets:
    """Those of one upstream. What no model's name decides is worked out once, since a pattern serves many names."""

    def __init__(self, upstream: Upstream, pepper: str) -> None:
        self._upstream, self._routes, self._pepper = upstream, Routes(upstream), pepper
        self._shared = partial(
            Target,
            id=upstream.name,
            weight=upstream.weight,
            tier=upstream.tier,
            draining=upstream.draining,
            secrets=_secrets_to_mask(upstream),
            headers=encoded(upstream.headers),
            format=Format(upstream.format),
            provider=self._routes.provider,
            identity=_digest(pepper, "identity", _identity(upstream)),
        )
        self._addressed: dict[Interface, partial[Target]] = {}

    def named(self, name: str, interfaces: list[Interface]) -> dict[Interface, Target]:
        """For the interfaces that it can serve. `name` is the deployment's, or one that its pattern matches."""
        upstream, provider = self._upstream, PROVIDERS[self._routes.provider]
        model, quote = _model_for(upstream, name), quote_for(upstream, name)
        return {
            interface: self._address(spoken)(
                override_name=filled_in(upstream.deployment, upstream.override_name, name),
                model=model,
                translated_to=None if spoken is interface else spoken,
                cache_rules=_cache_rules(provider.cache_rules(model, spoken), upstream),
                prices=quote.prices,
                price_source=quote.source,
                assumed_prices=quote.assumed,
            )
            for interface in interfaces
            if (spoken := self._routes.spoken_for(interface, model))
        }

    def _address(self, spoken: Interface) -> "partial[Target]":
        """Adds where the upstream is called in this interface, and with which credentials."""
        if spoken not in self._addressed:
            upstream, url = self._upstream, self._routes.urls[spoken]
            secrets = upstream.get_secrets()
            key = "" if upstream.auth_type == AuthType.FILE else secrets.get(Secret("key", spoken), upstream.key)
            secret_data = secrets.get(Secret("secretExtraData", spoken), upstream.secret_extra_data)
            plain_data = upstream.interfaces.get(spoken, {}).get("extraData") or upstream.extra_data
            self._addressed[spoken] = partial(
                self._shared,
                url=url,
                key=key,
                auth=auth_of(upstream, url),
                auth_header=upstream.auth_header.lower() or _usual_key_header(upstream, spoken, key),
                extra_data=_merged_extra_data(plain_data, secret_data),
                account=_digest(self._pepper, "account", upstream.account or _default_account(upstream, url, key)),
            )
        return self._addressed[spoken]


def quote_for(upstream: Upstream, name: str = "") -> catalog.Quote:
    """The prices in effect for an upstream, which need not be saved. For a pattern, give a name that it matches."""
    deployment, provider = upstream.deployment, provider_of(upstream)
    name = name or deployment.name
    model, common = _model_for(upstream, name), filled_in(deployment, deployment.override_name, name)
    inherited = parse_prices(deployment.pricing)
    configured = parse_prices(upstream.pricing) or inherited
    if configured and deployment.only_embeds:
        return catalog.Quote(configured, "configured")
    # At a cloud, the upstream's name may be one that the operator chose. The deployment's then says which model it is.
    is_needed = common and PROVIDERS[provider].is_cloud and not (configured and configured.is_complete)
    if is_needed and not catalog.list_prices(provider, model):
        model = common
    return catalog.quote(provider, model, configured, inherited)


def filled_in(deployment: Deployment, override_name: str, name: str) -> str:
    """In a pattern's `overrideName`, a * stands for the part of the client's name that the pattern's * matched."""
    return override_name.replace("*", name[len(deployment.name) - 1 :]) if deployment.is_pattern else override_name


def _model_for(upstream: Upstream, name: str) -> str:
    """What it is sent as `model` when a client asks for this name."""
    return filled_in(upstream.deployment, upstream.override_name or upstream.deployment.override_name, name) or name


def encoded(headers: Mapping[str, str]) -> dict[bytes, bytes]:
    return {name.lower().encode(): value.encode() for name, value in headers.items()}


def _cache_rules(usual: CacheRules, upstream: Upstream) -> CacheRules:
    given = upstream.deployment.cache_rules | upstream.cache_rules
    seconds = given.get("seconds", usual.seconds)
    long_seconds = max(seconds, given.get("longSeconds", usual.long_seconds))
    minimum = given.get("minimumTokens", usual.minimum_tokens)
    return replace(usual, seconds=seconds, long_seconds=long_seconds, minimum_tokens=minimum)


def auth_of(upstream: Upstream, url: str = "") -> Auth:
    is_government = upstream.auth_type == AuthType.ENTRA and (urlsplit(url).hostname or "").endswith(".azure.us")
    ids = upstream.auth_access_key_id, upstream.auth_tenant_id, upstream.auth_client_id
    scope = upstream.auth_scope or (GOVERNMENT_SCOPE if is_government else "")
    return Auth(AuthType(upstream.auth_type), upstream.auth_name, upstream.auth_region, *ids, scope)


def _usual_key_header(upstream: Upstream, spoken: Interface, key: str) -> str:
    """A token, which begins as every JWT does, goes in Authorization. A key file is most often one."""
    is_token = key.startswith("eyJ") or (upstream.auth_type == AuthType.FILE and not upstream.provider)
    return "" if is_token or spoken is Interface.MESSAGES else PROVIDERS[provider_of(upstream)].key_header


def _digest(pepper: str, purpose: str, value: object) -> str:
    return hmac.digest(pepper.encode(), f"{purpose}\0{json.dumps(value)}".encode(), "sha256").hex()[:32]


def _default_account(upstream: Upstream, url: str, key: str) -> list[object]:
    """Stored responses hang on its digest, so what it gives for an existing upstream must never change."""
    if not (url or key):
        return [upstream.deployment.name, upstream.name]  # Nothing says that two such upstreams are one account.
    identity, headers = (
        [upstream.auth_name, upstream.auth_tenant_id, upstream.auth_client_id],
        encoded(upstream.headers),
    )
    selectors = [headers.get(name, b"").decode() for name in _ACCOUNT_HEADERS]
    return [urlsplit(url)[:3], key, *filter(None, identity + selectors)]


def _identity(upstream: Upstream) -> list[object]:
    """All that an operator may correct when an upstream fails."""
    own = ("provider", "format", "key", "auth_header", "headers", "extra_data", "secret_extra_data")
    return [
        *(getattr(upstream, column) for column in (*_ADDRESSES, "override_name", *own, "interface_secrets")),
        *(getattr(upstream.deployment, column) for column in (*_ADDRESSES, "override_name", "default_headers")),
        repr(auth_of(upstream)),
    ]


def _secrets_to_mask(upstream: Upstream) -> tuple[str, ...]:
    """All that the upstream or its adapter may be sent and might quote, on any interface."""
    rows = (upstream, upstream.deployment)
    sent = [value for row in rows for column in hiding.COLUMNS if (value := getattr(row, column, None))]
    found: list[object] = []
    for secret, text in upstream.get_secrets().items():
        if secret.name == "key":
            found.append(text)
            sent.append(text)  # A key that is JSON, such as a service account's, has secrets of its own inside.
        else:
            map_values(parsed_json(text) or text, lambda value, _: found.append(value))
    texts = {each for each in found if each and isinstance(each, str)} | hiding.credentials_in(sent)
    return tuple(sorted(texts, key=lambda secret: (-len(secret), secret)))


def _merged_extra_data(plain: str, secret: str) -> str:
    """One line of ASCII where it is JSON, since it travels in a header."""
    if plain and secret:
        return json.dumps(json.loads(plain) | json.loads(secret))
    text = plain or secret
    return text if text.isascii() and text.isprintable() else json.dumps(json.loads(text))
