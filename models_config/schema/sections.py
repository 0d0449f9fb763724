"""Every object of the configuration. Most fields are a column of a table, under its name in camelCase.

Warmgate does not act on some of DIAL Core's fields. A skipped one describes, or belongs to a feature that no request to
a model uses. A refused one would change who may call, what is sent or what it costs.
"""

import json
import re
from collections.abc import Collection
from typing import Any, NamedTuple, NoReturn

from django.db.models import Model

from models_config import prices, validators
from models_config.interfaces import Interface, Operation
from models_config.models import SECRET_NAMES, ClientKey, Deployment, Installation, Role, RoleLimit, Secret, Upstream
from models_config.schema import values
from models_config.schema.kinds import INTEGER, TEXT, Column, Context, Each, Kind, Section, checked, one_of
from models_config.schema.report import child_place

MAX_TREE_DEPTH = 32

_MAX_PLACES = 40
_ANSWER_PATH = re.compile(r"\$\.(service_tier|usage(\.\w+)+)")
# Without these, the rules between fields would report faults that are not there.
_ADDRESSES = ("baseUrl", "endpoint", "responsesEndpoint", "interfaces")
_INTERCEPTORS = "Warmgate runs no interceptors, and requests would pass unchecked. Remove this to accept that."
_TRANSLATORS = "Warmgate runs none of DIAL's translators. Remove this, or call the provider directly."
_ONLY_PASSTHROUGH = f"only passthrough is supported. {_TRANSLATORS}"


class Whole(NamedTuple):
    """A row with all that belongs to it in the file, none of which need be saved."""

    row: Any
    parts: dict[str, Any] = {}  # A deployment's upstreams by id, or a role's limits by deployment.
    roles: list[str] = []  # Sorted.

    @classmethod
    def of(cls, row: Any) -> "Whole":
        if isinstance(row, Role):
            return cls(row, {limit.deployment: limit for limit in row.limits.all()})
        upstreams = {each.name: each for each in row.upstreams.all()} if isinstance(row, Deployment) else {}
        return cls(row, upstreams, sorted(role.name for role in row.roles.all()) if hasattr(row, "roles") else [])


def split_secrets(upstream: dict[str, Any]) -> dict[Secret, str]:
    """Takes those that were given out of an upstream that has been read. An empty one clears what is stored."""
    holders = {None: upstream} | {Interface(name): each for name, each in upstream.get("interfaces", {}).items()}
    return {Secret(name, at): each.pop(name) for at, each in holders.items() for name in SECRET_NAMES if name in each}


def _columns(model: type[Model], but: Collection[str], **kinds: Kind) -> dict[str, Kind]:
    """All of a table's own columns but some. `kinds` says how to read those whose type does not."""
    names = (column.name for column in model._meta.fields if not (column.is_relation or column.primary_key))
    return {values.camel_case(name): Column(model, name, kinds.get(name)) for name in names if name not in but}


def _named(model: type[Model], **columns: str) -> dict[str, Kind]:
    return {name: Column(model, column) for name, column in columns.items()}


def _stored(fields: dict[str, Kind], **options: Any) -> Kind:
    """An object inside a JSON column. It is stored without its empty fields, but an empty secret means something."""

    def without_empty(given: dict[str, Any]) -> dict[str, Any]:
        return {name: each for name, each in given.items() if each not in ("", {}) or name in SECRET_NAMES}

    return Kind(Section(fields, **options), without_empty)


def _header_texts(headers: object) -> dict[str, Any]:
    given = {name: each for name, each in values.read_object(headers).items() if each is not None}
    return {name: json.dumps(each) if isinstance(each, bool) else each for name, each in given.items()}


def _no_addresses(_: object) -> NoReturn:
    raise ValueError("Warmgate does not check addresses. Remove this, and use a firewall.")


class _Rate(Kind):
    """A price, which is stored as plain decimal text, or a tree of prices."""

    def __init__(self, levels: int) -> None:
        super().__init__(anyOf=[{"type": "string"}, {"type": "number"}, {"type": "object"}])
        branches = dict.fromkeys(("ifTrue", "ifFalse"), _Rate(levels - 1)) if levels else {}
        self._tree = _stored({"test": _RATE_TEST, **branches}, required=["test"]) if levels else None

    def _converted(self, value: Any, place: str, context: Context) -> Any:
        if isinstance(value, dict):
            if self._tree is None:
                raise ValueError(f"a price tree may be {MAX_TREE_DEPTH} levels deep.")
            tree = self._tree.read(value, place, context)
            if tree["test"]["operator"] in prices.ORDERINGS:
                Kind(values.read_number).read(tree["test"]["value"], child_place(place, "test", "value"), context)
            return tree
        if not 0 <= (rate := values.read_number(value)) <= prices.MAX_RATE:
            raise ValueError(f"{rate} is not between 0 and {prices.MAX_RATE} USD per token.")
        text = f"{rate:f}" if rate.adjusted() > -_MAX_PLACES else str(rate)
        return text.rstrip("0").rstrip(".") if "." in text and "E" not in text else text


