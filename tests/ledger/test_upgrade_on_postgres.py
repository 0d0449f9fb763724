"""The ledger that Warmgate 0.1.0 wrote, on PostgreSQL. tests/server/test_stored_data.py has it on SQLite."""

import contextlib
import shutil
import sqlite3
import time
from decimal import Decimal

import psycopg

from tests.harness.gateway import OTHER_KEY, Deployment, Gateway, bearer, deployment_config
from tests.harness.processes import wait_for
from tests.harness.samples import CHAT
from tests.server.test_stored_data import DAY, FIXTURE, STORED_ROWS, covers

TABLES = ("ledger_request", "ledger_hourlytotal", "ledger_spend", "ledger_unsettledresponse")


def copy_ledger(path, database):
    """Spends and estimates expire, so their times move to the present."""
    with contextlib.closing(sqlite3.connect(path)) as stored:
        for table in TABLES:
            rows = stored.execute(f"SELECT * FROM {table}")
            names = [column[0] for column in rows.description]
            with database.cursor().copy(f"COPY {table} ({', '.join(names)}) FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
            if "id" in names:
                database.execute(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}")
    today = (int(time.time()) + 600) // DAY * DAY
    database.execute("UPDATE ledger_spend SET start = %s, expires_at = now() + '30 days' WHERE span = %s", (today, DAY))
    database.execute("UPDATE ledger_unsettledresponse SET expires_at = now() + '30 days'")


def test_rows_totals_and_spends_migrate_whole_and_take_new_ones(tmp_path, postgres, provider):
    url = postgres.new_database()
    config = {
        "models": {"direct": deployment_config(provider, "upgraded")},
        "roles": {"engineer": {}, "guest": {"limits": {"direct": {"requestDay": 1}}}},
    }
    settings = {"DATABASE_URL": url, "WARMGATE_SECRET_KEY": "k" * 50, "WARMGATE_LEDGER_RETENTION_DAYS": 10_000}
    gateway = Gateway(tmp_path, config, **settings)
    gateway.run("migrate", "ledger", "0001")
    with psycopg.connect(url, options="-c timezone=UTC") as database:
        copy_ledger(shutil.copy(FIXTURE / "data" / "warmgate.sqlite3", tmp_path), database)
        unsettled = database.execute("SELECT digest, tokens, cost FROM ledger_unsettledresponse").fetchall()

    with gateway, psycopg.connect(url, autocommit=True) as database:
        direct = Deployment("direct", gateway, provider)
        assert "1 request" in direct.turn(CHAT, headers=bearer(OTHER_KEY)).json()["error"]["message"]
        assert direct.turn(CHAT, user="a\0b\ud800").status_code == 200
        wait_for(lambda: database.execute("SELECT count(*) FROM ledger_request").fetchone()[0] == len(STORED_ROWS) + 2)
        kept = database.execute("SELECT digest, tokens, cost, holders FROM ledger_unsettledresponse").fetchall()
    assert kept == [(*each, []) for each in unsettled] != []

    *stored, _, new = gateway.ledger()
    assert covers(stored, STORED_ROWS)
    assert all(covers(row, {"key_id": None, "user": "", "routing_saved": None, "waits": []}) for row in stored)
    assert new["user"] == "a\ufffdb\ufffd"
    costs = {total["key_id"]: Decimal(total["cost"]) for total in gateway.ledger("--by", "key")}
    assert costs[None] == sum(Decimal(row["cost"] or 0) for row in STORED_ROWS)
    assert costs[new["key_id"]] == Decimal("0.00027")
