"""Rows and totals in the database, and `warmgate usage`."""

import asyncio
import csv
import io
import json
import os
import uuid
from datetime import datetime
from decimal import Decimal
from random import Random

import pytest
from django.core.management import CommandError, call_command

from gateway.bindings.owners import OWNERS, OwnedState, load_owners
from gateway.bindings.ownership import Owner
from gateway.db.journal import Journal, Spool, store
from gateway.ledger import exports
from gateway.ledger.limits import Bucket, Meter, Payer, Tally
from gateway.ledger.models import HourlyTotal
from gateway.ledger.rows import Attempt, Billed, Estimate, Row
from gateway.ledger.storing import BUCKETS, ESTIMATES, ROWS, claim_unsettled, load_buckets
from gateway.server.worker import SECTIONS
from tests.ledger.test_tally import add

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
    store({ROWS: [row(cost=Decimal("1234.5"), input_tokens=3), row(cost=TINY)]})
    store(
        {
            ROWS: [
                row(cost=Decimal("0.1"), input_tokens=4),
                row("2027-01-05T23:59Z", cost=TINY),
                row("2027-01-06T00:00Z"),
            ]
        }
    )
    assert {each["cost"] for each in usage()} == {"1234.5", "0.1", f"{TINY:f}", None}
    totals = [(day["day"], day["requests"], day["input_tokens"], day["cost"]) for day in usage("--daily")]
    assert totals == [("2027-01-05", 4, 7, "1234.600000000000000000002"), ("2027-01-06", 1, 0, "0")]


def test_sums_are_exact_for_amounts_of_any_size_and_length():
    draw = Random(1)
    digits = (draw.randrange(-(10**size), 10**size) for size in range(1, 15) for _ in range(30))
    amounts = [Decimal(each).scaleb(-draw.randrange(14)) for each in digits]
    store({ROWS: [row(cost=amount, user=str(number % 2)) for number, amount in enumerate(amounts)]})
    assert [Decimal(line["cost"]) for line in usage("--by=user")] == [sum(amounts[::2]), sum(amounts[1::2])]


def test_a_batch_too_large_for_one_statement_is_stored_whole():
    store({ROWS: [row(project=f"p{number}", input_tokens=number) for number in range(200)]})
    for stored in (usage(), usage("--daily")):
        assert {each["project"]: each["input_tokens"] for each in stored} == {f"p{n}": n for n in range(200)}


def test_totals_are_by_any_groups_with_estimates_beside_them():
    estimate = {"estimated": True, "estimated_cost": Decimal(5), "unconfirmed_cost": Decimal(3)}
    ann, bob = ({"user": user, "key_id": 7, "key_label": "CI", "upstream": "east"} for user in ("ann", "bob"))
    store({ROWS: [row(cost=Decimal(1), **ann), row("2027-01-31T23:59Z", cost=Decimal(2), **bob, **estimate)]})
    store({ROWS: [row("2027-02-01T00:00Z", cost=Decimal(4), **ann), row(cost=Decimal(8), upstream="west")]})

    def lines(by, *columns):
        return [tuple(line[name] for name in columns) for line in usage(f"--by={by}")]

    assert lines("month,key", "month", "key_id", "key_label", "requests", "cost") == [
        ("2027-01", None, "", 1, "8"),
        ("2027-01", 7, "CI", 2, "3"),
        ("2027-02", 7, "CI", 1, "4"),
    ]
    estimates = ("cost", "estimated_requests", "unconfirmed_cost")
    assert lines("user", "user", *estimates) == [("", "8", 0, "0"), ("ann", "5", 0, "0"), ("bob", "2", 1, "3")]
    assert lines("upstream", "upstream", *estimates) == [("east", "7", 1, "3"), ("west", "8", 0, "0")]
    assert usage("--by=key,user,month", "--key=7", "--user=bob")[0]["cost"] == "2"


def test_totals_by_user_say_when_rows_are_gone():
    store({ROWS: [row("2001-01-01T00:00Z")]})
    call_command("usage", "--by=user", stdout=io.StringIO(), stderr=(warnings := io.StringIO()))
    assert "kept for 90 days" in warnings.getvalue()