def _fact(name: str) -> str:
    if name not in prices.FACT_NAMES and not _ANSWER_PATH.fullmatch(name):
        raise ValueError(f"{name!r} is none of {', '.join(prices.FACT_NAMES)}, $.service_tier or $.usage.NAME.")
    return name


def _compared(value: object) -> str:
    if isinstance(value, dict | list):
        raise ValueError("expected text or a number.")
    return prices.as_text(value)


def _with_unit(pricing: dict[str, Any]) -> dict[str, Any]:
    """The unit `none` means free, whatever the rates."""
    if pricing.pop("unit", "token") == "none":
        return {"unit": "none"}
    return {"unit": "token"} | pricing if pricing else {}


_NAMES, _STATUSES = Each(TEXT), Each(INTEGER)
_URL = checked(TEXT, validators.validate_url)
_OBJECT = checked(Kind(values.read_object, values.read_json, type="object"), validators.validate_storable)
_HEADERS = Kind(_header_texts, Each(TEXT, by_name=True))
_EXTRA_DATA = Kind(values.read_extra_data, anyOf=[{"type": "string"}, {"type": "object"}])
_SECRET_DATA = Kind(_EXTRA_DATA, writeOnly=True)
_KEY = checked(Kind(values.read_provider_key, type="string", writeOnly=True), validators.validate_header_value)
_LIFETIME, _TOKENS = Kind(values.read_lifetime, type="number"), Kind(values.read_token_count, type="integer")
_CACHE_RULES = _stored({"seconds": _LIFETIME, "longSeconds": _LIFETIME, "minimumTokens": _TOKENS})

_OPERATOR = one_of("==", "!=", *prices.ORDERINGS, may_be_empty=False)
_TEST_FIELDS = {"field": Kind(TEXT, _fact), "operator": _OPERATOR, "value": Kind(_compared)}
_RATE_TEST = Section(_TEST_FIELDS, required=_TEST_FIELDS)
_UNIT = one_of("token", "none", otherwise="Warmgate prices by token, not by {}. Use token or none.")
PRICING = Kind(_stored({"unit": _UNIT} | dict.fromkeys(prices.RATE_NAMES, _Rate(MAX_TREE_DEPTH))), _with_unit)

_AUTH_COLUMNS = [column.name for column in Upstream._meta.fields if re.match("auth_(?!header)", column.name)]
_UPSTREAM_OPTIONS = _stored({"endpoint": _URL, "extraData": _EXTRA_DATA, "key": _KEY, "secretExtraData": _SECRET_DATA})
UPSTREAM = Section(
    {
        "id": Column(Upstream, "name", Kind(TEXT, lambda name: name or None)),
        **_columns(
            Upstream,
            but=("name", "interface_secrets", *_AUTH_COLUMNS),
            speaks=Kind(Each(one_of(*Interface, may_be_empty=False)), dict.fromkeys, list),
            key=_KEY,
            pricing=PRICING,
            cache_rules=_CACHE_RULES,
            headers=_HEADERS,
            extra_data=_EXTRA_DATA,
            secret_extra_data=_SECRET_DATA,
            interfaces=Section({each.value: _UPSTREAM_OPTIONS for each in Interface}),
        ),
        "auth": Section(_named(Upstream, **{values.camel_case(each[len("auth_") :]): each for each in _AUTH_COLUMNS})),
    },
    skipped=("authType",),  # DIAL reads it for routes alone.
    deciding=(*_ADDRESSES, "id", "provider", "format", "auth", *SECRET_NAMES),
)

