"""Key files, tokens and signatures. Every token service is a mock on loopback, and no default chain is run."""

import asyncio
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from botocore.credentials import Credentials

from gateway.providers import credentials, provider_for
from gateway.providers.credentials import CredentialError, Lease, aws, entra, file, google, new_keeper
from gateway.providers.http import HttpCall, UpstreamError
from models_config.snapshot import Auth, AuthType, Service, Target
from tests.harness.processes import wait_for
from tests.harness.provider import Reply
from tests.harness.samples import CHAT, MESSAGES, conversation
from tests.providers import clouds
from tests.providers.clouds import AWS, ENTRA, GOOGLE, service_account, token

FILE = {"key": None, "auth": {"type": "file", "name": "$NAME"}}


def each_token(**others):
    marks = {name: pytest.mark.deployment(upstreams={"A": fields, **others}) for name, fields in TOKEN_TYPES.items()}
    return pytest.mark.parametrize("kind", [pytest.param(name, marks=mark) for name, mark in marks.items()])


TOKEN_TYPES = {"google": GOOGLE, "entra": ENTRA}


def bearers(cloud):
    return [visit.headers["authorization"].removeprefix("Bearer ") for visit in cloud.visits]


def run(coroutine):
    with ThreadPoolExecutor(1) as thread:  # Playwright may have a loop running in this one.
        return thread.submit(asyncio.run, coroutine).result()


@pytest.fixture
def clock(monkeypatch):
    """The time by which credentials expire. It stands still until a test moves it."""
    clock = SimpleNamespace(now=1_000_000, sleep=lambda seconds: None)
    clock.time = clock.monotonic = lambda: clock.now
    for module in (credentials, file):
        monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
def issuer(monkeypatch, clock):
    """Gives the tokens "1", "2" and so on, each for an hour, and only while it is open."""
    issuer = SimpleNamespace(fetches=0, is_open=threading.Event(), keeper=new_keeper(Auth(AuthType.GOOGLE), "dummy"))

    def fetch(auth, key):
        issuer.fetches += 1
        assert issuer.is_open.wait(30)
        return Lease.of_token(str(issuer.fetches), clock.now + 3600)

    monkeypatch.setattr(google, "fetch", fetch)
    issuer.is_open.set()
    assert run(issuer.keeper.get()).secret == "1"
    issuer.is_open.clear()
    return issuer


def test_200_requests_after_a_tokens_expiry_share_one_fetch(issuer, clock):
    async def burst():
        waiting = [asyncio.create_task(issuer.keeper.get()) for _ in range(200)]
        await asyncio.sleep(0)
        waiting.pop().cancel()
        issuer.is_open.set()
        return {lease.secret for lease in await asyncio.gather(*waiting)}

    clock.now += 3595
    assert (run(burst()), issuer.fetches) == ({"2"}, 2)


def test_a_token_is_renewed_before_it_expires_and_nobody_waits_for_that(issuer, clock):
    clock.now += 3299
    assert (run(issuer.keeper.get()).secret, issuer.fetches) == ("1", 1)
    clock.now += 1
    assert {run(issuer.keeper.get()).secret for _ in range(20)} == {"1"}
    issuer.is_open.set()
    wait_for(lambda: run(issuer.keeper.get()).secret == "2")
    assert issuer.fetches == 2


@each_token()
def test_a_token_lasts_as_long_as_its_service_says(cloud, kind):
    cloud.issue(token("first-token", 1), token("second-token"))
    cloud.turn(CHAT)
    time.sleep(1)
    assert {cloud.turn(CHAT).status_code for _ in range(3)} == {200}
    assert (len(cloud.fetches), bearers(cloud)) == (2, ["first-token", *["second-token"] * 3])


@each_token()
def test_requests_that_are_refused_with_one_token_share_one_fetch(cloud, kind):
    all_arrived, size = threading.Event(), 40
    cloud.issue(token("revoked-token"), token("second-token"))
    cloud.script("A", *[Reply(401, after=all_arrived)] * size)
    with ThreadPoolExecutor(size) as threads:
        answers = threads.map(lambda n: cloud.turn(CHAT, subject=f"tide {n}"), range(size))
        try:
            wait_for(lambda: len(cloud.visits) == size)
        finally:
            all_arrived.set()
    assert ({answer.status_code for answer in answers}, len(cloud.fetches)) == ({200}, 2)
    assert bearers(cloud) == ["revoked-token"] * size + ["second-token"] * size


