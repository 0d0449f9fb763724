"""Refreshes through two real nodes. Every case is played once, side by side with the others, since each takes time."""

import signal
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import msgspec
import pytest

from cachecore.keep_warm import MAX_STEPS, Kind, Returns
from cachecore.store.layout import KEY_PREFIX, RETURNS_PREFIX
from tests.harness.gateway import ACCESS, KEY, Deployment, Gateway, bearer, deployment_config
from tests.harness.processes import RedisServer, wait_for
from tests.harness.provider import Reply
from tests.harness.samples import CHAT, MARKER, MESSAGES, prose, usage, whole

LIFETIME = 8
SETTINGS = {"keepWarm": "auto", "cacheRules": {"seconds": LIFETIME, "longSeconds": 12 * LIFETIME}}
ALWAYS_COME_BACK = msgspec.json.encode(Returns([100.0] * MAX_STEPS, [90.0] * MAX_STEPS))
WRITTEN = usage(MESSAGES, 10) | {"cache_creation_input_tokens": 5000}
NO_ROOM = {f"anthropic-ratelimit-requests-{name}": value for name, value in {"limit": "1", "remaining": "0"}.items()}
CASES = {}


def case(refreshes, key=KEY, **settings):
    """A case gets its deployment on the first node, and that on the second. `refreshes` are those of two steps."""

    def register(play):
        CASES[play.__name__] = SimpleNamespace(play=play, refreshes=refreshes, key=key, settings=SETTINGS | settings)

    return register


def turn(deployment, number=1, **fields):
    fields = {"system": prose(5000), "stream": True, **MARKER} | fields
    return deployment.turn(MESSAGES, number, {"anthropic-beta": "some-beta"}, **fields).raise_for_status()


def refreshes_of(deployment):
    return [visit for visit in deployment.visits if visit.json().get("max_tokens") in (0, 1)]


@case(2)
def silent(here, there, manage):
    turn(here, thinking={"type": "adaptive"})


@case(2, upstreams={"A": {"speaks": [MESSAGES.value]}})
def translated(here, there, manage):
    here.turn(CHAT, system=prose(5000), **MARKER).raise_for_status()


@case(1)
def nothing_learned_yet(here, there, manage):
    turn(here)


@case(0, keepWarm=None)
def off(here, there, manage):
    turn(here)


@case(0)
def not_cached(here, there, manage):
    turn(here, cache_control=None)


@case(0)
def budget_thinking(here, there, manage):
    turn(here, thinking={"type": "enabled", "budget_tokens": 1024}, max_tokens=2000)


@case(0)
def compacted(here, there, manage):
    steps = [WRITTEN | {"type": "compaction"}, WRITTEN | {"type": "message"}]
    here.script("A", Reply(body=whole(MESSAGES, WRITTEN | {"iterations": steps})))
    turn(here, stream=False)


# The later request takes no refreshes itself, so any that come are those of the first.
UNREFRESHED = {"thinking": {"type": "enabled", "budget_tokens": 1024}, "max_tokens": 2000}


@case(0)
def used_here(here, there, manage):
    turn(here)
    turn(here, 2, **UNREFRESHED)


@case(0)
def used_on_another_node(here, there, manage):
    turn(here)
    turn(there, 2, **UNREFRESHED)


@case(0)
def superseded_by_an_edit(here, there, manage):
    said = [{"role": ("user", "assistant")[n % 2], "content": f"Line {n}."} for n in range(4)]
    turn(there, messages=said[:3], **UNREFRESHED)
    turn(here, messages=[*said, {"role": "user", "content": prose(9000, "moss")}])
    turn(there, messages=[*said, {"role": "user", "content": "Never mind."}], **UNREFRESHED)


@case(2)
def only_its_system_prompt_used(here, there, manage):
    turn(here, messages=[{"role": "user", "content": prose(9000, "moss")}])
    turn(there, **UNREFRESHED)


@case(1)
def refused(here, there, manage):
    turn(here)
    here.script("A", Reply(429, {"Retry-After": "600"}))


@case(1)
def dropped(here, there, manage):
    turn(here)
    here.script("A", Reply(drop=True))


@case(1)
def had_to_write(here, there, manage):
    turn(here)
    here.script("A", Reply(body=whole(MESSAGES, WRITTEN)))


@case(0)
def no_room_to_spare(here, there, manage):
    here.script("A", Reply(headers=NO_ROOM, body=whole(MESSAGES, WRITTEN)))
    turn(here, stream=False)


@case(1)
def room_for_one_of_three(here, there, manage):
    quota = {"limit": "4", "remaining": "2", "reset": (datetime.now(UTC) + timedelta(hours=1)).isoformat()}
    headers = {f"anthropic-ratelimit-requests-{name}": value for name, value in quota.items()}
    for subject in ("moss", "fern", "reed"):
        here.script("A", Reply(headers=headers, body=whole(MESSAGES, WRITTEN)))
        turn(here, system=prose(5000, subject), stream=False)