FEATURES = Section(
    _named(Deployment, cacheSupported="cache_supported", autoCachingSupported="auto_caching_supported"),
    skipped=(
        *("rateEndpoint", "tokenizeEndpoint", "truncatePromptEndpoint", "configurationEndpoint", "allowResume"),
        *("accessibleByPerRequestKey", "consentRequired", "supportCommentInRateResponse", "reasoningEfforts"),
        *("systemPromptSupported", "toolsSupported", "seedSupported", "contentPartsSupported", "addonsSupported"),
        *("urlAttachmentsSupported", "folderAttachmentsSupported", "assistantAttachmentsInRequestSupported"),
        *("temperatureSupported", "customTemperatureSupported", "parallelToolCallsSupported", "maxTokensSupported"),
        *("maxCompletionTokensSupported", "reasoningEffortsSupported"),
    ),
)
_TIMEOUTS = Section(
    _named(Deployment, connect="connect_timeout", headers="header_timeout", idle="idle_timeout")
    | _named(Deployment, firstOutput="first_output_timeout")
)
_MODEL_OPTIONS = _stored(
    {
        "baseUrl": _URL,
        "features": FEATURES,
        "defaults": _OBJECT,
        "defaultHeaders": checked(_HEADERS, validators.validate_headers),
        "overridePaths": Section({each.value: TEXT for each in Operation}),
        "mode": Kind(one_of("passthrough", otherwise=_ONLY_PASSTHROUGH), lambda _: ""),
    },
    refused={
        "translator": _TRANSLATORS,
        "plugin": "Warmgate runs no plugins. Give this interface an adapter's baseUrl.",
    },
)
MODEL = Section(
    {
        "type": one_of("chat", "completion", "embedding", otherwise="expected chat or embedding, not {}."),
        **_columns(
            Deployment,
            but=("name", "restricted", *FEATURES.paths, *_TIMEOUTS.paths),
            aliases=_NAMES,
            fallbacks=_NAMES,
            interfaces=Section({each.value: _MODEL_OPTIONS for each in Interface}),
            fields_hashing_order=_NAMES,
            cache_rules=_CACHE_RULES,
            pricing=PRICING,
            defaults=_OBJECT,
            responses_defaults=_OBJECT,
            default_headers=_HEADERS,
            retriable_error_codes=_STATUSES,
        ),
        "userRoles": _NAMES,
        "features": FEATURES,
        "timeouts": _TIMEOUTS,
        "upstreams": Each(UPSTREAM),
    },
    skipped=(
        *("name", "displayName", "displayVersion", "description", "descriptionKeywords", "intro", "iconUrl"),
        *("reference", "author", "createdAt", "updatedAt", "catalogSchemaId", "catalogProperties", "dependencies"),
        *("limits", "tokenizerModel", "embeddingDimensions", "inputAttachmentTypes", "maxInputAttachments"),
        "sessionAffinity",  # Warmgate always follows a client's session id.
    ),
    refused={
        "interceptors": _INTERCEPTORS,
        "forwardAuthToken": "Warmgate never passes a client's credentials on. Remove this if the adapter needs none.",
    },
    deciding=(*_ADDRESSES, "type", "upstreams"),
)

_PERIODS = ("minute", "day", "week", "month")
LIMIT = Section(
    _named(RoleLimit, **{period: f"tokens_{period}" for period in _PERIODS})
    | _named(RoleLimit, requestHour="requests_hour", requestDay="requests_day")
)
ROLE = Section(
    {
        "per": Column(Role, "per"),
        "limits": Each(Kind(lambda entry: {} if entry is None else entry, LIMIT), by_name=True),
        "costLimit": Section(_named(Role, **{period: f"cost_{period}" for period in _PERIODS})),
    },
    skipped=("name", "share"),
)
KEY = Section(
    _named(ClientKey, project="project", label="label", expiresAt="expires_at")
    | {"role": TEXT, "roles": _NAMES, "allowedIpAddressRanges": Kind(_no_addresses)}
    | {"key": TEXT},  # DIAL's files may repeat the entry's name here.
    skipped=("secured",),  # Warmgate logs no bodies for any key.
)

_ONLY_SCHEDULE = "Warmgate's days begin at 00:00 UTC, and its weeks on Monday."
_SCHEDULE = {"timezone": "UTC", "weekStartDay": "Mon", "resetTime": "00:00"}
# The entries of its three large sections are read one by one, so that no place holds a client key.
FILE = Section(
    {
        **dict.fromkeys(("models", "roles", "keys"), Kind(values.read_object)),
        "retriableErrorCodes": Column(Installation, "retriable_error_codes", _STATUSES),
        "rateLimitSchedule": Section(
            {name: one_of(only, otherwise=_ONLY_SCHEDULE) for name, only in _SCHEDULE.items()}
        ),
    },
    skipped=(
        *("applications", "applicationTypeSchemas", "assistant", "addons", "toolsets", "routes"),
        *("interceptors", "translators", "plugins", "catalogSchemas", "defaultLocale", "tracing", "$schema"),
    ),
    refused={"globalInterceptors": _INTERCEPTORS},
)

NAME = Column(Role, "name", Kind())  # Models and roles have the same rules for a name.
OF_TABLE: dict[type, Section] = {Deployment: MODEL, Upstream: UPSTREAM, Role: ROLE, RoleLimit: LIMIT, ClientKey: KEY}
