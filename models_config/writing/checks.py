"""The rules that span several fields, and the values that are valid and all but surely not meant.

Each check expects rows whose single fields are valid, and gives the file's paths. The admin and the API refuse all that
they find, since a person is there to correct it. A file may be an old one, which must still import if it worked. A
doubtful value that is stored already is no fault, so that it never stands in the way of another edit.
"""

import importlib.util
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from django.conf import settings

from models_config.interfaces import Interface, Operation
from models_config.loading.targets import quote_for
from models_config.models import Deployment, Secret, Upstream
from models_config.prices import RATE_NAMES, is_free
from models_config.providers import CUSTOM, PROVIDERS, credentials
from models_config.providers.endpoints import VERTEX_ROOT, adapter_for, first_url, provider_url
from models_config.schema import hiding
from models_config.schema.report import Problem, child_place
from models_config.schema.sections import UPSTREAM
from models_config.snapshot import AuthType, Format, name_table, resolve_alias
from models_config.validators import parsed_json

Origin = tuple[str, str | None, int]
Written = list[tuple[Deployment, Deployment | None, str]]  # Saved models, each with the one it replaced and its place.

TYPE_OF_COLUMN = {
    "auth_name": AuthType.FILE,
    **dict.fromkeys(("auth_region", "auth_access_key_id"), AuthType.AWS),
    **dict.fromkeys(("auth_tenant_id", "auth_client_id", "auth_scope"), AuthType.ENTRA),
}
# In USD for one token. The two are 0.001 and 5,000 for a million, and real prices lie well between them.
LOWEST_USUAL_RATE = Decimal("1e-9")
HIGHEST_USUAL_RATE = Decimal("0.005")
HIGHEST_USUAL_SEARCH = 1  # Providers list the price of 1,000 searches, which is $1 or more.

_ALWAYS_REQUIRED = ("auth_name", "auth_region")
_REQUIRED_WITH_KEY = ("auth_access_key_id", "auth_tenant_id", "auth_client_id")
_CLOUD_TYPES = (AuthType.AWS, AuthType.GOOGLE, AuthType.ENTRA)
_CLOUD_OF_FORMAT: dict[str, AuthType] = {Format.VERTEX: AuthType.GOOGLE, Format.BEDROCK_INVOKE: AuthType.AWS}
_EXTRAS: dict[str, tuple[str, str]] = {
    AuthType.AWS: ("aws", "botocore"),
    AuthType.GOOGLE: ("google", "google.auth"),
    AuthType.ENTRA: ("azure", "azure.identity"),
    Format.BEDROCK_INVOKE: ("aws", "botocore"),  # It decodes the frames of a stream.
}
_ONLY_DIRECT = "is for an upstream that is called directly, not through an adapter."
_OTHER_ROUTE = re.compile(r"/v\d+\w*(?:/openai)?(/models|/messages/count_tokens|/v1)/?$")
_PLACEHOLDER = re.compile(r"\b(RESOURCE|REGION|PROJECT|WORKSPACE|HOST)\b|[<{]\w[\w -]*[>}](?<!<hidden>)")
_USUAL_KEY_HEADERS = ("", "authorization", "api-key", "x-api-key")
_BEFORE_KEY = re.compile(r"((authorization|(x-)?api-key): *)?bearer +|(authorization|(x-)?api-key): *", re.I)
_KEY_MISTAKES = {
    r"\s": "there is a space or a line break inside this. Copy the key again, in one piece.",
    r"""^(["'`]).*\1$""": "this stands in quotes. Enter the key without them.",
    r"\.{3}|\*{3}|^<hidden>$": "this is a key as a console shows it, with a part left out. Enter the whole key.",
    r"^\$\{?[A-Z_][A-Z0-9_]*\}?$|^[A-Z][A-Z0-9]*_[A-Z0-9_]*=.": "this holds a variable's name. Enter the key alone.",
}


class Fault(NamedTuple):
    place: str
    message: str
    in_a_file: Literal["refused", "noted", "passed"] = "refused"


