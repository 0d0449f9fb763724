"""`warmgate serve`: its defaults, its refusals and its secret key."""

import os
import re
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.conftest import ON_POSTGRES
from tests.harness.gateway import KEY, OTHER_KEY, WARMGATE, Gateway, bearer, environment
from tests.harness.processes import wait_for
from tests.harness.provider import KEY_PREFIX
from tests.harness.samples import CHAT


def refusal(folder, *options, **settings):
    command = [*WARMGATE, "serve", "--port", "0", *map(str, options)]
    done = subprocess.run(
        command, env=environment(folder, **settings), capture_output=True, text=True, timeout=60, check=False
    )
    assert done.returncode
    assert "Traceback" not in done.stderr
    return done.stderr


def test_the_first_start_makes_a_private_folder_and_shows_the_password_once(tmp_path):
    with Gateway(tmp_path, WARMGATE_ADMIN_PASSWORD=None) as gateway:
        assert gateway.stop() == 0
        gateway.start()
    assert len(re.findall(r"Admin login: admin / \S{20}", gateway.log)) == 1
    assert stat.S_IMODE((tmp_path / "data").stat().st_mode) == 0o700


@pytest.mark.parametrize("redis", ["real", "pure Python"])
def test_the_private_redis_serves_all_workers_and_dies_with_the_gateway(own_gateway, redis, request):
    if redis == "real":
        request.getfixturevalue("needs_redis")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(shutil.which("redis-server")).parent if redis == "real" else folder
        deployment = own_gateway("--workers", 2, TMPDIR=folder, PATH=path)
        deployment.turn(CHAT, 1, force="B")
        for number in range(2, 12):
            deployment.turn(CHAT, number)
        assert deployment.trail == "B" * 11
        assert ("fakeredis" in deployment.gateway.log) is (redis != "real")
        (address,) = Path(folder).glob("*/redis.sock")
        assert stat.S_IMODE(address.parent.stat().st_mode) == 0o700
        deployment.gateway.kill()
        assert wait_for(lambda: not address.parent.exists())


def test_a_worker_starts_without_the_admins_pages(tmp_path):
    script = "import gateway.asgi; from django.contrib import admin; print(len(admin.site._registry))"
    done = subprocess.run([sys.executable, "-c", script], env=environment(tmp_path), capture_output=True, check=True)
    assert int(done.stdout) == 0


def test_workers_do_not_outlive_a_killed_supervisor(own_gateway):
    gateway = own_gateway("--workers", 2).gateway
    gateway.stop(signal.SIGKILL)
    assert wait_for(lambda: not gateway.is_ready())


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"DATABASE_URL": "postgresql:///warmgate"}, "WARMGATE_SECRET_KEY"),
        ({"DATABASE_URL": "mysql://user:hidden@host/db", "WARMGATE_SECRET_KEY": "k"}, "DATABASE_URL"),
        ({"REDIS_URL": "localhost:6379"}, "REDIS_URL"),
        ({"REDIS_URL": "redis://:hidden@127.0.0.1:port"}, "REDIS_URL"),
        ({"REDIS_URL": "redis+sentinel://:hidden@127.0.0.1:26379"}, "REDIS_URL"),
        ({"WARMGATE_ADMIN": "ture"}, "WARMGATE_ADMIN"),
        ({"WARMGATE_GRACE_SECONDS": "soon"}, "WARMGATE_GRACE_SECONDS"),
        ({"WARMGATE_UPSTREAM_CA_FILE": "missing.pem"}, "WARMGATE_UPSTREAM_CA_FILE"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, settings, named):
    message = refusal(tmp_path, **settings)
    assert (named in message, "hidden" in message) == (True, False)


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="it needs a folder that even root cannot write to")
@pytest.mark.parametrize("secret_key", [None, "given"])
def test_a_read_only_data_folder_gets_one_line(tmp_path, secret_key):
    message = refusal(tmp_path, WARMGATE_DATA_DIR="/proc/self", WARMGATE_SECRET_KEY=secret_key)
    assert re.fullmatch(r"warmgate: WARMGATE_DATA_DIR: cannot .* /proc/self: .*\n", message)


@pytest.mark.parametrize("words", [["--help"], ["export_config"], ["simulate", "/dev/stdin"]], ids=" ".join)
def test_a_command_ends_quietly_when_its_reader_has_left(tmp_path, words):
    trace = b'{"timestamp": 0, "input_length": 2048, "output_length": 1, "hash_ids": [1, 2, 3, 4]}'
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing) as pipe:
        done = subprocess.run(
            [*WARMGATE, *words], env=environment(tmp_path), input=trace, stdout=pipe, stderr=subprocess.PIPE
        )
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_busy_port_and_a_bad_file_are_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in refusal(tmp_path, "--port", taken.getsockname()[1])
    (tmp_path / "config.json").write_text('{"models": {"a": {"upstream": []}}}')
    assert "models.a.upstream" in refusal(tmp_path, "--config", tmp_path / "config.json")


def test_the_secret_key_can_be_rotated_and_a_wrong_one_stops_the_start(own_gateway, tmp_path, request):
    # The usual database is a copy of one that has a secret key already.
    empty = {"DATABASE_URL": request.getfixturevalue("postgres").new_database()} if ON_POSTGRES else {}
    deployment = own_gateway(WARMGATE_SECRET_KEY="$first", **empty)
    gateway = deployment.gateway
    gateway.stop()
    gateway.env["WARMGATE_SECRET_KEY"] = "second"
    assert "cannot open the keys" in refusal(tmp_path, **gateway.env)
    gateway.env["WARMGATE_OLD_SECRET_KEYS"] = "$first"
    gateway.run("rotate_secret_key")
    del gateway.env["WARMGATE_OLD_SECRET_KEYS"]
    gateway.start()
    deployment.turn(CHAT)
    assert deployment.visits[0].headers["authorization"] == f"Bearer {KEY_PREFIX}A"


def test_an_edit_reaches_a_running_gateway_and_survives_a_restart_with_the_same_file(own_gateway):
    deployment = own_gateway()
    deployment.gateway.import_config({"keys": {KEY: {"project": "search", "expiresAt": "2020-01-01T00:00:00Z"}}})
    assert wait_for(lambda: "expired" in deployment.turn(CHAT).text)
    deployment.gateway.stop()
    deployment.gateway.start()
    assert [deployment.turn(CHAT, headers=bearer(key)).status_code for key in (KEY, OTHER_KEY)] == [401, 200]
