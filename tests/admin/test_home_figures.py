"""The home page's sums and permissions, from ledger rows written as the proxy writes them."""

import re
import time
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import Group, Permission, User
from django.core.cache import caches
from django_redis import get_redis_connection
from msgspec.json import encode

from cachecore.routing.fleet import Load, Observation
from cachecore.routing.health import Health
from gateway.ledger.models import Request
from gateway.ledger.rows import Row
from gateway.ledger.storing import store_rows
from gateway.site.home import traffic
from gateway.site.home.traffic import PERIODS
from gateway.site.templatetags.figures import percent
from models_config.file import import_document
from models_config.models import Deployment

pytestmark = pytest.mark.django_db
MINUTE, HOUR, DAY = 60, 3600, 86_400


def record(count=1, ago=0, **fields):
    fields = {
        "operation": "chat",
        "deployment": "big",
        "upstream": "east",
        "outcome": "answered",
        "cause": "hit",
        "input_tokens": 100,
        "cache_read_tokens": 80,
        "cost": Decimal("0.1"),
        "saved": Decimal("0.2"),
        "routing_saved": Decimal("0.15"),
    } | fields
    rows = [Row(uuid.uuid4().hex, time.time(), "search", "openaiChatCompletions") for _ in range(count)]
    for row in rows:
        row.time -= ago
        for name, value in fields.items():
            setattr(row, name, value)
    store_rows(rows)


def record_unanswered(count, outcome):
    record(count, outcome=outcome, cause="unknown", input_tokens=None, cache_read_tokens=None, cost=None, saved=None)


@pytest.fixture
def home(client):
    url = {"baseUrl": "http://127.0.0.1:9"}
    upstreams = [{"id": "east", "weight": 3}, {"id": "west"}, {"id": "spare", "tier": 1}, {"id": "off", "weight": 0}]
    big, small = ({"upstreams": [url | each for each in listed]} for listed in (upstreams, [{"id": "only"}]))
    import_document({"models": {"big": big, "small": small}, "keys": {"k" * 40: {"project": "search"}}})

    def get(group="Operator", permission=None, **query):
        user = User.objects.create_user(f"user-{User.objects.count()}", is_staff=True)
        user.groups.set(Group.objects.filter(name=group))
        user.user_permissions.set(Permission.objects.filter(codename=permission))
        client.force_login(user)
        page = client.get("/admin/", query)
        assert page.status_code == 200
        return page

    return get


@pytest.fixture
def publish(settings, redis_server):
    """Reports to the fleet hash as a worker does."""
    settings.CACHES = settings.CACHES | {"entries": settings.CACHES["entries"] | {"LOCATION": redis_server.url}}
    key = caches["entries"].make_key("fleet")
    return lambda worker, *seen: get_redis_connection("entries").hset(key, worker, encode(seen))


def rows_of(page, deployment="big"):
    return {
        row["name"]: SimpleNamespace(**row)
        for each, rows in page.context["tables"]
        if each.name == deployment
        for row in rows
    }


@pytest.mark.parametrize("period", PERIODS)
def test_only_answered_requests_with_counts_make_the_hit_rate(home, period):
    record(3)
    record(1, cause="expired", cache_read_tokens=0)
    record(2, cause="unknown", cache_read_tokens=None)
    record(4, outcome="broken", cause="new", cache_read_tokens=0)
    record_unanswered(50, "failed")
    record_unanswered(60, "refused")
    record(9, operation="count_tokens", cause="unknown", input_tokens=None, cost=None, saved=None)

    page = home(period=period)

    total = page.context["total"]
    assert (total.hit_rate, total.cached_share, total.sums["requests"]) == (0.75, 0.6, 120)
    assert page.context["misses"] == [("expired", 1, 1)]
    assert "60 refused, 50 failed, 4 broken, 2 without cache counts" in page.text


@pytest.mark.parametrize("period", PERIODS)
def test_money_is_summed_exactly_and_includes_broken_streams(home, period):
    record(2, ago=30)
    record(1, outcome="broken", unconfirmed_cost=Decimal("0.07"))
    page = home(period=period)
    total = page.context["total"]
    assert (total.sums["cost"], total.sums["saved"], total.saving) == (Decimal("0.3"), Decimal("0.6"), Decimal("0.45"))
    for words in ("<strong>$0.45</strong>", "$0.30 spent, and an estimated $0.07 more", "60% less", "saved $0.60"):
        assert words in page.text


