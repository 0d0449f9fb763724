"""What operators configure. The request path never reads these: it reads the snapshot made from them."""

import json
import secrets
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from django.contrib.admin.models import LogEntry
from django.contrib.contenttypes.fields import GenericForeignKey
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils import timezone

from models_config import providers, validators
from models_config.encryption import EncryptedTextField, digest_client_key
from models_config.interfaces import Interface, Node
from models_config.snapshot import AuthType, CachePolicy, Format

NAME_LENGTH = validators.NAME_LENGTH
KEY_PREFIX = "wg-"
SECRET_NAMES = ("key", "secretExtraData")


class Secret(NamedTuple):
    """Says which of an upstream's secrets is meant. Without an interface it is the upstream's own."""

    name: str
    interface: Interface | None = None

    def __str__(self) -> str:
        return f"interfaces.{self.interface}.{self.name}" if self.interface else self.name


def _text(
    label: str | None, check: Callable[[str], None], help_text: str, **options: Any
) -> models.CharField[str, str]:
    options = {"max_length": NAME_LENGTH, "blank": True} | options
    return models.CharField(label, validators=[check], help_text=help_text, **options)


def _name(label: str, help_text: str, *, unique: bool = False) -> models.CharField[str, str]:
    return _text(label, validators.validate_name, help_text, blank=False, unique=unique)


def _url(label: str, help_text: str) -> models.CharField[str, str]:
    return _text(label, validators.validate_url, help_text, max_length=2000)


def _json(empty: type, *checks: Callable[[Any], None], label: str | None = None) -> Any:
    """Its help text is with the admin's field for it."""
    return models.JSONField(label, default=empty, blank=True, validators=checks)


def _flag(label: str, default: bool, help_text: str) -> models.BooleanField[bool, bool]:
    return models.BooleanField(label, default=default, help_text=help_text)


def _between(least: float, most: float) -> list[Any]:
    return [MinValueValidator(least), MaxValueValidator(most)]


def _seconds(label: str, default: float, help_text: str) -> models.FloatField[float, float]:
    return models.FloatField(label, default=default, validators=_between(0.1, 86_400), help_text=help_text)


def _integer(default: int, help_text: str) -> models.IntegerField[int, int]:
    limits = _between(-(2**31), 2**31 - 1)  # PostgreSQL's range, on SQLite too.
    return models.IntegerField(default=default, validators=limits, help_text=help_text)


def _choice(label: str, choices: Mapping[Any, str], help_text: str = "") -> models.CharField[str, str]:
    """The first choice is the default."""
    options = {str(value): text for value, text in choices.items()}
    default = next(iter(options))
    return models.CharField(
        label, max_length=30, choices=options, default=default, blank=not default, help_text=help_text
    )


def _count_limit(label: str) -> models.PositiveBigIntegerField[int | None, int | None]:
    return models.PositiveBigIntegerField(label, null=True, blank=True)


def _cost_limit(label: str) -> models.DecimalField[Decimal | None, Decimal | None]:
    # SQLite keeps 15 digits exactly.
    return models.DecimalField(
        label, max_digits=15, decimal_places=6, null=True, blank=True, validators=[MinValueValidator(0)]
    )


class Installation(models.Model):
    """The single row of what belongs to the whole gateway. A migration creates it."""

    revision = models.BigIntegerField(default=0)  # Rises with every edit; workers poll it.
    pepper = EncryptedTextField()  # Seeds prefix keys and client key digests, so they outlive a change of secret key.
    retriable_error_codes = _json(list, validators.validate_statuses)
    imported_digest = models.CharField(max_length=64, blank=True)  # Of the file that `serve --config` last imported.

    class Meta:
        verbose_name = verbose_name_plural = "gateway settings"
        default_permissions = ("view", "change")

    def __str__(self) -> str:
        return "Gateway settings"

    @classmethod
    def digest_of(cls, client_key: str) -> str:
        return digest_client_key(cls.objects.get().pepper.encode(), client_key)


class ImportedFile(models.Model):
    """At most one row: keyed digests of what `serve --config` last read, by which the next start sees what changed."""

    fingerprints = models.JSONField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return "Imported file"


