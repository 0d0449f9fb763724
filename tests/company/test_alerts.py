"""The webhook, through real nodes. The provider's input costs $2 for a million tokens."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.utils import timezone

from gateway.alerts import announcer
from gateway.alerts.announcer import News, add_news, claim_alert, mark_sent
from gateway.alerts.models import Alert
from gateway.ledger.limits import Tally
from tests.harness.gateway import deployment_config
from tests.harness.processes import unused_port, wait_for
from tests.harness.provider import Reply
from tests.harness.samples import CHAT, usage, whole

USER = "<!channel> & *co*"


def spend(node, dollars):
    node.script("A", Reply(body=whole(CHAT, usage(CHAT, int(dollars * 500_000), output=0))))
    return node.turn(CHAT, force="A", user=USER).status_code


def test_two_nodes_announce_each_threshold_and_a_block_once_without_waiting_for_the_receiver(own_gateway, provider):
    roles = {"engineer": {"per": "user", "costLimit": {"month": 10}}, "guest": {}}
    url, alerts = f"{provider.url}/alerts/hook/secret", provider.visits["alerts"]
    provider.scripts["alerts", "hook"].append(Reply(after=60))
    one, other = (own_gateway(config={"roles": roles}, WARMGATE_ALERT_WEBHOOK=url) for _ in range(2))
    assert [spend(one, 4), spend(other, 4.5)] == [200, 200]
    wait_for(lambda: alerts)
    assert (spend(other, 2), alerts[0].is_open) == (200, True)
    wait_for(lambda: len(alerts) == 2)
    for node in (one, other):
        assert wait_for(lambda node=node: node.turn(CHAT, user=USER).status_code == 429)
        node.script("A", Reply(402))
        assert node.turn(CHAT).status_code == 200
    wait_for(lambda: len(alerts) == 3)
    corrected = deployment_config(provider, one.name, {"A": {"key": "corrected"}, "B": {"tier": 1}})
    one.gateway.import_config({"models": {one.name: corrected}})
    wait_for(lambda: len(alerts) == 4)
    time.sleep(3)  # Each node has had two more rounds in which to repeat one.
    first, second, blocked, back = (each.json() for each in alerts)
    assert [(each["project"], each["percent"]) for each in (first, second)] == [("search", 80), ("search", 100)]
    assert first["text"].startswith(
        "The user '&lt;!channel&gt; &amp; *co*' of project 'search' has used 80% of its $10"
    )
    assert (first["mrkdwn"], blocked["upstream"], blocked["state"], back["state"]) == (False, "A", "blocked", "back")
    assert "secret" not in one.gateway.log + other.gateway.log


def sent():
    texts = []
    while alert := claim_alert():
        mark_sent(alert)
        texts.append(str(alert))
    return texts


@pytest.mark.django_db
def test_only_a_change_of_state_is_news():
    later = time.time() + 60
    blocked, back = News(("A",), "blocked", {"text": "out"}, later), News(("A",), "back", {"text": "in"}, 0, "blocked")
    heard = [(add_news([news]), sent())[1] for news in (back, blocked, blocked, back, back, blocked)]
    assert heard == [[], ["out"], [], ["in"], [], ["out"]]
    Alert.objects.update(repeats_at=timezone.now())
    add_news([blocked])
    assert sent() == ["out"]


@pytest.mark.django_db
def test_an_alert_that_did_not_arrive_is_sent_again_for_a_day():
    add_news([News(("budget",), "January", {"text": "80%"}, time.time() + 60)])
    assert [bool(claim_alert()), bool(claim_alert())] == [True, False]
    Alert.objects.update(due_at=timezone.now())
    assert claim_alert()
    Alert.objects.update(due_at=timezone.now(), raised_at=timezone.now() - timedelta(days=1))
    assert claim_alert() is None


@pytest.mark.parametrize(
    ("reply", "is_done"),
    [(Reply(404), True), (Reply(after=5), True), (Reply(429), False), (Reply(503), False), (None, False)],
)
def test_an_alert_is_kept_only_if_the_receiver_may_yet_take_it(provider, monkeypatch, reply, is_done):
    monkeypatch.setattr(announcer, "CALL_SECONDS", 2)
    provider.scripts["receiver", "hook"].extend([reply] if reply else [])
    url = f"{provider.url}/receiver/hook/in" if reply else f"http://127.0.0.1:{unused_port()}/"
    with ThreadPoolExecutor(1) as thread:  # Playwright may have a loop running in this one.
        assert thread.submit(asyncio.run, announcer.Announcer(url, None, Tally(""))._post({})).result() is is_done
