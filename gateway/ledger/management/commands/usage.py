from argparse import ArgumentTypeError
from datetime import UTC, datetime
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from gateway.ledger import reports
from models_config.management.database import create_tables_if_missing

WRITERS = {"json": reports.write_json, "csv": reports.write_csv}


def moment(text: str) -> datetime:
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a date or time such as 2027-01-31 or 2027-01-31T09:00") from None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


class Command(BaseCommand):
    help = "Print the ledger: a row for each request, or totals for each day."
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--format", choices=WRITERS, default="json")
        parser.add_argument("--since", type=moment, help="a date or time, in UTC unless it has an offset")
        parser.add_argument("--until", type=moment, help="likewise; this moment itself is left out")
        parser.add_argument("--project")
        parser.add_argument("--deployment")
        parser.add_argument("--daily", action="store_true", help="totals by UTC day, project and deployment")

    def handle(self, **options: Any) -> None:
        since, until = options["since"], options["until"]
        if since and until and since >= until:
            raise CommandError("--since must be earlier than --until, which is itself left out.")
        if options["daily"] and any(each and each.timestamp() % 3600 for each in (since, until)):
            raise CommandError("Totals are kept by the UTC hour, so --daily needs --since and --until on the hour.")
        create_tables_if_missing()
        selection = reports.Selection(since, until, options["project"], options["deployment"])
        self.stdout.ending = ""
        write = WRITERS[options["format"]]
        if options["daily"]:
            write(self.stdout, reports.TOTAL_COLUMNS, reports.daily_totals(selection))
        else:
            write(self.stdout, reports.ROW_COLUMNS, reports.rows(selection))
