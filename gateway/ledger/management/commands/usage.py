from argparse import ArgumentTypeError
from datetime import UTC, datetime
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError, CommandParser

from gateway.ledger import reports
from models_config.management.database import require_current_tables

WRITERS = {"json": reports.write_json, "csv": reports.write_csv}
DAILY = ["day", "project", "deployment"]


def moment(text: str) -> datetime:
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a date or time such as 2027-01-31 or 2027-01-31T09:00") from None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def groups(text: str) -> list[str]:
    names = list(dict.fromkeys(name.strip() for name in text.split(",")))
    if unknown := [name for name in names if name not in reports.GROUPS]:
        raise ArgumentTypeError(f"{unknown[0]!r} is none of {', '.join(reports.GROUPS)}")
    return names


def key_id(text: str) -> int:
    if not (text.isdecimal() and len(text) < 19):  # The text may be a secret key, so it is not quoted.
        raise ArgumentTypeError("give the key's id, which is the number in the column key_id")
    return int(text)


class Command(BaseCommand):
    help = "Print the ledger: a row for each request, or totals."
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--format", choices=WRITERS, default="json")
        parser.add_argument("--since", type=moment, help="a date or time, in UTC unless it has an offset")
        parser.add_argument("--until", type=moment, help="likewise; this moment itself is left out")
        parser.add_argument("--project")
        parser.add_argument("--key", type=key_id, dest="key_id", help="a client key's id")
        parser.add_argument("--user")
        parser.add_argument("--deployment")
        parser.add_argument("--upstream")
        totals = parser.add_mutually_exclusive_group()
        totals.add_argument("--by", type=groups, help=f"totals by some of {','.join(reports.GROUPS)}")
        totals.add_argument("--daily", action="store_true", help=f"short for --by {','.join(DAILY)}")

    def handle(self, **options: Any) -> None:
        since, until, by = options["since"], options["until"], DAILY if options["daily"] else options["by"]
        if since and until and since >= until:
            raise CommandError("--since must be earlier than --until, which is itself left out.")
        filters = {name: options[name] for name in ("project", "key_id", "user", "deployment", "upstream")}
        selection = reports.Selection(since, until, **filters)
        is_from_rows = not by or reports.needs_rows(selection, by)
        if not is_from_rows and any(each and each.timestamp() % 3600 for each in (since, until)):
            raise CommandError("Totals are kept by the UTC hour, so they need --since and --until on the hour.")
        require_current_tables()
        self.stdout.ending = ""
        write = WRITERS[options["format"]]
        if not by:
            write(self.stdout, reports.ROW_COLUMNS, reports.rows(selection))
            return
        if is_from_rows and reports.lacks_rows(selection):
            days = settings.LEDGER_RETENTION_DAYS
            self.stderr.write(f"Only rows name a user, and they are kept for {days} days. Older use is left out.")
        write(self.stdout, reports.total_columns(by), reports.totals(selection, by))