def in_deployment(row: Deployment, stored: Deployment | None, upstreams: list[Upstream]) -> Iterator[Fault]:
    if row.interfaces == {} and not (row.endpoint or row.responses_endpoint):
        yield Fault("interfaces", "none is listed. List one, or leave the field out to serve all but embeddings.")
    if row.is_pattern and row.aliases:
        yield Fault("aliases", "a pattern passes on the name that it is called by, so it can have no other.")
    if row.name in row.aliases:
        yield Fault("aliases", f"{row.name!r} is this deployment's own name.")
    if "*" in row.override_name and not (row.is_pattern or row.uses_adapter):
        yield Fault("overrideName", "a * here needs a model whose name ends in *.")
    for interface, options in (row.interfaces or {}).items():
        place, paths = f"interfaces.{interface}.overridePaths", options.get("overridePaths", {})
        if paths and not (row.base_url or options.get("baseUrl")):
            yield Fault(place, "These need an adapter's baseUrl. Give a direct upstream its endpoint.")
        for operation, path in paths.items():
            yield from _in_override_path(place, Interface(interface), Operation(operation), path)
    yield from _in_urls(row, stored)
    yield from _in_prices(row.pricing, stored.pricing if stored else {}, upstreams or [Upstream(deployment=row)])


def in_upstream(row: Upstream, stored: Upstream | None, entered: Collection[Secret]) -> Iterator[Fault]:
    """`row` holds the secrets that it will be saved with, and `entered` names those that this edit gave or cleared."""
    yield from _in_address(row)
    yield from _in_extra_data(row)
    yield from _in_format(row)
    yield from _in_auth(row)
    for secret in secrets_to_enter_again(stored, row, entered) if stored else ():
        what = f"{secret.name} for {secret.interface.label}" if secret.interface else "value"
        where = "a new host" if stored and _use_of_key(stored) == _use_of_key(row) else "a new host or sign-in"
        advice = 'Enter it again, or clear it (in a file, with "").'
        yield Fault(str(secret), f"the stored {what} would go to {where}. {advice}")
    yield from _in_urls(row, stored)
    yield from _in_prices(row.pricing, stored.pricing if stored else {}, [row])
    yield from _in_new_keys(row, stored.get_secrets() if stored else {})


def among_aliases(written: Written, leaving: Collection[str] = ()) -> Iterator[Problem]:
    """It runs once all are saved, since an alias may move between two models. Those of `leaving` count as free."""
    others = dict(Deployment.objects.values_list("name", "aliases"))
    staying = others.keys() - {*leaving, *(row.name for row, *_ in written)}
    owners = {each: name for name in staying for each in (name, *others[name])}
    for row, _, place in written:
        if (other := owners.setdefault(row.name, row.name)) != row.name:
            yield Problem(place, f"the name {row.name!r} is already an alias of {other!r}.")
        for alias in row.aliases:  # Patterns may overlap, since the longest wins.
            if (other := owners.setdefault(alias, row.name)) != row.name:
                yield Problem(child_place(place, "aliases"), f"{alias!r} already names the deployment {other!r}.")


def among_fallbacks(written: Written) -> Iterator[Problem]:
    """It runs once all are saved, since a fallback may name a later model."""
    names = name_table(aliases := dict(Deployment.objects.values_list("name", "aliases")))
    for row, stored, place in written:
        for name in row.fallbacks:
            # One that is stored already may have lost its model since. Requests pass over it, and so does this.
            if (found := resolve_alias(names, name)) not in aliases and not (stored and name in stored.fallbacks):
                yield Problem(child_place(place, "fallbacks"), f"no model serves the name {name!r}.")
            elif found == row.name and not row.is_pattern:
                yield Problem(child_place(place, "fallbacks"), f"{name!r} is this model itself.")


def origins_of(upstreams: Iterable[Upstream], interfaces: Collection[Interface] = tuple(Interface)) -> set[Origin]:
    """The providers', and the adapters' if there are any."""
    urls = []
    for upstream in upstreams:
        for interface in interfaces:
            adapter = adapter_for(upstream.deployment, interface)
            urls.append(provider_url(upstream, interface, through_adapter=True))
            urls += [adapter.base_url, adapter.endpoint] if adapter else []
    split = (urlsplit(url) for url in urls if url)
    return {(parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)) for parts in split}


