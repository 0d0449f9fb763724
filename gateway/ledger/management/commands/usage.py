from argparse import ArgumentTypeError
from datetime import UTC, datetime
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from gateway.ledger import exports, reports
from models_config.management.database import require_current_tables

FORMATS = {"json": exports.as_json, "csv": exports.as_csv}


def moment(text: str) -> datetime:
    try:
        parsed = datetime.fromisoformat(text)
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ArgumentTypeError(f"{text!r} is not a date or time such as 2027-01-31 or 2027-01-31T09:00") from None


def key_id(text: str) -> int:
    if not (text.isdecimal() and len(text) < 19):  # The text may be a secret key, so it is not quoted.
        raise ArgumentTypeError("give the key's id, which is the number in the column key_id")
    return int(text)


class Command(BaseCommand):
    help = "Print the ledger: a row for each request, or totals."
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--format", choices=FORMATS, default="json")
        parser.add_argument("--since", type=moment, help="a date or time, in UTC unless it has an offset")
        parser.add_argument("--until", type=moment, help="likewise; this moment itself is left out")
        parser.add_argument("--project")
        parser.add_argument("--key", type=key_id, dest="key_id", help="a client key's id")
        parser.add_argument("--user")
        parser.add_argument("--deployment")
        parser.add_argument("--upstream")
        parser.add_argument("--cause", choices=reports.CAUSES)
        totals, daily = parser.add_mutually_exclusive_group(), reports.DAILY
        totals.add_argument("--by", help=f"totals by some of {','.join(reports.GROUPS)}")
        totals.add_argument("--daily", dest="by", action="store_const", const=daily, help=f"short for --by {daily}")

    def handle(self, **options: Any) -> None:
        since, until, spell = options["since"], options["until"], FORMATS[options["format"]]
        if since and until and since >= until:
            raise CommandError("--since must be earlier than --until, which is itself left out.")
        filters = {name: options[name] for name in ("project", "key_id", "user", "deployment", "upstream", "cause")}
        selection = reports.Selection(since, until, **filters)
        self.stdout.ending = ""
        require_current_tables()
        if options["by"] is None:
            pages = exports.row_pages(selection, for_csv=spell is exports.as_csv)
            self.stdout.writelines(spell(exports.ROW_COLUMNS, pages))
            return
        try:
            report = reports.Report(selection, options["by"])
        except ValueError as error:
            raise CommandError(f"--{getattr(error, 'bound', 'by')}: {error}") from None
        self.stdout.writelines(spell(report.columns, exports.report_pages(report)))
        for note in report.notes:
            self.stderr.write(note)
