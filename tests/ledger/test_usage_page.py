"""The admin's totals for chargeback."""

import csv
import io
from decimal import Decimal

import pytest
from django.contrib.auth.models import Group

from gateway.db.journal import store
from gateway.ledger import admin
from gateway.ledger.storing import ROWS
from tests.ledger.test_storage import row

pytestmark = pytest.mark.django_db
PAGE = "/admin/ledger/hourlytotal/"
HOSTILE = '=HYPERLINK("x");+1<script>Zoë'


@pytest.fixture
def staff(client, django_user_model):
    user = django_user_model.objects.create_user("support", is_staff=True)
    user.groups.set(Group.objects.filter(name="Support"))
    client.force_login(user, "django.contrib.auth.backends.ModelBackend")
    store({ROWS: [row(cost=Decimal("1.5"), user=HOSTILE), row("2027-01-31T23:59Z", "billing", cost=Decimal(2))]})
    store({ROWS: [row("2027-02-01T00:00Z", cost=Decimal(4))]})
    return user


def test_the_total_covers_the_chosen_days_even_where_the_page_is_cut(client, staff, monkeypatch):
    monkeypatch.setattr(admin, "MAX_LINES_SHOWN", 1)
    page = client.get(PAGE, {"first": "2027-01-05", "last": "2027-01-31"})
    assert [names for names, _ in page.context["lines"]] == [[("month", "2027-01"), ("project", "billing")]]
    assert "$3.50" in page.text


def test_a_users_name_stays_text_on_the_page_and_in_the_csv(client, staff):
    assert "&lt;script&gt;Zoë" in client.get(PAGE, {"by": "user"}).text
    download = client.get(PAGE, {"by": ["user", "key"], "format": "csv"})
    lines = list(csv.DictReader(io.StringIO(download.content.decode("utf-8-sig"))))
    assert [(line["key_id"], line["user"], line["cost"]) for line in lines] == [
        ("", "", "6"),
        ("", "'=HYPERLINK(\"x\");'+1<script>Zoë", "1.5"),
    ]


@pytest.mark.parametrize("query", [{"by": "cost"}, {"last": "9999-12-31"}, {"key": "9" * 30}, {"user": "\0"}])
def test_a_bad_filter_is_named_and_gives_no_csv(client, staff, query):
    page = client.get(PAGE, query | {"format": "csv"})
    assert (page.status_code, list(page.context["form"].errors)) == (400, list(query))


def test_the_page_needs_the_permission_to_see_requests(client, staff):
    staff.groups.clear()
    assert client.get(PAGE).status_code == 403
