"""Roles, with their budgets and their limits on each deployment."""

from collections.abc import Iterator
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Count, QuerySet
from django.http import HttpRequest

from models_config.admin.base import fieldset
from models_config.admin.editing import EditingAdmin, PageForm, RowsFormSet, SectionForm
from models_config.admin.fields import number_fields
from models_config.file.exporting import export
from models_config.models import Deployment, Role, RoleLimit
from models_config.schema import sections
from models_config.writing import keys

MAX_NAMED_KEYS = 50

_ON_BUDGETS = (
    "A budget or limit of 0 denies access. Roles counted for different things all hold. Of those counted alike, one "
    "with room is enough. Minutes and hours roll; days, weeks and months follow the calendar in UTC."
)
_BUDGETS = {"cost_minute": "minute", "cost_day": "day", "cost_week": "week", "cost_month": "month"}


class RoleForm(PageForm[Role]):
    section = sections.ROLE

    def row_forms(self) -> Iterator[tuple[str, Any]]:
        kept = self.formset.kept_forms() if self.formset else ()
        return ((f"limits.{form.value('deployment')}", form) for form in kept if form.value("deployment"))

    def put(self, writer: Any, stored: Any) -> Any:
        limits = {form.value("deployment"): form.document() for _, form in self.row_forms()}
        if stored and not self.formset:  # This user may not see the limits.
            limits = export(stored).get("limits", {})
        return writer.put_role(self.value("name") or self.UNNAMED, self.document() | {"limits": limits}, stored)


class RoleLimitForm(SectionForm[RoleLimit]):
    section = sections.LIMIT

    deployment = forms.ChoiceField(label="Deployment")

    def __init__(self, *args: Any, names: list[str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if stored := self.instance.deployment:  # It cannot be changed.
            choices = [(stored, stored if stored in names else f"{stored} (no such deployment)")]
        else:
            choices = [("", "Choose…"), *((name, name) for name in names)]
        self.fields["deployment"].choices = choices  # type: ignore[attr-defined]


class RoleLimitFormSet(RowsFormSet):
    identity = "deployment"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.form_kwargs = {"names": list(Deployment.objects.values_list("name", flat=True))}

    def get_unique_error_message(self, unique_check: Any) -> str:
        return "A deployment is listed twice. Put its limits in one row."


class RoleLimitInline(admin.TabularInline[RoleLimit, Role]):
    model = RoleLimit
    form = RoleLimitForm
    formset: Any = RoleLimitFormSet
    verbose_name = "limit"
    verbose_name_plural = "limits by deployment"
    formfield_overrides = number_fields(placeholder="no limit")


@admin.register(Role)
class RoleAdmin(EditingAdmin[Role]):
    form = RoleForm
    inlines = [RoleLimitInline]
    formfield_overrides = RoleLimitInline.formfield_overrides
    list_display = ["name", "budget", "limited_deployments", "key_count"]
    search_fields = ["name"]
    fieldsets = [
        (None, {"fields": ["name", "per"]}),
        fieldset("Budget over all deployments", tuple(_BUDGETS), description=_ON_BUDGETS, is_folded=False),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Role]:
        return super().get_queryset(request).prefetch_related("limits").annotate(key_total=Count("keys"))

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """The write service refuses to lift a key's limits in this way, so the page offers no button."""
        lines, counts, missing_permissions, _ = super().get_deleted_objects(objs, request)
        dependents = [(role, key) for role in objs for key in keys.dependents(role)[:MAX_NAMED_KEYS]]
        return lines, counts, missing_permissions, [f"“{key}” is limited by “{role}”." for role, key in dependents]

    def consequences_of_deleting(self, row: Role) -> list[str]:
        found = [f"The client key “{key}” loses this role." for key in row.keys.all()[:MAX_NAMED_KEYS]]
        if more := row.keys.count() - len(found):
            found.append(f"So do {more:,} more.")
        return found + [f"“{each}” no longer lets this role in." for each in row.deployments.filter(restricted=True)]

    @admin.display(description="budget")
    def budget(self, row: Role) -> str:
        amounts = {period: getattr(row, name) for name, period in _BUDGETS.items()}
        parts = [f"${amount.normalize():,f} a {period}" for period, amount in amounts.items() if amount is not None]
        return ", ".join(parts) or "None set"

    @admin.display(description="limits on")
    def limited_deployments(self, row: Role) -> str:
        return ", ".join(limit.deployment for limit in row.limits.all())

    @admin.display(description="client keys", ordering="key_total")
    def key_count(self, row: Any) -> int:
        return int(row.key_total)
