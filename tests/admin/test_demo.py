"""`warmgate serve --demo`, used as its own output says."""

import json
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import anthropic
import openai
import pytest
import redis

from cachecore.routing.causes import Cause
from gateway.server.demo.launch import LARGE
from tests.admin.test_login import cookies_of, get, log_in
from tests.harness.gateway import Gateway
from tests.harness.processes import unused_port, wait_for

LONG_TEXT = "Some instructions that are long enough to be most of the prompt. " * 20


class Demo(Gateway):
    def __init__(self, folder, *options, **settings):
        super().__init__(folder, None, "--demo", *options, WARMGATE_ADMIN_PASSWORD=None, **settings)

    def is_ready(self):
        return len(self.commands) == 2

    @property
    def commands(self):
        return re.findall(r"^curl .*\n", self.log, re.MULTILINE)

    def printed(self, label):
        return re.search(rf"^{label} (\S+)", self.log, re.MULTILINE)[1]

    def paste_commands(self):
        """The route, the upstream and the cached tokens of each."""
        if not shutil.which("curl"):
            pytest.skip("curl is not on PATH")
        results = []
        for command in self.commands:
            output = subprocess.run(["sh", "-c", command], env=self.env, capture_output=True, text=True, check=True)
            head, _, body = output.stdout.partition("\n\n")
            headers = dict(line.split(": ", 1) for line in head.splitlines()[1:])
            cached = json.loads(body)["usage"]["prompt_tokens_details"]["cached_tokens"]
            results.append((headers["x-warmgate-route"], headers["x-warmgate-upstream"], cached))
        return results


def assert_a_miss_and_then_a_hit(demo):
    first, second = demo.paste_commands()
    assert first == ("new", first[1], 0)
    assert second[:2] == ("pinned", first[1])
    assert second[2] > 0


def living_processes():
    """Each one's parent, by process id."""
    table = subprocess.run(["ps", "-A", "-o", "pid=,ppid=,stat="], capture_output=True, text=True, check=True).stdout
    return {int(pid): int(parent) for pid, parent, state in map(str.split, table.splitlines()) if state[0] != "Z"}


def descendants(pid, parents):
    children = {child for child, parent in parents.items() if parent == pid}
    return children.union(*(descendants(child, parents) for child in children))


@pytest.fixture(scope="module")
def real_services():
    """Stands in for the real database, Redis and outbound proxy."""
    with socket.create_server(("127.0.0.1", unused_port())) as listener:
        listener.setblocking(False)
        yield listener


@pytest.fixture(scope="module")
def demo(tmp_path_factory, real_services):
    address = f"127.0.0.1:{real_services.getsockname()[1]}"
    real = {
        "DATABASE_URL": f"postgresql://{address}/real",
        "REDIS_URL": f"redis://{address}",
        "WARMGATE_UPSTREAM_PROXY": f"http://{address}",
        "WARMGATE_ALERT_WEBHOOK": f"{address}/refused-at-the-start-if-it-were-read",
    }
    with Demo(tmp_path_factory.mktemp("demo"), **real) as server:
        yield server
    assert "Traceback" not in server.log


def test_the_printed_commands_show_a_miss_and_then_a_hit(demo):
    assert_a_miss_and_then_a_hit(demo)


def test_the_printed_login_shows_full_charts_and_the_terminal_stays_quiet(demo):
    session = cookies_of(log_in(demo, {}, password=demo.printed("Admin login: admin /")))
    # A spread and a failover depend on the load of the moment.
    causes = {Cause.NEW, Cause.EXPIRED, Cause.CHANGED, Cause.UNMARKED, Cause.PROVIDER}
    wait_for(lambda: causes <= set(re.findall(r";cause=(\w+)", get(demo, "/admin/", session).text)), 60)
    # Which remedy comes first depends on how long the pauses turn out.
    shown = ("to expiry", "keepWarm: auto</code>", "would have saved", "refreshes</a>, which cost")
    wait_for(lambda: all(map(get(demo, "/admin/", session).text.__contains__, shown)), 60)
    assert "simulated-east" in get(demo, "/admin/", session).text
    assert "request_id" not in demo.log
    assert "cools down" not in demo.log


