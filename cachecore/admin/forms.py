from collections.abc import Iterable
from typing import Any

from django import forms
from django.core.exceptions import BadRequest

from cachecore.store.catalog import HASH_PATTERN
from cachecore.store.scope import Scope
from models_config.interfaces import Interface
from models_config.models import NAME_LENGTH, ClientKey, Deployment, Upstream

INTERFACES = [(interface.value, interface.label) for interface in Interface]


def deployment_names() -> Iterable[str]:
    return Deployment.objects.values_list("name", flat=True)


def project_names() -> Iterable[str]:
    return ClientKey.objects.order_by("project").values_list("project", flat=True).distinct()


class FilterForm(forms.Form):
    """It offers the configured names and accepts any, since entries and requests outlive their configuration."""

    deployment = forms.CharField(required=False, max_length=NAME_LENGTH, widget=forms.Select)
    upstream = forms.CharField(required=False, max_length=NAME_LENGTH, widget=forms.Select)
    project = forms.CharField(required=False, max_length=NAME_LENGTH, widget=forms.Select)
    interface = forms.ChoiceField(required=False, choices=[("", "All"), *INTERFACES])

    def __init__(self, query: Any) -> None:
        super().__init__(query, label_suffix="")
        upstreams = Upstream.objects.all()
        if self.is_valid() and self.cleaned_data["deployment"]:
            upstreams = upstreams.filter(deployment__name=self.cleaned_data["deployment"])
        self._offer("deployment", deployment_names())
        self._offer("upstream", upstreams.values_list("name", flat=True))
        self._offer("project", project_names())

    def _offer(self, field: str, names: Iterable[str]) -> None:
        offered = sorted({"", *names, self.cleaned_data.get(field, "")})
        self.fields[field].widget.choices = [(name, name or "All") for name in offered]


class ScopeForm(FilterForm):
    entry = forms.RegexField(rf"\A{HASH_PATTERN}\Z", required=False)
    cursor = forms.IntegerField(required=False, min_value=0, max_value=2**64 - 1)

    def scope_and_cursor(self) -> tuple[Scope, int]:
        if self.errors:  # Ignoring an invalid filter would make a flush wider than was asked.
            raise BadRequest(f"Invalid {', '.join(self.errors)}.")
        return Scope(*(self.cleaned_data[name] for name in Scope._fields)), self.cleaned_data["cursor"] or 0