def test_200_refusals_of_one_token_share_one_fetch_whenever_they_come(issuer):
    async def refusals():
        refused = await issuer.keeper.get()
        issuer.is_open.set()
        early = await asyncio.gather(*(issuer.keeper.replace(refused) for _ in range(199)))
        return {lease.secret for lease in [*early, await issuer.keeper.replace(refused)]}

    assert (run(refusals()), issuer.fetches) == ({"2"}, 2)


@each_token(B={"tier": 1})
def test_a_second_401_moves_on(cloud, kind):
    cloud.issue(token("first-token"), token("second-token"))
    cloud.script("A", Reply(401), Reply(401))
    assert (cloud.turn(CHAT).status_code, cloud.trail, len(cloud.fetches)) == (200, "AAB", 2)


REFUSAL = {"error": "invalid_client", "error_description": f"Wrong: {clouds.ENTRA_SECRET}"}


@each_token(B={"tier": 1})
def test_an_upstream_without_a_token_is_blocked(cloud, kind):
    cloud.issue(*[Reply(401, body=REFUSAL)] * 3)
    answers = [cloud.turn(CHAT, subject=f"tide {n}") for n in range(3)]
    assert ([answer.headers["x-upstream-attempts"] for answer in answers], cloud.trail) == (["2", "1", "1"], "BBB")


@each_token()
@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (Reply(401, body=REFUSAL), "(invalid_client)"),
        (Reply(body=b"<html>Sign in</html>"), "token"),
        (token("two\r\nlines"), "holds no token"),
        (Reply(307, {"Location": "/tokens/elsewhere/token"}, {}), "token"),
    ],
    ids=["refused", "page", "garbled", "redirected"],
)
def test_why_there_is_no_token_is_said_in_our_own_words(cloud, kind, reply, reason):
    cloud.issue(*[reply] * 3)
    answer = cloud.turn(CHAT)
    assert (answer.status_code, reason in answer.json()["error"]["message"], cloud.trail) == (502, True, "")
    assert clouds.ENTRA_SECRET not in answer.text + cloud.gateway.log
    assert all(visit.upstream != "elsewhere" for visit in cloud.token_service.visits["tokens"])
    assert float(cloud.gateway.row_of(answer)["cost"] or 0) == 0


