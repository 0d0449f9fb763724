"""What the pages of keys and tokens share: one secret for one press of the button, finding it, and revoking it."""

import base64
import secrets
from datetime import timedelta
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.utils import model_ngettext
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.loader import render_to_string
from django.template.response import TemplateResponse
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.http import urlencode

from models_config.admin.base import Row, sole_writer

REPEAT_WINDOW = timedelta(seconds=30)


class IssuingForm(forms.ModelForm[Any]):
    """Sent twice, as by a double click, it gives the same secret. The browser shows only the second answer."""

    nonce = forms.CharField(required=False, widget=forms.HiddenInput, initial=secrets.token_urlsafe)

    def secret(self, request: HttpRequest, prefix: str) -> str:
        """It cannot be made again without the nonce, which the server never stores."""
        sent = sorted((name, values) for name, values in request.POST.lists() if name != "csrfmiddlewaretoken")
        nonce = self.cleaned_data["nonce"]
        seed = repr([request.session.session_key, sent, nonce if len(nonce) >= 32 else secrets.token_urlsafe()])
        digest = salted_hmac(prefix, seed, algorithm="sha256").digest()
        return prefix + base64.urlsafe_b64encode(digest).decode().rstrip("=")


class SecretSearch(admin.ModelAdmin[Row]):
    """Its search box also takes a secret's value. It posts, so that the value stays out of URLs and logs."""

    change_list_template = "admin/models_config/secret_search_list.html"
    buttons_template: str  # A row's buttons post the list's actions, for that row alone.

    def rows_with_secret(self, text: str) -> QuerySet[Row]:
        raise NotImplementedError

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        sought = request.POST.get("sought", request.GET.get("q", "")).strip()
        if not self.has_view_permission(request):
            raise PermissionDenied
        visible = self.get_queryset(request)
        if sought and (found := visible.filter(pk__in=self.rows_with_secret(sought))):
            self.message_user(request, "What you pasted belongs to the following.")
            return redirect(f"{request.path}?id__in={','.join(str(row.pk) for row in found)}")
        if "sought" not in request.POST:
            return super().changelist_view(request, extra_context)
        if sought and ("\0" in sought or not self.get_search_results(request, visible, sought)[0].exists()):
            self.message_user(request, "Nothing has this name or this value.", messages.WARNING)
            return redirect(request.path)
        return redirect(f"{request.path}?{urlencode({'q': sought})}")

    def get_list_display(self, request: HttpRequest) -> Any:
        return [*self.list_display, *(["buttons"] if self.has_change_permission(request) else [])]

    @admin.display(description="", empty_value="")
    def buttons(self, row: Row) -> str:
        return render_to_string(self.buttons_template, {"row": row})


class IssuingAdmin(SecretSearch[Row]):
    """Its rows have `created_at`, `revoked` and `state`, and its form is an `IssuingForm`."""

    prefix: str  # Of the secrets that it makes.
    actions, buttons_template = ["revoke"], "admin/models_config/revoke_button.html"

    def issue(self, request: HttpRequest, form: Any, secret: str) -> Row:
        """Saves the form as the row that has this secret."""
        raise NotImplementedError

    def revoke_row(self, request: HttpRequest, row: Row) -> None:
        raise NotImplementedError

    def advice_on(self, row: Row) -> dict[str, Any]:
        """What else the page that shows the secret needs."""
        return {}

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        """Answers the POST itself: to survive a redirect, the secret would have to be stored."""
        kind = self.opts.verbose_name
        with sole_writer(request):
            form: Any = self.get_form(request)(request.POST)
            if not (request.method == "POST" and self.has_add_permission(request) and form.is_valid()):
                return super().add_view(request, extra_context={"title": f"Create a {kind}"})
            secret = form.secret(request, self.prefix)
            row: Any = self.rows_with_secret(secret).first() or self.issue(request, form, secret)
        if timezone.now() - row.created_at < REPEAT_WINDOW:
            template = f"admin/{self.opts.app_label}/{self.opts.model_name}/created.html"
            return self._page(request, template, f"Your new {kind}", row=row, secret=secret, **self.advice_on(row))
        # A form that is sent again later, as after Back, must not show the secret a second time.
        self.message_user(request, f"This form has made “{row}” already, and it is shown only once.", messages.WARNING)
        return redirect(f"admin:{self.opts.app_label}_{self.opts.model_name}_changelist")

    @admin.action(description="Revoke selected %(verbose_name_plural)s", permissions=["change"])
    def revoke(self, request: HttpRequest, rows: Any) -> HttpResponse:
        kind = model_ngettext(self.opts, len(rows))
        if "confirmed" not in request.POST:
            title = f"Revoke {'this' if len(rows) == 1 else len(rows)} {kind}?"
            return self._page(request, "admin/models_config/revoke.html", title, rows=rows)
        for row in rows:
            self.revoke_row(request, row)
        done = f"“{rows[0]}” is revoked." if len(rows) == 1 else f"{len(rows)} {kind} are revoked."
        self.message_user(request, done)
        return redirect(request.get_full_path())

    def _page(self, request: HttpRequest, template: str, title: str, **context: Any) -> HttpResponse:
        context |= {"opts": self.opts, "title": title}
        return TemplateResponse(request, template, self.admin_site.each_context(request) | context)

    @admin.display(description="created", ordering="created_at")
    def created(self, row: Any) -> str:
        return f"{row.created_at:%Y-%m-%d}"

    @admin.display(description="state")
    def state(self, row: Any) -> str:
        return render_to_string("admin/models_config/state.html", {"state": row.state})