def test_a_failed_attempt_counts_for_the_upstream_that_failed():
    store({ROWS: [row(upstream="west", attempt_log=[Attempt("east", 503), Attempt("west", 200)])]})
    totals = HourlyTotal.objects.values_list("upstream", "requests", "failed_attempts")
    assert sorted(totals) == [("east", 0, 1), ("west", 1, 0)]


def test_rows_of_one_moment_are_each_printed_once_across_pages(monkeypatch):
    monkeypatch.setattr(exports, "ROWS_PER_QUERY", 3)
    rows = [row(f"2027-01-05T10:3{number // 4}Z") for number in range(9)]
    store({ROWS: rows})
    in_order = sorted(rows, key=lambda each: (each.time, each.request_id))
    assert [each["request_id"] for each in usage()] == [each.request_id for each in in_order]


def test_a_batch_that_is_stored_twice_counts_once(tmp_path):
    batch, spool = {ROWS: [row(cost=Decimal(1))]}, Spool(tmp_path, SECTIONS)
    store(batch)
    batch[ROWS].append(row(cost=Decimal(2)))
    spool.put(batch)
    spool.store(*spool.waiting())
    assert (len(usage()), usage("--daily")[0]["cost"], spool.waiting()) == (2, "3", [])


def test_a_late_count_does_not_undo_a_newer_one():
    tally = Tally("one")
    earlier, later = (add(tally, Payer("search"), "model", "tokens", 5, 4e9) for _ in range(2))
    store({BUCKETS: later})
    store({BUCKETS: earlier})
    assert sorted(load_buckets({("search", "project")}, 0, "other")[0]) == sorted(later)


def test_rows_are_selected_by_time_project_and_deployment():
    rows = [row(), row("2027-01-06T00:00Z"), row(project="billing"), row(deployment="other"), row("2027-01-04T23:59Z")]
    store({ROWS: rows})
    found = usage("--since=2027-01-05", "--until=2027-01-06T01:00+01:00", "--project=search", "--deployment=model")
    assert [each["request_id"] for each in found] == [rows[0].request_id]
    assert usage("--project=nobody") == []


@pytest.mark.parametrize(
    "options",
    [
        ["--since=yesterday"],
        ["--since=0001-01-01T00:00+05:00"],
        ["--daily", "--since=2027-01-05T10:30"],
        ["--since=2027-01-05", "--until=2027-01-05"],
    ],
)
def test_a_selection_that_cannot_be_answered_is_refused(options):
    with pytest.raises(CommandError, match="--since"):
        usage(*options)


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t1"])
def test_a_name_stays_text_in_a_spreadsheet_and_a_number_a_number(name):
    store({ROWS: [row(project=name, deployment='a,"b"', saved=Decimal("-0.5"))]})
    (line,) = usage("--format", "csv")
    assert (line["project"], line["deployment"], line["saved"], line["cost"]) == (f"'{name}", 'a,"b"', "-0.5", "")


@pytest.mark.parametrize(
    "content", ["{", "[]", '{"version": "2"}', '{"buckets": [[1]]}', '{"version": 2, "rows": [1]}']
)
def test_a_damaged_spool_file_is_kept_aside_and_holds_up_no_other(tmp_path, content):
    (tmp_path / "0.json").write_text(content)
    spool = Spool(tmp_path, SECTIONS)
    spool.put({ROWS: [row()]})
    for path in spool.waiting():
        spool.store(path)
    assert (len(usage()), [path.name for path in tmp_path.iterdir()]) == (1, ["0.refused"])