def stray_credentials(places: list[str], before: list[Upstream], after: list[Upstream]) -> list[Problem]:
    """`places` are the fields in which a hidden credential was kept."""
    advice = f"the stored credential would go to a new host. Write it in place of {hiding.MARK}."
    return [Problem(place, advice) for place in places if origins_of(after) - origins_of(before)]


def secrets_to_enter_again(stored: Upstream, edited: Upstream, entered: Collection[Secret] = ()) -> list[Secret]:
    """The stored secrets that the edit would send somewhere new. An adapter receives the secrets too."""
    kept = (secret for secret in stored.get_secrets() if secret not in entered)
    return [secret for secret in kept if _recipients(edited, secret) - _recipients(stored, secret)]


def _recipients(upstream: Upstream, secret: Secret) -> set[object]:
    secrets, is_key = upstream.get_secrets(), secret.name == "key"
    if secret not in secrets or (is_key and upstream.auth_type == AuthType.FILE):
        return set()
    without_their_own = [each for each in Interface if Secret(secret.name, each) not in secrets]
    origins = origins_of([upstream], [secret.interface] if secret.interface else without_their_own)
    return {(origin, is_key and _use_of_key(upstream)) for origin in origins}


def _use_of_key(upstream: Upstream) -> object:
    """A cloud's secret never reaches the upstream. Another type would send it there, or get other tokens with it."""
    return upstream.auth_type, upstream.auth_tenant_id, upstream.auth_client_id, upstream.auth_scope


def _in_override_path(place: str, interface: Interface, operation: Operation, path: str) -> Iterator[Fault]:
    has_id = operation in (Operation.CHAT, Operation.EMBED) or "{id}" in operation.tail
    placeholders = ("{id}", "{overrideName}") if has_id else ("{overrideName}",)
    if operation.interface is not interface:
        own = ", ".join(each for each in Operation if each.interface is interface)
        yield Fault(place, f"'{operation}' is none of this interface's operations: {own}.")
    elif not re.fullmatch(r"/[!-~]*", path) or "#" in path:
        yield Fault(place, f"The path of {operation} must start with / and be ASCII text without a space or #.")
    elif re.search("[{}]", re.sub("|".join(map(re.escape, placeholders)), "", path)):
        yield Fault(place, f"The path of {operation} may hold no placeholder but {' and '.join(placeholders)}.")


def _in_address(row: Upstream) -> Iterator[Fault]:
    if row.deployment.uses_adapter:
        if row.speaks:
            yield Fault("speaks", f"this {_ONLY_DIRECT}")
    elif not first_url(row):
        hint = PROVIDERS[row.provider or CUSTOM].url_hint
        other = f", such as {hint}" if hint else ", a complete endpoint, or a provider with one URL"
        yield Fault("baseUrl", f"An upstream that is called directly needs a base URL{other}.")
    else:
        for interface in map(Interface, row.speaks):
            if not provider_url(row, interface, through_adapter=False):
                yield Fault("speaks", f"none of this upstream's URLs is for {interface}.")


def _in_extra_data(row: Upstream) -> Iterator[Fault]:
    secrets, pairs = row.get_secrets(), {"": (row.extra_data, row.secret_extra_data)}
    for name, options in row.interfaces.items():
        secret = secrets.get(Secret("secretExtraData", Interface(name)), "")
        pairs[f"interfaces.{name}"] = options.get("extraData", ""), secret
    for place, (plain, secret) in pairs.items():
        # As in DIAL, one half of an interface may override keys in the other half of the upstream.
        halves = plain or row.extra_data, secret or row.secret_extra_data
        if (plain or secret) and all(halves):
            first, second = map(parsed_json, halves)
            if not (isinstance(first, dict) and isinstance(second, dict)):
                yield Fault(place, "When extraData and secretExtraData are both set, both must be JSON objects.")
            elif plain and secret and (shared := first.keys() & second.keys()):
                yield Fault(place, f"extraData and secretExtraData both have {min(shared)!r}.")