def test_each_period_counts_its_own_time(home):
    for ago in (0, 20 * MINUTE, 5 * HOUR, 3 * DAY, 20 * DAY, 40 * DAY):
        record(ago=ago)
    assert [home(period=period).context["total"].sums["requests"] for period in PERIODS] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("ages", "period"),
    [([], "24h"), ([10], "5m"), ([20 * MINUTE, 10], "1h"), ([3 * DAY, 5 * HOUR], "24h"), ([3 * DAY], "7d")],
)
def test_the_default_period_suits_the_traffic(ages, period):
    for ago in ages:
        record(ago=ago)
    assert traffic.period_that_suits(datetime.now(UTC)) == period


def test_a_deployment_can_be_chosen(home):
    record(2)
    record(5, deployment="small", upstream="only")
    page = home(deployment="small")
    assert page.context["total"].sums["requests"] == 5
    assert [each.name for each, _ in page.context["tables"]] == ["small"]


def test_an_unknown_deployment_or_period_falls_back_and_stays_text(home):
    record(2)
    page = home(deployment="<b>\0", period="never")
    assert page.context["total"].sums["requests"] == 2
    assert "no deployment named “&lt;b&gt;" in page.text


def test_a_short_period_with_too_many_rows_is_cut_and_says_so(home, monkeypatch):
    monkeypatch.setattr(traffic, "MAX_ROWS", 3)
    for minutes in range(1, 6):
        record(ago=minutes * MINUTE)
    page = home(period="1h")
    assert page.context["total"].sums["requests"] == 3
    assert datetime.now(UTC) - page.context["traffic"].since < timedelta(minutes=4)
    assert "These figures are of the latest" in page.text
    assert home(period="24h").context["total"].sums["requests"] == 5


def test_other_deployments_do_not_use_up_a_short_periods_rows(home, monkeypatch):
    monkeypatch.setattr(traffic, "MAX_ROWS", 3)
    record(2, ago=30 * MINUTE, deployment="small", upstream="only")
    record(5)
    context = home(period="1h", deployment="small").context
    assert (context["total"].sums["requests"], context["traffic"].is_cut) == (2, False)


@pytest.mark.parametrize("period", PERIODS)
def test_a_period_is_as_long_as_its_name_says(home, period):
    length = (PERIODS[period].step * PERIODS[period].steps).total_seconds()
    record(1, ago=length + 1)
    record(2, ago=length - 20)
    assert home(period=period).context["total"].sums["requests"] == 2


def test_a_period_whose_first_rows_are_gone_takes_their_whole_hour(home, settings):
    settings.LEDGER_RETENTION_DAYS = 2
    record(ago=7 * DAY - 20)
    Request.objects.all().delete()
    context = home(period="7d").context
    assert (context["total"].sums["requests"], context["traffic"].since.minute) == (1, 0)


@pytest.mark.parametrize(
    ("share", "text"),
    [
        (1, "100%"),
        (300 / 301, "99.7%"),
        (0.99999, ">99.9%"),
        (0.994, "99%"),
        (0.003, "0.3%"),
        (1e-6, "<0.1%"),
        (0, "0%"),
    ],
)
def test_only_all_is_100_percent_and_only_none_is_0(share, text):
    assert percent(share) == text


def test_a_loss_is_drawn_below_zero(home):
    record(ago=2 * MINUTE, routing_saved=Decimal("-0.0004"))
    record(routing_saved=Decimal("0.0001"))
    page = home(period="1h")
    loss, gain = page.context["saved_chart"]["columns"]
    assert page.text.count('<rect class="negative"') == 1
    assert loss["y"] == pytest.approx(gain["y"] + gain["height"])
    assert "<strong>\N{MINUS SIGN}$0.0003</strong>" in page.text


def test_without_prices_the_page_says_what_savings_need(home):
    record(2, cost=None, saved=None, routing_saved=None)
    text = home().text
    assert ("Savings need prices" in text, "leaves out 2 requests" in text, "$0" in text) == (True, True, False)


def test_a_free_deployment_is_not_told_that_it_needs_prices(home):
    record(cost=Decimal(0), saved=Decimal(0), routing_saved=Decimal(0))
    text = home().text
    assert ("cost nothing" in text, "need prices" in text) == (True, False)


@pytest.mark.parametrize("period", ["5m", "7d"])
def test_the_saving_is_of_routing_markers_and_refreshes_less_their_cost(home, period):
    record(2, markers_saved=Decimal(1), refresh_saved=Decimal(4))
    record(3, operation="refresh", cause="refresh", cost=Decimal("0.5"), routing_saved=None)
    page = home(period=period)
    assert (page.context["total"].saving, page.context["total"].judged) == (Decimal("8.8"), 2)
    assert "3 refreshes</a>, which cost $1.50 and saved $8.00" in page.text