@pytest.mark.parametrize(
    "kind", [pytest.param(n, marks=pytest.mark.deployment(upstreams={"A": f})) for n, f in enumerate((GOOGLE, FILE))]
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_fetched_secret_is_masked_in_errors(cloud, kind, stream):
    cloud.issue(token("fetched-secret"))
    cloud.key_file.write_text("fetched-secret")
    error = {"error": {"type": "invalid_request_error", "message": "Not with fetched-secret."}}
    cloud.script(
        "A", Reply(stream=[b"data: %s\n\n" % json.dumps(error).encode()]) if stream else Reply(400, body=error)
    )
    assert "Not with [key]." in cloud.turn(CHAT, stream=stream).text


@pytest.mark.deployment(upstreams={"A": FILE})
def test_a_key_file_is_read_again_after_a_401(cloud):
    cloud.key_file.write_text("first-key\n")
    cloud.script("A", Reply(), Reply(401, after=(rewritten := threading.Event())))
    cloud.turn(CHAT)
    with ThreadPoolExecutor(1) as thread:
        answer = thread.submit(cloud.turn, CHAT)
        wait_for(lambda: len(cloud.visits) == 2)
        cloud.key_file.write_text("second-key\n")
        rewritten.set()
    assert (answer.result().status_code, bearers(cloud)) == (200, ["first-key", "first-key", "second-key"])


def test_a_key_file_is_read_again_after_two_seconds(keys, clock):
    keeper, read = new_keeper(Auth(AuthType.FILE, name="east"), ""), []
    for seconds, text in ((0, "first-key"), (0.5, "second-key"), (1.5, "third-key")):
        clock.now += seconds
        (keys / "east").write_text(text)
        read.append(run(keeper.get()).secret)
    assert read == ["first-key", "first-key", "third-key"]


@pytest.mark.deployment(adapter=True, upstreams={"A": FILE})
def test_an_adapter_gets_the_key_in_the_file(cloud):
    cloud.key_file.write_text("from-the-file")
    cloud.turn(CHAT)
    assert cloud.visits[0].headers["x-upstream-key"] == "from-the-file"


def read_key_file(name):
    return file.fetch(Auth(AuthType.FILE, name=name), "")


@pytest.fixture
def keys(settings, tmp_path):
    settings.KEY_DIR = str(tmp_path / "keys")
    (tmp_path / "keys").mkdir()
    return tmp_path / "keys"


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16"])
def test_a_key_file_as_editors_and_kubernetes_save_it(keys, encoding):
    (keys / "..data").mkdir()
    (keys / "..data/east").write_bytes("the-key \r\n".encode(encoding))
    (keys / "east").symlink_to("..data/east")
    assert read_key_file("east").secret == "the-key"


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        *((name, "outside") for name in ("../private", "link", "folder-link/private", "{tmp}/private")),
        *((name, "has no file") for name in ("missing", "pipe")),
        *((name, "one line") for name in ("empty", "two-lines", "huge")),
    ],
)
def test_a_key_file_that_will_not_do_is_named(keys, clock, name, reason):
    (keys.parent / "private").write_text("private-text")
    (keys / "link").symlink_to("../private")
    (keys / "folder-link").symlink_to("..")
    os.mkfifo(keys / "pipe")
    for each, text in (("empty", "\n"), ("two-lines", "one\ntwo"), ("huge", "k" * 40_000)):
        (keys / each).write_text(text)
    with pytest.raises(CredentialError, match=reason):
        read_key_file(name.format(tmp=keys.parent))


@pytest.mark.deployment(upstreams={"A": AWS | {"headers": {"X-Amz-Security-Token": "dummy-session"}}})
@pytest.mark.parametrize("size", [1, 3 << 20])
def test_no_client_can_spoil_a_signature(cloud, size):
    headers = {"X-Amz-Content-SHA256": "0", "X-Amz-Date": "1", "Date": "2", "X-Amz-Target": "3", "X-Amzn-Note": b"\xff"}
    cloud.send(MESSAGES, conversation(MESSAGES, system="k" * size), headers, tail="?b=1,2&a=%7e+x&beta&c=é")
    (visit,) = cloud.visits
    assert cloud.scope_of(visit) == (clouds.AWS_KEY_ID, "us-east-1", "bedrock")
    own = {name: value for name, value in visit.headers.items() if name.startswith("x-amz-") and name != "x-amz-date"}
    assert own == {"x-amz-security-token": "dummy-session"}


@pytest.mark.parametrize(
    ("host", "service"),
    [
        ("bedrock-runtime.eu-west-1.amazonaws.com", "bedrock"),
        ("bedrock-mantle.eu-west-1.api.aws", "bedrock-mantle"),
        ("aws-external-anthropic.eu-west-1.api.aws", "aws-external-anthropic"),
    ],
)
def test_the_machines_aws_identity_signs_for_the_hosts_service(monkeypatch, host, service):
    dummy = Credentials("ASIADUMMY", clouds.AWS_SECRET, "dummy-session")
    monkeypatch.setattr(aws, "_machine_session", lambda region: SimpleNamespace(get_credentials=lambda: dummy))
    client = Recorder()
    response = run(call_keyless(Auth(AuthType.AWS, region="eu-west-1"), f"https://{host}/v1/messages", client))
    headers = {name.decode(): value.decode() for name, value in client.call.headers} | {"host": host}
    assert clouds.verified_scope("POST", "/v1/messages", headers, b"{}") == ("ASIADUMMY", "eu-west-1", service)
    assert headers["x-amz-security-token"] == "dummy-session" in response.secrets


class Recorder:
    """Stands in for the HTTP client, so that nothing is sent."""

    call = None

    async def send(self, call, connect_seconds, on_connect):
        self.call = call
        return SimpleNamespace(status=200, headers={})


