"""Tokens: made here, shown once, then revoked. Staff see their own, and those who manage users see everyone's."""

from typing import Any, cast

from django.contrib import admin
from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.http import HttpRequest

from gateway.management_api.models import TOKEN_PREFIX, Token
from models_config.admin.base import ConfigAdmin, for_nobody, moment
from models_config.admin.issuing import IssuingAdmin, IssuingForm
from models_config.writing.keys import candidates_in


@admin.register(Token)
class TokenAdmin(IssuingAdmin[Token], ConfigAdmin[Token]):
    form, prefix = IssuingForm, TOKEN_PREFIX
    fields = ["user", "label"]
    list_display = ["name", "user", "created", "last_used", "state"]
    list_display_links = None
    list_select_related = ["user"]
    search_fields = ["label", "user__username"]
    search_help_text = "A label, a user, or the token itself."
    lacks_pages = ("change", "delete", "history")

    def has_view_permission(self, request: HttpRequest, obj: Token | None = None) -> bool:
        """The token of a user without any permission could do nothing."""
        return bool(request.user.get_all_permissions())

    has_module_permission = has_add_permission = has_change_permission = has_view_permission
    has_delete_permission = for_nobody

    def get_queryset(self, request: HttpRequest) -> QuerySet[Token]:
        return super().get_queryset(request).filter(user__in=_users_managed_in(request))

    def rows_with_secret(self, text: str) -> QuerySet[Token]:
        return Token.objects.filter(digest__in=map(Token.digest_of, candidates_in(text)))

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.name == "user":
            users = _users_managed_in(request).filter(is_active=True, is_staff=True).order_by("username")
            rule = "The token has this user's permissions, and works while they are active staff."
            return db_field.formfield(queryset=users, initial=request.user.pk, empty_label=None, help_text=rule)
        return super().formfield_for_dbfield(db_field, request, **kwargs)

    def issue(self, request: HttpRequest, form: Any, secret: str) -> Token:
        return Token.issue(secret, form.instance.user, form.instance.label, cast(User, request.user))

    def revoke_row(self, request: HttpRequest, row: Token) -> None:
        row.revoke(cast(User, request.user))

    @admin.display(description="label", ordering="label")
    def name(self, row: Token) -> str:
        return str(row)

    @admin.display(description="last used", ordering="used_at")
    def last_used(self, row: Token) -> str:
        return moment(row.used_at)


def _users_managed_in(request: HttpRequest) -> QuerySet[User]:
    """One who may change users could take over any account anyway."""
    own = User.objects.filter(username=request.user.get_username())
    return User.objects.all() if request.user.has_perm("auth.change_user") else own