def _in_format(row: Upstream) -> Iterator[Fault]:
    if row.format == Format.STANDARD:
        return
    yield from _in_cloud_choice(row, "format", row.format)
    if row.endpoint or row.responses_endpoint or any(options.get("endpoint") for options in row.interfaces.values()):
        yield Fault("format", f"{row.format} builds its URLs from baseUrl, so remove the complete endpoints.")
    elif row.format == Format.VERTEX and not VERTEX_ROOT.search(row.base_url):
        example = "https://us-east5-aiplatform.googleapis.com/v1/projects/PROJECT/locations/us-east5"
        yield Fault("baseUrl", f"for vertex it must end in /locations/REGION, as in {example}.")
    if row.deployment.only_embeds:
        yield Fault("format", f"{row.format} speaks Messages alone, so it cannot serve embeddings.")
    if row.auth_type in _CLOUD_TYPES and row.auth_type != _CLOUD_OF_FORMAT[row.format]:
        yield Fault("auth.type", f"{row.format} takes key, file or {_CLOUD_OF_FORMAT[row.format]}.")


def _in_auth(row: Upstream) -> Iterator[Fault]:
    auth_type, required = AuthType(row.auth_type), _ALWAYS_REQUIRED + (_REQUIRED_WITH_KEY if row.has_key else ())
    if auth_type in _CLOUD_TYPES:
        yield from _in_cloud_choice(row, "auth.type", auth_type)
    for column, own_type in TYPE_OF_COLUMN.items():
        place = ".".join(UPSTREAM.paths[column])
        if getattr(row, column) and own_type is not auth_type:
            yield Fault(place, f"this belongs to auth.type {own_type}, but the type is {auth_type}.")
        elif not getattr(row, column) and own_type is auth_type and column in required:
            yield Fault(place, f"auth.type {auth_type} needs this.")
    if row.auth_access_key_id and not row.has_key:
        yield Fault("key", "an access key id needs its secret access key here.")
    if auth_type is AuthType.FILE and row.auth_name and not _stays_in_folder(row.auth_name):
        yield Fault("auth.name", "give the name of a file inside WARMGATE_KEY_DIR, such as east or team/east.")
    if auth_type in _CLOUD_TYPES:
        yield from _in_identity(row, auth_type)


def _in_cloud_choice(row: Upstream, place: str, choice: str) -> Iterator[Fault]:
    extra, module = _EXTRAS.get(choice, ("", ""))
    if row.deployment.uses_adapter:
        yield Fault(place, f"{choice} {_ONLY_DIRECT}")
    elif extra and not _is_installed(module):
        yield Fault(place, f'this needs the extra "{extra}". Install it with: pip install "warmgate[{extra}]"')


def _in_identity(row: Upstream, auth_type: AuthType) -> Iterator[Fault]:
    secrets = row.get_secrets()
    for secret, value in secrets.items():
        if auth_type is AuthType.GOOGLE and secret.name == "key" and not _is_service_account(value):
            yield Fault(str(secret), "auth.type google needs the JSON of a service account's key here.")
    keyless = (interface for interface in Interface if not (row.key or Secret("key", interface) in secrets))
    urls = list(filter(None, (provider_url(row, interface, through_adapter=False) for interface in keyless)))
    if not all(credentials.may_get_machine_identity(auth_type, url) for url in urls):
        rule = "which goes only to that cloud's own model service, over https"
        yield Fault("key", f"without a key, auth.type {auth_type} uses the machine's own identity, {rule}.")
    if urls and row.auth_scope not in ("", *credentials.ENTRA_SCOPES):
        yield Fault("auth.scope", f"the machine's own identity may ask for {' or '.join(credentials.ENTRA_SCOPES)}.")


def _is_service_account(key: str) -> bool:
    """Google's other kinds of credential file can name a file to read or a program to run."""
    members = parsed_json(key)
    if not isinstance(members, dict) or members.get("type") != "service_account":
        return False
    return all(isinstance(members.get(name), str) for name in ("client_email", "private_key", "token_uri"))