@case(0, key="client-key-that-is-revoked")
def revoked(here, there, manage):
    turn(here)
    key = manage("POST", "keys/find/", {"key": here.key})
    manage("POST", f"keys/{key['id']}/revoke/")


@case(0, key="client-key-with-a-small-budget")
def out_of_budget(here, there, manage):
    turn(here)


@case(0)
def turned_off(here, there, manage):
    turn(here)
    manage("PATCH", f"deployments/{here.name}/", {"keepWarm": None})


@case(0)
def upstream_disabled(here, there, manage):
    turn(here)
    manage("PATCH", f"deployments/{here.name}/upstreams/A/", {"weight": 0})


@case(0)
def deployment_flushed(here, there, manage):
    turn(here)
    manage("POST", "flush/", {"deployment": here.name})


@case(0)
def conversation_flushed(here, there, manage):
    request_id = turn(here).headers["x-warmgate-request-id"]
    wait_for(lambda: manage("GET", "requests/?deployment=conversation_flushed")["results"])
    manage("POST", "flush/", {"request": request_id})


@case(0)
def stopping(here, there, manage):
    """It is played last, since it ends the second node, which goes on serving while it drains."""
    turn(there)
    there.gateway.send_signal(signal.SIGTERM)


@pytest.fixture(scope="module")
def played(needs_redis, tmp_path_factory, provider, new_database):
    folder = tmp_path_factory.mktemp("refresh")
    config = {
        "models": {name: deployment_config(provider, name, **each.settings) for name, each in CASES.items()},
        "roles": ACCESS["roles"] | {"poor": {"costLimit": {"day": "0.001"}}},
        "keys": {
            KEY: {"project": "search", "roles": ["engineer"]},
            CASES["revoked"].key: {"project": "search", "roles": ["engineer"]},
            CASES["out_of_budget"].key: {"project": "thrift", "roles": ["poor"]},
        },
    }
    with RedisServer(folder) as redis:
        settings = new_database() | {"REDIS_URL": redis.url}
        with (
            Gateway(folder, config, **settings) as first,
            Gateway(folder, WARMGATE_DRAIN_SECONDS=60, **settings) as second,
        ):
            token = bearer(first.run("create_token", "admin").strip())

            def manage(method, path, body=None):
                return first.http.request(method, f"/manage/{path}", json=body, headers=token).raise_for_status().json()

            deployments = {name: Deployment(name, first, provider, each.key) for name, each in CASES.items()}
            manage("GET", "keys/")  # The first page takes long to load.
            ends = []  # A case without a first refresh can have no second, so it needs only one step, and comes last.
            for name, here in sorted(deployments.items(), key=lambda each: not CASES[each[0]].refreshes):
                here.follow_rules(lifetime_scale=LIFETIME / 300)
                if name != "nothing_learned_yet":
                    scope = msgspec.json.encode((name, "search", Kind.SHORT, False)).decode()
                    redis.client.set(KEY_PREFIX + RETURNS_PREFIX + scope, ALWAYS_COME_BACK)
                CASES[name].play(here, Deployment(name, second, provider, here.key), manage)
                ends.append(time.time() + LIFETIME * (2 if CASES[name].refreshes else 1))
            time.sleep(max(ends) - time.time())
            yield deployments
            second.kill()
        assert "Traceback" not in first.log + second.log


@pytest.mark.parametrize("name", CASES)
def test_a_series_goes_on_until_it_has_a_reason_to_end(played, name):
    assert min(len(refreshes_of(played[name])), 2) == CASES[name].refreshes


def test_a_refresh_is_the_same_request_without_output(played):
    request, refresh = played["silent"].visits[:2]
    assert refresh.json() | {"stream": True, "max_tokens": 32} == request.json()
    assert (refresh.upstream, refresh.headers["anthropic-beta"], refresh.json()["max_tokens"]) == ("A", "some-beta", 1)
    assert "stream" not in refresh.json()


def test_refreshes_are_charged_and_the_next_turn_says_what_they_saved(played):
    deployment = played["silent"]
    row = deployment.gateway.row_of(turn(deployment, 2, thinking={"type": "adaptive"}))
    rows = [each for each in deployment.gateway.logged_rows() if each["deployment"] == "silent"]
    refresh = next(each for each in rows if each["operation"] == "refresh")
    assert (refresh["project"], float(refresh["cost"])) == ("search", pytest.approx(5000 * 2e-7 + 7e-5, rel=0.05))
    assert (row["cause"], float(row["refresh_saved"])) == ("hit", pytest.approx(5000 * 2.3e-6, rel=0.05))


@pytest.mark.parametrize("name", ["refused", "dropped"])
def test_a_failed_refresh_is_recorded_and_counts_against_nobody(played, name):
    deployment = played[name]
    rows = [each for each in deployment.gateway.logged_rows() if each["deployment"] == name]
    assert [(each["operation"] == "refresh", each["outcome"]) for each in rows] == [(0, "answered"), (1, "failed")]
    turn(deployment, subject="moss", system="Another start.")
    assert deployment.trail == "AAA"
