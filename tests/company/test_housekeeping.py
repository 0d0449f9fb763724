import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from axes.models import AccessAttempt, AccessLog
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.utils import timezone

from gateway.management_api.models import Token
from gateway.server.worker import prune
from tests.harness.gateway import environment


@pytest.mark.django_db
def test_expired_sessions_and_old_logins_are_pruned():
    for name, days in (("old", -91), ("new", 1)):
        then = timezone.now() + timedelta(days=days)
        Session.objects.create(session_key=name, expire_date=then)
        for model, more in ((AccessAttempt, {"failures_since_start": 1}), (AccessLog, {})):
            model.objects.filter(pk=model.objects.create(username=name, **more).pk).update(attempt_time=then)
    run_prune()
    logins = [model.objects.get().username for model in (AccessAttempt, AccessLog)]
    assert [Session.objects.get().pk, *logins] == ["new"] * 3


@pytest.mark.django_db
def test_tokens_stop_when_their_user_has_not_been_through_single_sign_on_for_two_weeks():
    for name, days in (("left+sso.1", 15), ("here+sso.2", 13), ("local", 400)):
        then = timezone.now() - timedelta(days=days)
        Token.objects.create(user=User.objects.create_user(name, is_staff=True, last_login=then), digest=name)
    run_prune()
    assert [token.state for token in Token.objects.order_by("pk")] == ["suspended", "active", "active"]


def run_prune():
    jobs = []

    class Database:
        async def run(self, job):
            jobs.append(job)

    with ThreadPoolExecutor(1) as thread:  # Only this thread sees the test's rows, and it must run no loop.
        thread.submit(asyncio.run, prune(Database())).result()
    for job in jobs:
        job()


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("WARMGATE_ALERT_WEBHOOK", "hooks.example.com/hush", "must be a URL"),
        ("WARMGATE_SSO_ISSUER", "https://id.example.com/hush", "needs WARMGATE_SSO_CLIENT_ID"),
    ],
)
def test_a_faulty_setting_stops_the_start_and_is_not_quoted(tmp_path, name, value, advice):
    command, env = [sys.executable, "-c", "import gateway.settings"], environment(tmp_path, **{name: value})
    error = subprocess.run(command, env=env, capture_output=True, text=True, check=False).stderr
    assert (f"{name} {advice}" in error, "hush" in error) == (True, False)