class Role(models.Model):
    name = _name("name", "A role named “default” gives its limits to every key that has none.", unique=True)
    per = _choice(
        "counted for each",
        {"project": "Project", "key": "Client key", "user": "User"},
        "Who has this role's budget and limits to themselves.",
    )
    cost_minute = _cost_limit("USD per minute")
    cost_day = _cost_limit("USD per day")
    cost_week = _cost_limit("USD per week")
    cost_month = _cost_limit("USD per month")

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class RoleLimit(models.Model):
    role = models.ForeignKey(Role, models.CASCADE, related_name="limits")
    # A name and no foreign key, so that a limit still holds when its deployment is removed and imported again.
    deployment = _name("deployment", "")
    tokens_minute = _count_limit("tokens per minute")
    tokens_day = _count_limit("tokens per day")
    tokens_week = _count_limit("tokens per week")
    tokens_month = _count_limit("tokens per month")
    requests_hour = _count_limit("requests per hour")
    requests_day = _count_limit("requests per day")

    class Meta:
        ordering = ["deployment"]
        constraints = [models.UniqueConstraint(fields=["role", "deployment"], name="one_limit_per_deployment")]

    def __str__(self) -> str:
        return f"{self.role} on {self.deployment}"


class Deployment(models.Model):
    name = _name(
        "name",
        "What clients send as “model”. One like claude-* serves all names that begin so. It cannot be changed later.",
        unique=True,
    )
    override_name = _text(
        "provider's model name",
        validators.validate_header_value,
        "Sent upstream as “model”, if it differs. A * stands for what the name's * matched.",
    )
    aliases = _json(list, validators.validate_aliases)
    fallbacks = _json(list, validators.validate_fallbacks)
    # In the file's form: {interface: {baseUrl, features, defaults, defaultHeaders, overridePaths}}. Null: not given.
    interfaces = models.JSONField(null=True, blank=True)
    base_url = _url("adapter base URL", "Only to go through a DIAL adapter. Leave empty to call upstreams directly.")
    endpoint = _url("adapter chat URL", "The adapter's complete URL for chat completions.")
    responses_endpoint = _url("adapter Responses URL", "The adapter's complete URL for Responses.")

    restricted = _flag("only for some roles", False, "Otherwise every client key may call it.")
    roles = models.ManyToManyField(
        Role, blank=True, related_name="deployments", help_text="A client key needs one of these."
    )

    cache_supported = _flag("pin at cache markers", True, "Route by the prefixes that clients mark.")
    auto_caching_supported = _flag("pin every prefix", True, "Route by any prefix, marked or not.")
    fields_hashing_order = _json(list, validators.validate_hashing_order, label="chat hashing order")
    pin_seconds = models.PositiveIntegerField(
        "pin lifetime",
        null=True,
        blank=True,
        validators=_between(1, 7 * 86_400),
        help_text="Seconds. By default 600 on Messages and 1800 on OpenAI's interfaces. A request can ask for more.",
    )
    cache_policy = _choice(
        "when the warm upstream is busy",
        {
            "": "Default: by price, or move at once behind an adapter",
            CachePolicy.COST: "Wait or move, by price (cost-priority)",
            CachePolicy.AVAILABILITY: "Move at once (availability-priority)",
            CachePolicy.CACHE: "Stay (cache-priority)",
        },
        "A client's X-DIAL-CACHE-POLICY header beats this.",
    )
    max_wait_seconds = models.FloatField(
        "longest wait",
        default=30,
        validators=_between(0, 3600),
        help_text="Seconds that a request may wait for an upstream, in all. With 0 it never waits.",
    )
    cache_markers = _choice(
        "cache markers",
        {"off": "Off: leave them to clients", "auto": "Auto: add them where they pay"},
        "For Messages requests that have no cache_control marker.",
    )
    cache_ttl = _choice(
        "marker lifetime",
        {"": "As each marker says", "5m": "5 minutes", "1h": "1 hour"},
        "For every marker on Messages, a client's own too.",
    )
    keep_warm = _choice(
        "keep caches warm",
        {"off": "Off", "auto": "Auto: refresh a cache while that saves money"},
        "For Messages. Refreshes cost money, and their prompts stay in the gateway's memory.",
    )
    # In the file's form: {seconds, longSeconds, minimumTokens}. What is left out is the provider's.
    cache_rules = _json(dict)
    # In the file's form, per single token.
    pricing = _json(dict, validators.validate_pricing)

    defaults = _json(dict, validators.validate_object, label="chat defaults")
    responses_defaults = _json(dict, validators.validate_object, label="Responses defaults")
    default_headers = _json(dict, validators.validate_headers)
    request_stream_usage = _flag(
        "ask chat streams for usage",
        True,
        "Turn off for a provider that refuses stream_options. Such streams then have no token counts.",
    )

    max_retry_attempts = models.PositiveSmallIntegerField(
        "attempts",
        default=5,
        validators=_between(1, 100),
        help_text="The most upstream calls for one request, the first included.",
    )
    retriable_error_codes = _json(list, validators.validate_statuses, label="more statuses to retry")
    connect_timeout = _seconds("connect timeout", 5, "Seconds to connect to an upstream.")
    header_timeout = _seconds("answer timeout", 600, "Seconds until an answer begins, over all attempts.")
    idle_timeout = _seconds("silence timeout", 300, "Seconds that an answer may stay silent.")
    first_output_timeout = models.FloatField(
        "first output timeout",
        null=True,
        blank=True,
        validators=_between(0.1, 86_400),
        help_text="Seconds without output after which another upstream is tried. The first call may still be billed.",
    )

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def uses_adapter(self) -> bool:
        per_interface = (options.get("baseUrl") for options in (self.interfaces or {}).values())
        return bool(self.base_url or self.endpoint or self.responses_endpoint or any(per_interface))

    @property
    def only_embeds(self) -> bool:
        return set(self.interfaces or ()) == {Interface.EMBEDDINGS}

    @property
    def is_pattern(self) -> bool:
        return self.name.endswith("*")

    def options_on(self, interface: Interface) -> Any:
        return (self.interfaces or {}).get(interface, {})

    def cache_flags(self, interface: Interface) -> tuple[bool, bool]:
        """Whether it pins at markers, and at any prefix."""
        own = self.options_on(interface).get("features", {})
        at_markers = own.get("cacheSupported", self.cache_supported)
        return at_markers, own.get("autoCachingSupported", self.auto_caching_supported)

    def resolve_fields_hashing_order(self, interface: Interface) -> tuple[Node, ...]:
        """The other interfaces never inherit the chat order: it would leave out their system prompt."""
        if interface is not Interface.CHAT:
            return interface.node_order
        configured = [Node.from_designator(designator) for designator in self.fields_hashing_order]
        # A node that the order leaves out still shapes the prompt, so it goes first.
        return (*(node for node in interface.node_order if node not in configured), *configured)


