import secrets
from typing import Any

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import transaction

from gateway.management_api.models import TOKEN_PREFIX, Token
from models_config.management.database import require_current_tables


class Command(BaseCommand):
    help = "Prints a new token for the management API. It has the permissions of its user, and is shown only this once."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("user", help="the name of an active staff user")
        parser.add_argument("--label", default="", help="what will use the token")

    def handle(self, *_: Any, user: str, label: str, **__: Any) -> None:
        require_current_tables()
        owner = User.objects.filter(username=user).first()
        if owner is None:
            raise CommandError(f"There is no user {user!r}. The first `warmgate serve` creates admin, who adds others.")
        if not (owner.is_active and owner.is_staff):
            raise CommandError(f"{user!r} is not an active staff user, so the token would not work.")
        try:
            Token._meta.get_field("label").clean(label, None)
        except ValidationError as error:
            raise CommandError(f"--label: {' '.join(error.messages)}") from None
        secret = TOKEN_PREFIX + secrets.token_urlsafe(32)
        with transaction.atomic():
            Token.issue(secret, owner, label, by=owner)
        self.stdout.write(secret)
