"""Rows and totals in the database, and `warmgate usage`."""

import csv
import io
import json
import uuid
from datetime import datetime
from decimal import Decimal

import pytest
from django.core.management import CommandError, call_command

from gateway.db.batch import Batch
from gateway.db.spool import Spool
from gateway.ledger.limits import Tally
from gateway.ledger.rows import Row
from gateway.ledger.storing import load_buckets

pytestmark = pytest.mark.django_db
TINY = Decimal("0.000000000000000000001")


def row(when="2027-01-05T10:30Z", project="search", deployment="model", **fields):
    moment = datetime.fromisoformat(when).timestamp()
    return Row(uuid.uuid4().hex, moment, project, "interface", "chat", deployment, status=200, **fields)


def usage(*options):
    out = io.StringIO()
    call_command("usage", *options, stdout=out)
    return list(csv.DictReader(io.StringIO(out.getvalue()))) if "csv" in options else json.loads(out.getvalue())


def test_money_is_exact_in_rows_and_in_totals():
    Batch([row(cost=Decimal("1234.5"), input_tokens=3), row(cost=TINY)]).store()
    Batch(
        [row(cost=Decimal("0.1"), input_tokens=4), row("2027-01-05T23:59Z", cost=TINY), row("2027-01-06T00:00Z")]
    ).store()
    assert {each["cost"] for each in usage()} == {"1234.5", "0.1", f"{TINY:f}", None}
    totals = [(day["day"], day["requests"], day["input_tokens"], day["cost"]) for day in usage("--daily")]
    assert totals == [("2027-01-05", 4, 7, "1234.600000000000000000002"), ("2027-01-06", 1, 0, "0")]


def test_a_batch_too_large_for_one_statement_is_stored_whole():
    Batch([row(project=f"p{number}", input_tokens=number) for number in range(200)]).store()
    for stored in (usage(), usage("--daily")):
        assert {each["project"]: each["input_tokens"] for each in stored} == {f"p{n}": n for n in range(200)}


def test_a_batch_that_is_stored_twice_counts_once(tmp_path):
    batch, spool = Batch([row(cost=Decimal(1))]), Spool(tmp_path)
    batch.store()
    batch.rows.append(row(cost=Decimal(2)))
    spool.put(batch)
    spool.store(*spool.waiting())
    assert (len(usage()), usage("--daily")[0]["cost"], spool.waiting()) == (2, "3", [])


def test_a_late_count_does_not_undo_a_newer_one():
    tally = Tally("one")
    earlier, later = (tally.add("search", "model", "tokens", 5, 4e9) for _ in range(2))
    Batch(buckets=later).store()
    Batch(buckets=earlier).store()
    assert sorted(load_buckets({"search"}, 0, "other")[0]) == sorted(later)


def test_rows_are_selected_by_time_project_and_deployment():
    rows = [row(), row("2027-01-06T00:00Z"), row(project="billing"), row(deployment="other"), row("2027-01-04T23:59Z")]
    Batch(rows).store()
    found = usage("--since=2027-01-05", "--until=2027-01-06T01:00+01:00", "--project=search", "--deployment=model")
    assert [each["request_id"] for each in found] == [rows[0].request_id]
    assert usage("--project=nobody") == []


@pytest.mark.parametrize(
    "options",
    [["--since=yesterday"], ["--daily", "--since=2027-01-05T10:30"], ["--since=2027-01-05", "--until=2027-01-05"]],
)
def test_a_selection_that_cannot_be_answered_is_refused(options):
    with pytest.raises(CommandError, match="--since"):
        usage(*options)


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)"])
def test_a_name_stays_text_in_a_spreadsheet_and_a_number_a_number(name):
    Batch([row(project=name, deployment='a,"b"', saved=Decimal("-0.5"))]).store()
    (line,) = usage("--format", "csv")
    assert (line["project"], line["deployment"], line["saved"], line["cost"]) == (f"'{name}", 'a,"b"', "-0.5", "")


def test_a_damaged_spool_file_is_kept_aside_and_holds_up_no_other(tmp_path):
    (tmp_path / "0.json").write_text("{")
    spool = Spool(tmp_path)
    spool.put(Batch([row()]))
    for path in spool.waiting():
        spool.store(path)
    assert (len(usage()), [path.name for path in tmp_path.iterdir()]) == (1, ["0.refused"])