class Upstream(models.Model):
    deployment = models.ForeignKey(Deployment, models.CASCADE, related_name="upstreams")
    name = _name("id", "Optional, such as “east”. Clients and support staff see it, and it cannot be changed later.")
    provider = models.CharField(max_length=30, blank=True, choices=providers.choices)
    speaks = _json(list)  # The interfaces that it takes. By default, those of its provider.
    base_url = _url("base URL", "As in the provider's manual, with or without /v1.")
    endpoint = _url("complete chat or Messages URL", "For a provider whose path is not the usual one, such as Azure.")
    responses_endpoint = _url("complete Responses URL", "")
    key = EncryptedTextField("API key", blank=True, validators=[validators.validate_header_value])
    auth_header = _text(
        "key header",
        validators.validate_auth_header,
        "By default x-api-key on Messages, api-key on Azure, and otherwise Authorization: Bearer.",
        max_length=100,
    )
    override_name = _text(
        "its own model name", validators.validate_header_value, "Sent as “model”, in place of the deployment's."
    )
    pricing = _json(dict, validators.validate_pricing)
    cache_rules = _json(dict)  # Each that is given beats the deployment's.
    headers = _json(dict, validators.validate_headers)
    format = _choice(
        "format",
        {Format.STANDARD: "Standard", Format.VERTEX: "Vertex AI", Format.BEDROCK_INVOKE: "Bedrock InvokeModel"},
    )

    auth_type = _choice(
        "sign-in",
        {
            AuthType.KEY: "The API key",
            AuthType.FILE: "A key in a file",
            AuthType.AWS: "AWS signature",
            AuthType.GOOGLE: "Google service account",
            AuthType.ENTRA: "Microsoft Entra",
        },
    )
    auth_name = _text("key file", validators.validate_name, "The name of a file in WARMGATE_KEY_DIR.")
    auth_region = _text("AWS region", validators.validate_identifier, "Such as us-east-1.")
    auth_access_key_id = _text("AWS access key id", validators.validate_identifier, "")
    auth_tenant_id = _text("Entra tenant id", validators.validate_identifier, "")
    auth_client_id = _text("Entra client id", validators.validate_identifier, "")
    auth_scope = _text("Entra scope", validators.validate_header_value, "By default that of Azure's AI services.")

    # Both as text: a JSON object, or a plain string if only one of them is set.
    extra_data = models.TextField(blank=True, help_text="For an adapter: sent in X-UPSTREAM-EXTRA-DATA.")
    secret_extra_data = EncryptedTextField(blank=True)
    # In the file's form: {interface: {endpoint, extraData}}, with extraData as text.
    interfaces = _json(dict)
    # JSON text: {interface: {key, secretExtraData}}, both as text.
    interface_secrets = EncryptedTextField(blank=True)

    weight = _integer(1, "Its share of the load in its tier. 0 disables it.")
    tier = _integer(0, "A higher tier is a spare, used when all lower ones are out.")
    draining = models.BooleanField(default=False, help_text="Takes no new conversations and keeps those it has.")
    account = _text(
        None,
        validators.validate_name,
        "Upstreams with the same account share stored responses. By default: the same URL and key.",
    )

    class Meta:
        ordering = ["tier", "pk"]
        constraints = [models.UniqueConstraint(fields=["deployment", "name"], name="one_upstream_per_id")]

    def __str__(self) -> str:
        return self.name

    @property
    def has_key(self) -> bool:
        return any(secret.name == "key" for secret in self.get_secrets())

    def get_secrets(self) -> dict[Secret, str]:
        """Those that are set, whichever column holds them."""
        found = {Secret("key"): self.key, Secret("secretExtraData"): self.secret_extra_data}
        for interface, options in json.loads(self.interface_secrets or "{}").items():
            found |= {Secret(name, Interface(interface)): value for name, value in options.items()}
        return {secret: value for secret, value in found.items() if value}

    def set_secrets(self, values: Mapping[Secret, str]) -> None:
        """Replaces them all."""
        self.key, self.secret_extra_data = (values.get(Secret(name), "") for name in SECRET_NAMES)
        by_interface: dict[str, dict[str, str]] = {}
        for secret, value in values.items():
            if secret.interface and value:
                by_interface.setdefault(secret.interface, {})[secret.name] = value
        self.interface_secrets = json.dumps(by_interface, sort_keys=True) if by_interface else ""


