"""Tokens: made here, shown once, then revoked. Staff see their own, and those who manage users see everyone's."""

from typing import Any, cast

from django import forms
from django.contrib import admin
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.loader import render_to_string
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html
from django.views.decorators.http import require_POST

from gateway.management_api.models import TOKEN_PREFIX, Token
from models_config.admin.base import ConfigAdmin, sole_writer
from models_config.admin.issuing import IssuingForm, SecretSearch
from models_config.writing.keys import candidates_in


class TokenForm(IssuingForm, forms.ModelForm[Token]):
    class Meta:
        help_texts = {"user": "The token has this user's permissions, and works while they are active staff."}


@admin.register(Token)
class TokenAdmin(SecretSearch[Token], ConfigAdmin[Token]):
    form = TokenForm
    fields = ["user", "label"]
    list_display = ["name", "user", "created", "last_used", "state", "buttons"]
    list_display_links = None
    list_select_related = ["user"]
    search_fields = ["label", "user__username"]
    search_help_text = "A label, a user, or the token itself."
    actions: Any = None

    def get_urls(self) -> list[URLPattern]:
        guarded = self.admin_site.admin_view
        return [
            path("", guarded(self.changelist_view), name="management_api_token_changelist"),
            path("add/", guarded(self.add_view), name="management_api_token_add"),
            path("<int:pk>/revoke/", guarded(require_POST(self.revoke_view)), name="management_api_token_revoke"),
        ]

    def has_view_permission(self, request: HttpRequest, obj: Token | None = None) -> bool:
        """The token of a user without any permission could do nothing."""
        return bool(request.user.get_all_permissions())

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_change_permission(self, request: HttpRequest, obj: Token | None = None) -> bool:
        return False

    def get_queryset(self, request: HttpRequest) -> QuerySet[Token]:
        return super().get_queryset(request).filter(user__in=_users_managed_in(request))

    def rows_with_secret(self, text: str) -> QuerySet[Token]:
        return Token.objects.filter(digest__in=map(Token.digest_of, candidates_in(text)))

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.name == "user":
            users = _users_managed_in(request).filter(is_active=True, is_staff=True).order_by("username")
            return db_field.formfield(queryset=users, initial=request.user.pk, empty_label=None, **kwargs)
        return super().formfield_for_dbfield(db_field, request, **kwargs)

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        return super().render_change_form(request, context | {"title": "Create a token"}, *args, **kwargs)

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        """Answers the POST itself: to survive a redirect, the token would have to be stored."""
        form = self.get_form(request)(request.POST)
        if not (request.method == "POST" and self.has_add_permission(request) and form.is_valid()):
            return super().add_view(request, *args, **kwargs)
        secret = cast(TokenForm, form).secret(request, TOKEN_PREFIX)
        with sole_writer(request):
            token = Token.objects.filter(digest=Token.digest_of(secret)).first()
            token = token or Token.issue(secret, form.instance.user, form.instance.label, cast(User, request.user))
        if refusal := self.refuse_late_repeat(request, token):
            return refusal
        url = request.build_absolute_uri("/manage/")
        context = {"title": "Your new token", "opts": self.opts, "token": token, "secret": secret, "url": url}
        context |= self.admin_site.each_context(request)
        return TemplateResponse(request, "admin/management_api/token/created.html", context)

    def revoke_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        with sole_writer(request):
            token = get_object_or_404(self.get_queryset(request), pk=pk)
            token.revoke(cast(User, request.user))
        self.message_user(request, f"“{token}” is revoked.")
        return redirect("admin:management_api_token_changelist")

    @admin.display(description="label", ordering="label")
    def name(self, row: Token) -> str:
        return str(row)

    @admin.display(description="created", ordering="created_at")
    def created(self, row: Token) -> str:
        return f"{row.created_at:%Y-%m-%d}"

    @admin.display(description="last used", ordering="used_at")
    def last_used(self, row: Token) -> str:
        return f"{row.used_at:%Y-%m-%d %H:%M} UTC" if row.used_at else "Never"

    @admin.display(description="state")
    def state(self, row: Token) -> str:
        return render_to_string("admin/models_config/state.html", {"state": row.state})

    @admin.display(description="", empty_value="")
    def buttons(self, row: Token) -> str:
        button = (
            '<button class="config-button" form="row-buttons" formaction="{}" aria-label="Revoke {}">Revoke</button>'
        )
        url = reverse("admin:management_api_token_revoke", args=[row.pk])
        return "" if row.revoked else format_html(button, url, row)


def _users_managed_in(request: HttpRequest) -> QuerySet[User]:
    """One who may change users could take over any account anyway."""
    everyone = User.objects.all()
    return (
        everyone if request.user.has_perm("auth.change_user") else everyone.filter(username=request.user.get_username())
    )