def test_it_leaves_the_real_installation_alone(demo, real_services):
    assert not (demo.folder / "data").exists()
    with pytest.raises(BlockingIOError):
        real_services.accept()


@pytest.mark.parametrize("streams", [False, True])
def test_chat_is_cached_for_the_openai_sdk(demo, streams):
    chat = openai.OpenAI(base_url=f"{demo.url}/openai/v1", api_key=demo.printed("Client key:")).chat.completions

    def cached(*messages):
        request = {"model": LARGE.name, "messages": [{"role": "user", "content": each} for each in messages]}
        if streams:
            with chat.stream(**request, stream_options={"include_usage": True}) as stream:
                return stream.get_final_completion().usage.prompt_tokens_details.cached_tokens
        return chat.create(**request).usage.prompt_tokens_details.cached_tokens

    assert cached(f"{streams} {LONG_TEXT}") == 0
    assert cached(f"{streams} {LONG_TEXT}", "More") > 300
    assert cached(f"Changed: {streams} {LONG_TEXT}", "More") == 0


@pytest.mark.parametrize("streams", [False, True])
def test_a_stored_response_is_cached_for_the_openai_sdk(demo, streams):
    responses = openai.OpenAI(base_url=f"{demo.url}/openai/v1", api_key=demo.printed("Client key:")).responses

    def answer(**request):
        if streams:
            with responses.stream(model=LARGE.name, **request) as stream:
                return stream.get_final_response()
        return responses.create(model=LARGE.name, **request)

    first = answer(input=f"{streams} {LONG_TEXT}")
    second = answer(input="More", previous_response_id=first.id)
    assert first.output_text.startswith("Cache miss")
    assert second.output_text.startswith("Cache hit")
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens


@pytest.mark.parametrize("streams", [False, True])
def test_messages_are_cached_only_up_to_a_marker_for_the_anthropic_sdk(demo, streams):
    messages = anthropic.Anthropic(base_url=f"{demo.url}/anthropic", api_key=demo.printed("Client key:")).messages

    def usage(**marker):
        system = [{"type": "text", "text": f"{streams} {LONG_TEXT}", **marker}]
        request = {"model": LARGE.name, "system": system, "messages": [{"role": "user", "content": "Hi"}]}
        if streams:
            with messages.stream(max_tokens=32, **request) as stream:
                return stream.get_final_message().usage
        return messages.create(max_tokens=32, **request).usage

    unmarked, first, second = usage(), *(usage(cache_control={"type": "ephemeral"}) for _ in range(2))
    assert unmarked.cache_creation_input_tokens == first.cache_read_input_tokens == 0
    assert second.cache_read_input_tokens == first.cache_creation_input_tokens > 300
    assert second.cache_read_input_tokens + second.input_tokens == unmarked.input_tokens


def test_it_ends_whole_however_it_is_stopped_and_then_starts_afresh(tmp_path, needs_redis):
    with tempfile.TemporaryDirectory() as temporary, Demo(tmp_path, "--workers", "2", TMPDIR=temporary) as demo:
        for number in (signal.SIGKILL, signal.SIGINT):
            assert_a_miss_and_then_a_hit(demo)
            folder, started = Path(demo.printed("Data folder:")), descendants(demo.child.pid, living_processes())
            assert len(started) >= 4  # Two workers, the simulator and Redis.
            (address,) = Path(temporary).glob("*/redis.sock")
            with redis.Redis(unix_socket_path=str(address)) as client:  # A worker connects once it has started.
                wait_for(lambda client=client: len(client.client_list()) >= 3)

            demo.stop(number)

            wait_for(lambda started=started: started.isdisjoint(living_processes()))
            assert not folder.exists()
            assert "Traceback" not in demo.log
            if number is signal.SIGKILL:
                demo.log_path.unlink()
                demo.start()