class ClientKey(models.Model):
    project = _name("project", "Keys of one project share pins, stored responses and limits.")
    label = _text(None, validators.validate_name, "Who or what uses this key.")
    digest = models.CharField(max_length=64, unique=True, editable=False)
    roles = models.ManyToManyField(Role, blank=True, related_name="keys")
    created_at = models.DateTimeField("created", auto_now_add=True)
    expires_at = models.DateTimeField("expires", null=True, blank=True)
    revoked = models.BooleanField(default=False)
    # "listed" while the file of `serve --config` has this key, and "removed" if leaving that file revoked it.
    file_state = models.CharField(max_length=10, blank=True, editable=False)

    class Meta:
        ordering = ["project", "pk"]

    def __str__(self) -> str:
        return f"{self.project}: {self.label or f'key {self.pk}'}"

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()

    @property
    def state(self) -> str:
        return "revoked" if self.revoked else "expired" if self.has_expired else "active"

    def generate(self) -> str:
        """Gives this row a new key and returns it. Only its digest is kept."""
        key = KEY_PREFIX + secrets.token_urlsafe(32)
        self.digest = Installation.digest_of(key)
        return key


class HistoryEntry(LogEntry):
    subject = GenericForeignKey()  # None once the row has been deleted.

    class Meta:
        proxy = True
        verbose_name_plural = "history entries"
        default_permissions = ("view",)
