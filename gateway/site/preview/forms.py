from typing import Any

from django import forms

from cachecore.admin.forms import INTERFACES, deployment_names, project_names
from cachecore.routing.plan import Demand
from gateway.interfaces.errors import ProxyError
from gateway.site.preview.rehearsal import admit
from models_config.interfaces import Interface
from models_config.loading import load_snapshot


def _body(label: str, *, required: bool) -> forms.CharField:
    # Spell check and autocomplete are off, because they let a browser send the prompt away or keep it.
    widget = forms.Textarea({"rows": 11, "spellcheck": "false", "autocomplete": "off"})
    return forms.CharField(label=label, required=required, widget=widget)


class PreviewForm(forms.Form):
    interface = forms.ChoiceField(choices=INTERFACES)
    project = forms.ChoiceField(choices=lambda: [(name, name) for name in project_names()])
    deployment = forms.ChoiceField(
        required=False, choices=lambda: [("", "The body's “model”"), *((name, name) for name in deployment_names())]
    )
    session = forms.CharField(label="Session id header (optional)", required=False, max_length=1024)
    body = _body("Request body (JSON)", required=True)
    second_body = _body("A later body to compare it with (optional)", required=False)

    def __init__(self, data: Any, initial: dict[str, Any]) -> None:
        super().__init__(data, initial=initial, label_suffix="")
        self.admitted: list[Demand] = []

    def clean(self) -> None:
        if self.errors:
            return
        data, snapshot = self.cleaned_data, load_snapshot()
        sender = Interface(data["interface"]), data["project"], data["deployment"], data["session"]
        for field in ("body", "second_body"):
            try:
                if data[field]:
                    self.admitted.append(admit(snapshot, data[field].encode(), *sender))
            except ProxyError as error:
                self.add_error(field, f"The gateway would answer {error.status}: {error.message}")