OWNER = Owner("search", "model", "east", "account", 4e9)
ESTIMATE = Estimate("digest", "id", 4e9, 12, Decimal("0.5"))
BUCKET = Bucket(Meter("search", "", "cost", 86400), 4_000_060_800, "one", Decimal("0.25"), 3)
VERSION_1 = """{
  "rows": [{"request_id": "id", "time": 4e9, "project": "search", "interface": "interface", "operation": "chat",
            "cost": "0.25", "attempt_log": [{"upstream": "east", "status": 200, "problem": "", "ms": 4}]}],
  "owners": {"digest": {"project": "search", "deployment": "model", "upstream": "east", "account": "account",
                        "expires_at": 4e9}},
  "estimates": [{"digest": "digest", "request_id": "id", "time": 4e9, "tokens": 12, "cost": "0.5"}],
  "buckets": [[["search", "", "cost", 86400], 4000060800, "one", "0.25", 3]]
}"""
VERSION_2 = """{
  "version": 2,
  "rows": [{"request_id": "id", "time": 4e9, "project": "search", "interface": "interface", "operation": "chat",
            "cost": "0.25", "waits": [{"reason": "warm", "upstream": "east", "ms": 4}], "markers": ["path"]}],
  "owners": [{"digest": "digest", "owner": {"project": "search", "deployment": "model", "upstream": "east",
                                            "account": "account", "expires_at": 4e9}}],
  "estimates": [{"digest": "digest", "request_id": "id", "time": 4e9, "tokens": 12, "cost": "0.5", "holders": [],
                 "user": ""}],
  "buckets": [{"meter": {"project": "search", "deployment": "", "measure": "cost", "span": 86400, "holder": ""},
               "start": 4000060800, "worker": "one", "amount": "0.25", "version": 3}]
}"""


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_spool_file_is_stored_whole_and_a_settled_estimate_does_not_return(tmp_path, version):
    spool, kept = Spool(tmp_path, SECTIONS), row(cost=Decimal("0.25"))
    kept.request_id = "id"
    for unsettled in (ESTIMATE, None):
        if version == 1:
            (tmp_path / "0.json").write_text(VERSION_1)
        elif version == 2:
            (tmp_path / "0.json").write_text(VERSION_2)
        else:
            spool.put({ROWS: [kept], OWNERS: [OwnedState("digest", OWNER)], ESTIMATES: [ESTIMATE], BUCKETS: [BUCKET]})
        spool.store(*spool.waiting())
        assert [(each["request_id"], each["cost"]) for each in usage()] == [("id", "0.25")]
        assert (load_owners(["digest"]), load_buckets({("search", "project")}, 0, "other")[0]) == (
            {"digest": OWNER},
            [BUCKET],
        )
        assert (claim_unsettled("digest"), list(tmp_path.iterdir())) == (unsettled, [])


def test_a_spool_file_of_a_newer_version_is_left_alone(tmp_path):
    (path := tmp_path / "0.json").write_text('{"version": 4, "rows": "in a new form"}')
    Spool(tmp_path, SECTIONS).store(path)
    assert list(tmp_path.iterdir()) == [path]


def test_batches_wait_in_bounded_memory_for_the_database_or_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("gateway.db.journal.MAX_BYTES_IN_MEMORY", 5000)
    (folder := tmp_path / "spool").write_text("This file is in the folder's way.")
    spool = Spool(folder, SECTIONS)
    kept = sum(not spool.put({ROWS: [row()]}) for _ in range(20))
    assert 2 < kept == len(spool.waiting()) < 20
    spool.store(spool.waiting()[0])
    folder.unlink()
    spool.tidy()
    assert (len(usage()), len(list(folder.iterdir())), spool.batches_in_memory) == (1, kept - 1, 0)
    for path in spool.waiting():
        spool.store(path)
    assert len(usage()) == kept


@pytest.mark.parametrize("kind", ["draft", "refused"])
def test_drafts_and_refused_files_are_deleted_once_they_are_old(tmp_path, kind):
    for name in ("old", "new"):
        (tmp_path / f"{name}.{kind}").touch()
    os.utime(tmp_path / f"old.{kind}", (0, 0))
    Spool(tmp_path, SECTIONS).tidy()
    assert [path.name for path in tmp_path.iterdir()] == [f"new.{kind}"]


