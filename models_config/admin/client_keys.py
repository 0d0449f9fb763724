"""Client keys: made here, shown once, then expired or revoked."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from models_config.admin.base import moment
from models_config.admin.editing import EditingAdmin, PageForm
from models_config.admin.examples import best_of, callable_by, examples_among
from models_config.admin.fields import ExpiryField
from models_config.admin.issuing import IssuingAdmin, IssuingForm
from models_config.models import KEY_PREFIX, ClientKey, Installation
from models_config.providers import CHAT, MESSAGES, RESPONSES
from models_config.providers.endpoints import served_by
from models_config.schema import sections
from models_config.writing import keys
from models_config.writing.service import writing

MAX_LISTED_PROJECTS = 100


class ClientKeyForm(IssuingForm, PageForm[ClientKey]):
    section, other_places = sections.KEY, {"roles": "roles"}

    expires_at = ExpiryField(
        label="Expires",
        required=False,
        help_text="Such as 2027-01-31 14:30, in UTC, or “in 90 days”. A date alone means the start of that day.",
    )

    class Meta:
        help_texts = {"roles": "Optional. Roles set limits, and open deployments that are only for some roles."}

    def put(self, writer: Any, stored: Any) -> Any:
        expiry, roles = self.value("expires_at"), self.value("roles") or ()
        own = {"expiresAt": expiry.isoformat() if expiry else "", "roles": [role.name for role in roles]}
        document = self.document() | own | {"project": self.value("project") or self.UNNAMED}
        return writer.put_key(document, stored or ClientKey(digest=self.instance.digest))


class ClientKeyAdmin(IssuingAdmin[ClientKey], EditingAdmin[ClientKey]):
    form, prefix = ClientKeyForm, KEY_PREFIX
    list_filter = ["revoked", "project", "roles"]
    readonly_fields = ["state", "created"]
    search_fields = ["project", "label"]
    search_help_text = "A project, a label, or the key itself. Spend leaves out calls with no price or estimate."

    def get_queryset(self, request: HttpRequest) -> QuerySet[ClientKey]:
        return super().get_queryset(request).prefetch_related("roles")

    def rows_with_secret(self, text: str) -> QuerySet[ClientKey]:
        return keys.client_keys_in(text)

    def get_list_filter(self, request: HttpRequest) -> Any:
        """The search finds a project among more than the side of a page can list."""
        has_many = ClientKey.objects.order_by().values("project").distinct()[MAX_LISTED_PROJECTS:].exists()
        return [each for each in self.list_filter if each != "project" or not has_many]

    def get_fields(self, request: HttpRequest, obj: ClientKey | None = None) -> Any:
        return [*(self.readonly_fields if obj else ()), "project", "label", "roles", "expires_at"]

    def issue(self, request: HttpRequest, form: Any, secret: str) -> Any:
        form.instance.digest = Installation.digest_of(secret)
        form.write()
        return form.instance

    def revoke_row(self, request: HttpRequest, row: ClientKey) -> None:
        with writing(request.user) as writer:
            writer.revoke(row)

    def advice_on(self, row: ClientKey) -> dict[str, Any]:
        found = examples_among(deployments := callable_by(row))
        return {
            "original": row,
            "deployments": deployments,
            "curl": best_of(found[CHAT], found[MESSAGES], found[RESPONSES]),
            "openai": best_of(found[CHAT], found[RESPONSES]),
            "anthropic": found[MESSAGES],
            "codex": found[RESPONSES],
            "serves_claude": any(MESSAGES in served_by(each) for each in deployments if each.name == "claude-*"),
        }

    def consequences_of_deleting(self, row: ClientKey) -> list[str]:
        return ["It stops working. Importing a file that lists it would bring it back, while a revoked key stays out."]

    @admin.display(description="project and label", ordering="project")
    def name(self, row: ClientKey) -> str:
        return str(row)

    @admin.display(description="roles")
    def role_names(self, row: ClientKey) -> str:
        return ", ".join(role.name for role in row.roles.all())

    @admin.display(description="expires", ordering="expires_at")
    def expires(self, row: ClientKey) -> str:
        return moment(row.expires_at)