def test_losses_come_by_size_with_the_settings_that_are_off_and_would_have_helped(home):
    Deployment.objects.filter(name="small").update(cache_ttl="1h")
    estimates = {"keep_warm_would_save": Decimal(2), "long_ttl_would_save": Decimal(3)}
    record(2, cause="expired", lost=Decimal(5), markers_would_save=Decimal(9), **estimates)
    record(1, long_ttl_would_save=Decimal(-5))
    record(1, deployment="small", cause="expired", lost=Decimal(4), **estimates)
    record(4, deployment="gone", cause="new", unread_writes=Decimal(2))
    record(1, deployment="gone", unread_writes=Decimal(-2))
    page = home()
    losses = zip(page.context["losses"], re.findall(r"</strong> to (.*), in", page.text), strict=True)
    assert [(each["deployment"], to, each["amount"], each["requests"], each["remedies"]) for each, to in losses] == [
        ("big", "expiry", 10, 2, [(4, "keepWarm: auto"), (1, "cacheTtl: 1h")]),
        ("gone", "writes that nobody has read", 6, 4, []),
        ("small", "expiry", 4, 1, [(2, "keepWarm: auto")]),
    ]
    assert home(deployment="gone").context["total"].sums["requests"] == 5


def test_load_is_summed_over_workers_and_set_against_each_share(home, publish):
    now = time.time()
    publish("one", Observation("big", "east", Load(100, now), {}))
    publish(
        "two",
        Observation("big", "east", Load(300, now), {}),
        Observation("big", "west", Load(600, now), {"": Health(failures=3, ejected_until=now + 99, changed_at=now)}),
        Observation(
            "big", "spare", Load(), {"": Health(cooling_until=now + 99, changed_at=now)}, waiting=3, reported_at=now
        ),
    )
    record(1)
    record(3, upstream="west")

    rows = rows_of(page := home())

    assert {name: (row.share, round(row.load, 2), row.input_share) for name, row in rows.items()} == {
        "east": (0.75, 0.4, 0.25),
        "west": (0.25, 0.6, 0.75),
        "spare": (0, 0, 0),
        "off": (0, 0, 0),
    }
    assert dict(re.findall(r'(\w+) <span class="role">(\w+)', page.text)) == {"spare": "spare", "off": "disabled"}
    assert rows["east"].state.text == "Healthy"
    assert rows["west"].state.text.startswith("Ejected for")
    assert rows["spare"].state.text.startswith("Rate limited for")
    assert re.findall('"room">(.*?)<', page.text) == ["3 waiting."]
    assert rows["off"].state.text == "No recent answers"


def test_without_redis_health_is_unknown_and_the_ledger_still_shows(home):
    record(2)
    page = home()
    assert "Redis is not answering" in page.text
    assert {row.state.text for row in rows_of(page).values()} == {"Unknown"}
    assert page.context["total"].causes["hit"] == 2


@pytest.mark.parametrize(
    ("user", "sections"),
    [
        ({"group": "Operator"}, {"hit-rate", "saved", "misses", "upstreams"}),
        ({"group": "Support"}, {"hit-rate", "saved", "misses"}),
        ({"group": None, "permission": "view_deployment"}, {"upstreams"}),
        ({"group": None, "permission": "view_cacheentry"}, set()),
        ({"group": None}, set()),
    ],
)
def test_each_user_sees_only_what_their_permissions_allow(home, user, sections):
    record(7777, cause="new")
    text = home(**user).text
    assert {each for each in ("hit-rate", "saved", "misses", "upstreams") if f'id="{each}"' in text} == sections
    assert ("7,777" in text) == ("hit-rate" in sections)
    assert ('"small"' in text) == bool(sections)
    assert "127.0.0.1:9" not in text


@pytest.mark.parametrize("period", PERIODS)
def test_a_charts_columns_hold_each_request_once_in_the_slice_of_its_time(home, period):
    step, steps = PERIODS[period].step.total_seconds(), PERIODS[period].steps
    for count, ago in ((1, 0), (2, 3 * step), (4, steps * step - 30)):
        record(count, ago)
    context = home(period=period).context
    columns = context["hit_chart"]["columns"]
    assert [each["figures"].judged for each in columns] == [4, 2, 1]
    rows = Request.objects.order_by("time")
    for each, row in zip(columns, [rows[0], rows[4], rows[6]], strict=True):
        assert 0 <= (row.time - each["time"]).total_seconds() < step