def call_keyless(auth, url, client):
    provider = provider_for(Service("claude", MESSAGES, ()), Target("A", url=url, auth=auth))
    provider.keeper = new_keeper(auth, "")
    return provider.call(client, HttpCall("POST", url, [], b"{}"))


@pytest.fixture
def machine(monkeypatch):
    """Dummy identities in place of the libraries' default chains. Returns what they were asked for."""
    asked = []

    class AzureIdentity:
        def __init__(self, transport, **options):
            asked.append(options)

        async def __aenter__(self):
            return self

        async def __aexit__(self, *_):
            pass

        async def get_token_info(self, scope):
            return SimpleNamespace(token="machine-token", expires_on=time.time() + 3600)

    identity = SimpleNamespace(refresh=asked.append, token="machine-token", expiry=None)
    monkeypatch.setattr("google.auth.default", lambda scopes: (identity, "tides"))
    monkeypatch.setattr(entra, "DefaultAzureCredential", AzureIdentity)
    monkeypatch.setattr(aws, "fetch", lambda auth, key: asked.append(auth) or Lease("secret", 0, 0))
    return asked


@pytest.mark.parametrize(
    ("kind", "host"), [(AuthType.GOOGLE, "aiplatform.googleapis.com"), (AuthType.ENTRA, "tides.openai.azure.com")]
)
def test_the_machines_token_goes_to_its_clouds_service(machine, kind, host):
    client = Recorder()
    run(call_keyless(Auth(kind), f"https://{host}/v1/messages", client))
    assert client.call.headers == [(b"authorization", b"Bearer machine-token")]


def test_azure_government_has_its_own_scope_and_login_host(machine, monkeypatch):
    monkeypatch.delenv("AZURE_AUTHORITY_HOST", raising=False)
    auth = Auth(AuthType.ENTRA, scope="https://cognitiveservices.azure.us/.default")
    run(call_keyless(auth, "https://tides.openai.azure.us/v1/responses", Recorder()))
    assert machine == [{"authority": "login.microsoftonline.us"}]


@pytest.mark.parametrize(
    ("auth", "url"),
    [
        (Auth(AuthType.GOOGLE), "https://aiplatform.googleapis.com.example/v1"),
        (Auth(AuthType.GOOGLE), "http://aiplatform.googleapis.com/v1"),
        (Auth(AuthType.AWS, region="us-east-1"), "https://rented.execute-api.us-east-1.amazonaws.com/v1"),
        (Auth(AuthType.ENTRA), "https://tides.openai.azure.com@elsewhere.example/v1"),
        (Auth(AuthType.ENTRA, scope="https://management.azure.com/.default"), "https://tides.openai.azure.com/v1"),
    ],
)
def test_the_machines_identity_is_not_even_fetched_for_anything_else(machine, auth, url):
    client = Recorder()
    with pytest.raises(UpstreamError, match="machine's"):
        run(call_keyless(auth, url, client))
    assert (machine, client.call) == ([], None)


@pytest.mark.parametrize(
    ("key", "reason"),
    [
        (service_account(token_uri="https://oauth2.googleapis.com.example/token"), "not Google's"),
        (service_account(token_uri="http://sidecar.example/token"), "not Google's"),
        (service_account(token_uri="http://127.0.0.1/token", private_key="cut short"), "whole JSON"),
        (json.dumps({"type": "external_account", "credential_source": {"file": "private"}}), "whole JSON"),
        ("[]", "whole JSON"),
    ],
    ids=["look-alike", "other host", "bad key", "external account", "list"],
)
def test_a_google_key_can_name_no_file_and_no_other_host(monkeypatch, key, reason):
    monkeypatch.setattr(google.TokenSession, "send", lambda *_, **__: pytest.fail("A request was sent."))
    with pytest.raises(CredentialError, match=reason):
        google.fetch(Auth(AuthType.GOOGLE), key)


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gateway.providers.credentials.entra", None)
    with pytest.raises(CredentialError, match=r"warmgate\[azure\]"):
        run(new_keeper(Auth(AuthType.ENTRA), "dummy").get())


def test_the_gateway_starts_without_importing_the_extras():
    script = "import sys, gateway.asgi, gateway.urls, gateway.proxy.urls; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert {"botocore", "google.auth", "azure.identity"}.isdisjoint(done.stdout.split())
