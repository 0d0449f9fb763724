"""What one client or project can do to an upstream's room and line, and so to the others."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.gateway import OTHER_KEY, bearer
from tests.harness.processes import wait_for
from tests.harness.provider import Reply
from tests.harness.samples import CHAT, prose

lone = pytest.mark.deployment(upstreams={"A": {}})


def quota(remaining, reset="0s", limit=60_000, of="tokens"):
    values = {"remaining": remaining, "reset": reset, "limit": limit}
    return {f"x-ratelimit-{name}-{of}": str(value) for name, value in values.items()}


def waits_of_another_project(deployment, tokens=5000):
    answer = deployment.turn(CHAT, headers=bearer(OTHER_KEY), system=prose(tokens, "other"))
    return answer.status_code, deployment.gateway.row_of(answer)["waits"]


@lone
@pytest.mark.parametrize("max_tokens", [59_000, 10**9])
def test_a_refused_request_takes_no_room_whatever_output_it_asked_for(deployment, max_tokens):
    release = threading.Event()
    deployment.script("A", Reply(headers=quota(60_000)), Reply(headers=quota(60_000), after=release), Reply(400))
    deployment.turn(CHAT)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(deployment.turn, CHAT, 2)
        wait_for(lambda: len(deployment.visits) == 2)
        status = deployment.turn(CHAT, max_tokens=max_tokens).status_code
        release.set()
    assert (status, waits_of_another_project(deployment)) == (400, (200, []))


@lone
def test_a_request_beyond_the_whole_quota_holds_no_line(deployment):
    deployment.script("A", Reply(headers=quota(40_000, "20s")), Reply(400))
    deployment.turn(CHAT)
    row = deployment.gateway.row_of(deployment.turn(CHAT, max_tokens=10**6))
    assert (row["status"], row["waits"]) == (400, [])


@lone
def test_a_429_for_one_projects_request_keeps_no_other_project_waiting(deployment):
    deployment.script("A", Reply(429, {"Retry-After": "2"}))
    with ThreadPoolExecutor(1) as thread:
        thread.submit(deployment.turn, CHAT)
        wait_for(lambda: deployment.visits and not deployment.visits[0].is_open)
        time.sleep(0.3)
        assert waits_of_another_project(deployment) == (200, [])


@lone
def test_a_long_429_is_forgotten_once_the_upstream_has_answered_again(deployment):
    deployment.script("A", Reply(429, {"Retry-After": "3000"}), Reply(headers=quota(0, "1m")))
    answers = [deployment.turn(CHAT, system=prose(900, subject)) for subject in "abc"]
    assert [answer.status_code for answer in answers] == [429, 200, 200]