def _stays_in_folder(name: str) -> bool:
    try:
        # The folder may exist only on the nodes that serve, and there the request path follows the links.
        return bool(credentials.key_file(name) if settings.KEY_DIR else credentials.KEY_FILE_NAME.fullmatch(name))
    except ValueError:
        return False


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def _in_new_keys(row: Upstream, stored: Mapping[Secret, str]) -> Iterator[Fault]:
    # Another header may want a scheme before the key, an adapter may want anything, and Google's key is JSON.
    if row.auth_header.lower() not in _USUAL_KEY_HEADERS or row.auth_type == AuthType.GOOGLE:
        return
    for secret, key in row.get_secrets().items():
        if secret.name != "key" or key == stored.get(secret) or key.startswith("{"):
            continue
        if found := _BEFORE_KEY.match(key):
            message = f"enter the key alone, without “{found[0].strip()}” before it."
            yield Fault(str(secret), message, "noted" if row.deployment.uses_adapter else "refused")
        elif pattern := next((each for each in _KEY_MISTAKES if re.search(each, key)), None):
            yield Fault(str(secret), _KEY_MISTAKES[pattern], "noted")


def _in_urls(row: Deployment | Upstream, stored: Deployment | Upstream | None) -> Iterator[Fault]:
    before = _urls_of(stored) if stored else {}
    for place, url in _urls_of(row).items():
        if not url or url == before.get(place):
            continue
        if found := _OTHER_ROUTE.search(urlsplit(url).path):
            yield Fault(place, f"remove {found[1]} from the end: Warmgate adds each route itself.")
        elif found := _PLACEHOLDER.search(url.partition("?")[0]):
            yield Fault(place, f"put your own value in place of {found[0]}.", "noted")


def _urls_of(row: Deployment | Upstream) -> dict[str, str]:
    urls = {"baseUrl": row.base_url, "endpoint": row.endpoint, "responsesEndpoint": row.responses_endpoint}
    for interface, options in (row.interfaces or {}).items():
        urls |= {f"interfaces.{interface}.{name}": options.get(name) for name in ("baseUrl", "endpoint")}
    return urls


def _in_prices(pricing: Mapping[str, Any], stored: Mapping[str, Any], upstreams: list[Upstream]) -> Iterator[Fault]:
    if not pricing or is_free(pricing) or pricing == stored:
        return
    for name in ["prompt"] if upstreams[0].deployment.only_embeds else ["prompt", "completion"]:
        if name not in pricing and not all(_is_listed(each, name) for each in upstreams):
            advice = "the catalog lacks this. With other prices, give this one too, or 0."
            yield Fault(f"pricing.{name}", advice, "passed")  # An import names all such models in one note of its own.
    changed = {name for name in RATE_NAMES if pricing.get(name) != stored.get(name) and name in pricing}
    inputs = _leaves(pricing.get("prompt"))
    for name in RATE_NAMES:
        leaves = _leaves(pricing.get(name))
        doubts = filter(None, (_doubt_about(name, rate) for rate in leaves if rate and name in changed))
        if doubt := next(doubts, None):
            yield Fault(f"pricing.{name}", doubt, "noted")
        # Such prices come from two fields that were swapped, and would make routing avoid the cache.
        elif name == "cacheRead" and changed & {"prompt", name} and leaves and inputs and min(leaves) > max(inputs):
            doubt = "this is above the input price, though a cache read is the cheaper of the two."
            yield Fault(f"pricing.{name}", doubt, "noted")


def _is_listed(upstream: Upstream, name: str) -> bool:
    """A pattern is priced name by name, and no name at a hosted provider escapes a budget."""
    quote = quote_for(upstream)
    return getattr(quote.prices or (quote.assumed if upstream.deployment.is_pattern else None), name, None) is not None


def _leaves(rate: Any) -> list[Decimal]:
    if isinstance(rate, dict):
        return _leaves(rate.get("ifTrue")) + _leaves(rate.get("ifFalse"))
    return [] if rate is None else [Decimal(rate)]


def _doubt_about(name: str, rate: Decimal) -> str:
    if name == "webSearch":
        advice = f"it is the price of one search. For ${_plain(rate)} per 1,000, give {_plain(rate / 1000)}."
        return f"this is very high: {advice}" if rate >= HIGHEST_USUAL_SEARCH else ""
    cost = f"it makes ${_plain(rate * 10**6)} for a million tokens"
    if rate > HIGHEST_USUAL_RATE:
        return f"this is very high: {cost}. In a file or a tree, prices are per token, not per million."
    return f"this is very low: {cost}. Did you mean ${_plain(rate * 10**12)}?" if rate < LOWEST_USUAL_RATE else ""


def _plain(number: Decimal) -> str:
    return f"{number.normalize():,f}"