def test_no_formula_begins_after_a_semicolon_either():
    assert "".join(exports.as_csv(["user"], [[["ann;=1+1; @x;y"]]])).splitlines() == ["user", "ann;'=1+1;' @x;y"]


@pytest.mark.parametrize(("fault", "dropped"), [({"output_tokens": 10**19}, 0), ({"error": "\ud800"}, 1)])
def test_a_record_that_cannot_be_stored_takes_no_other_with_it(tmp_path, fault, dropped):
    class BrokenWriter:
        async def run(self, job, seconds):
            raise OverflowError

    spool, asked = Spool(tmp_path, SECTIONS), row(cost=Decimal(1))
    journal = Journal(BrokenWriter(), spool, (lost := []).append)
    estimate = Estimate("digest", asked.request_id, 4e9, 1, Decimal(1))
    journal.add(ROWS, asked, row(**fault), row(cost=Decimal(2)))
    journal.add(ESTIMATES, estimate)
    asyncio.run(journal.flush())
    spool.store(*spool.waiting())
    assert (usage("--daily")[0]["cost"], claim_unsettled("digest"), spool.waiting()) == ("3", estimate, [])
    assert (sum(lost), len(list(tmp_path.glob("*.refused")))) == (dropped, 1 - dropped)


def test_csv_and_json_have_the_same_values():
    log = [Attempt("east", 503, message='Zoë said "no";=1')]
    store({ROWS: [row(cost=Decimal("1.50E-7"), saved=Decimal(-100), estimated=True, attempt_log=log, markers=("a",))]})
    (as_json,), (as_csv,) = usage(), usage("--format", "csv")
    assert list(as_json) == list(as_csv)
    assert set(as_json) == set(Row.__struct_fields__)
    as_json["attempt_log"][0]["message"] = 'Zoë said "no";\'=1'
    for name, value in as_json.items():
        assert (as_csv[name] if isinstance(value, str) else json.loads(as_csv[name] or "null")) == value, name


def test_upstreams_of_one_id_stay_apart_and_each_has_its_own_attempts_cost():
    failed = Billed("first", "east", 50, cost=Decimal(2))
    log = [Attempt("east", 529), Attempt("east", 200, deployment="spare")]
    fell_back = {"fallback_from": "first", "attempt_log": log, "billed_elsewhere": [failed]}
    store({ROWS: [row(deployment="spare", upstream="east", input_tokens=60, cost=Decimal(3), **fell_back)]})
    columns = ("deployment", "upstream", "requests", "input_tokens", "cost")
    assert [[line[name] for name in columns] for line in usage("--by=upstream")] == [
        ["first", "east", 0, 50, "2"],
        ["spare", "east", 1, 10, "1"],
    ]
    assert HourlyTotal.objects.get(failed_attempts=1).deployment == "first"


def test_stored_totals_and_sums_of_rows_agree_on_losses_refreshes_and_unknown_costs():
    refresh, count = row(cost=Decimal("0.5"), input_tokens=9, cause="refresh"), row()
    refresh.operation, count.operation = "refresh", "count_tokens"
    expired = [row(cost=Decimal(4), lost=Decimal(3), unread_writes=Decimal(-1), cause="expired") for _ in range(2)]
    store({ROWS: [refresh, count, *expired, row(input_tokens=5), row(estimated=True), row(outcome="refused")]})
    call_command("usage", "--by=cause", stdout=io.StringIO(), stderr=(warnings := io.StringIO()))
    assert "leaves out 2 requests" in warnings.getvalue()
    lines = usage("--by=cause")
    assert [{"user": ""} | line for line in lines] == usage("--by=user,cause")
    columns = ("cause", "requests", "cost", "lost", "unread_writes", "refreshes", "refresh_cost", "unpriced_requests")
    assert [[line[name] for name in columns] for line in lines] == [
        ["expired", 2, "8", "6", "-2", 0, "0", 0],
        ["refresh", 0, "0.5", "0", "0", 1, "0.5", 0],
        ["unknown", 3, None, "0", "0", 0, "0", 2],
    ]
