from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from django import forms
from django.core.exceptions import BadRequest

from cachecore.store.catalog import HASH_PATTERN, Scope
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

    def __init__(self, query: Mapping[str, Any]) -> None:
        self._upstreams = _upstream_options()
        data = dict(query.items())
        # An upstream's id means something only within its deployment, so choosing one chooses both.
        deployment, upstream = self._upstreams.get(data.get("upstream", ""), ("", ""))
        if upstream and data.get("deployment", "") in ("", deployment):
            data |= {"deployment": deployment, "upstream": upstream}
        super().__init__(data, label_suffix="")
        self.full_clean()
        chosen = self.cleaned_data.get("deployment")
        own = [name for owner, name in self._upstreams.values() if owner == chosen]
        self.offer("deployment", deployment_names())
        self.offer("upstream", own if chosen else self._upstreams)
        self.offer("project", project_names())

    def clean(self) -> None:
        deployment, upstream = self.cleaned_data.get("deployment"), self.cleaned_data.get("upstream", "")
        owner, name = self._upstreams.get(upstream, ("", upstream))
        if upstream and not deployment:
            self.add_error("upstream", f"Say which deployment's “{upstream}” you mean.")
        elif name != upstream:
            self.add_error("upstream", f"This “{name}” belongs to “{owner}”.")

    def offer(self, field: str, names: Iterable[str]) -> None:
        """Adds them to the field's options, which always have the chosen one."""
        widget = self.fields[field].widget
        offered = sorted({"", *names, *dict(widget.choices), self.data.get(field, "")})
        widget.choices = [(name, name or "All") for name in offered]


def _upstream_options() -> dict[str, tuple[str, str]]:
    """Maps each option to a deployment and an upstream. An id that several deployments use is shown with each."""
    pairs = list(Upstream.objects.values_list("deployment__name", "name"))
    uses = Counter(name for _, name in pairs)
    return {name if uses[name] == 1 else f"{name} ({owner})": (owner, name) for owner, name in pairs}


class ScopeForm(FilterForm):
    entry = forms.RegexField(rf"\A{HASH_PATTERN}\Z", required=False, widget=forms.HiddenInput)
    conversation = forms.RegexField(r"\A[0-9a-f]{1,32}\Z", required=False, widget=forms.HiddenInput)
    cursor = forms.IntegerField(required=False, min_value=0, max_value=2**64 - 1, widget=forms.HiddenInput)

    def scope_and_cursor(self) -> tuple[Scope, int]:
        if self.errors:  # Ignoring an invalid filter would make a flush wider than was asked.
            raise BadRequest(f"Invalid {', '.join(self.errors)}.")
        return Scope(*(self.cleaned_data[name] for name in Scope._fields)), self.cleaned_data["cursor"] or 0
