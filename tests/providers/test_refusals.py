"""No edit of the gateway's, and no flag that one cloud lacks, fails a request that could be served."""

import asyncio
import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from cachecore.routing.verdicts import Scope, Verdict, judge
from cachecore.shapes import read_prompt
from gateway.interfaces import DIALECTS
from gateway.interfaces.errors import ProxyError
from gateway.interfaces.json_text import edits_at
from gateway.interfaces.parsing import ParseTask, edited, parse_request
from gateway.interfaces.references import digest_of
from gateway.providers import provider_for
from gateway.providers.base import Address, Outgoing
from gateway.providers.http import UpstreamClient, UpstreamError
from models_config.interfaces import Operation
from models_config.snapshot import BodyRules, Format, Service, Target
from tests.harness.processes import unused_port
from tests.harness.provider import Reply
from tests.harness.samples import CHAT, MESSAGES, RESPONSES
from tests.providers.clouds import BEDROCK, VERTEX, aws_error

MARKER, HOUR = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
LATEST = {"anthropic-version": "2026-10-21"}
THINKING = {"type": "enabled", "budget_tokens": 2000}
HELLO = [{"role": "user", "content": "Hello."}]


def parsed(body, interface=MESSAGES, **rules):
    rules = BodyRules(node_order=interface.node_order, **rules)
    task = ParseTask(interface.main_operation, None, {"m": rules}, b"secret", "search")
    return parse_request(json.dumps({"model": "m", "messages": HELLO, **body}).encode(), task)


def built(request, headers=None, **target):
    provider = provider_for(Service("m", MESSAGES, ()), Target("A", url="https://a.example/v1/messages", **target))
    headers = [(name.encode(), value.encode()) for name, value in (headers or {}).items()]
    call = provider.build(Outgoing(Address(Operation.CREATE_MESSAGE), headers, request), [])
    return {name.decode(): value.decode() for name, value in call.headers}, json.loads(call.body)


def refusal(message):
    return Reply(400, body={"type": "error", "error": {"type": "invalid_request_error", "message": message}})


def test_no_marker_is_offered_on_a_passing_system_message_or_a_call_that_code_made():
    by_code = {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}
    calls = [
        {"type": "tool_use", "id": "a", "caller": by_code},
        {"type": "tool_use", "id": "b", "caller": {"type": "direct"}},
    ]
    messages = [
        *HELLO,
        {"role": "assistant", "content": calls},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": name} for name in "ab"]},
        {"role": "system", "clear_at": "never", "content": "Be kind."},
        {"role": "system", "clear_at": "next_user_message", "content": "Be brief."},
    ]
    assert parsed({"messages": messages}, auto_markers=True).prompt.unmarkable == {1, 3, 6}


@pytest.mark.parametrize("interface", [CHAT, RESPONSES, MESSAGES])
def test_a_prompt_says_whether_the_client_marked_it(interface):
    def has_marker(part, **fields):
        turns = [{"role": "user", "content": [{"type": "text", "text": "Hello."} | part]}]
        rules = BodyRules(node_order=interface.node_order)
        return read_prompt({"messages": turns, "input": turns, **fields}, interface, rules, b"", "m", "p").has_marker

    assert [has_marker({}), has_marker({"cache_control": MARKER}), has_marker({}, cache_control=MARKER)] == [0, 1, 1]


def test_cache_ttl_reaches_the_tools_that_a_conversation_defines_and_can_be_taken_back():
    def body(marker):
        addition = {"type": "tool_addition", "tool": {"definition": {"name": "t", "cache_control": marker}}}
        blocks = [addition, {"type": "compaction", "tool_changes": [addition]}]
        return {"model": "m", "messages": [{"role": "system", "content": blocks}], "cache_control": marker}

    request = parsed(body(MARKER), cache_ttl="1h")
    assert json.loads(request.body.data) == body(HOUR)
    assert json.loads(edited(request.body.data, edits_at(request.retimed)).edited({"model": b'"m"'})) == body(MARKER)


@pytest.mark.parametrize(
    ("interface", "sent", "defaults", "added"),
    [
        (CHAT, {"max_completion_tokens": 9}, {"max_tokens": 5, "seed": 1}, {"seed"}),
        (CHAT, {}, {"max_tokens": 5, "stream_options": {}, "tool_choice": "auto"}, {"max_tokens"}),
        (CHAT, {"tools": [{}]}, {"parallel_tool_calls": False}, {"parallel_tool_calls"}),
        (MESSAGES, {"top_p": 0.5}, {"temperature": 0.2, "top_k": 5}, {"top_k"}),
        (MESSAGES, {"thinking": THINKING}, {"temperature": 0.2, "max_tokens": 4000}, {"max_tokens"}),
        (MESSAGES, {"thinking": {"type": "disabled"}}, {"thinking": THINKING, "temperature": 0}, {"temperature"}),
        (MESSAGES, {"max_tokens": 4000}, {"thinking": THINKING, "temperature": 0.2}, {"thinking"}),
        (MESSAGES, {"max_tokens": 2000}, {"thinking": THINKING, "temperature": 0.2}, {"temperature"}),
        (MESSAGES, {"temperature": 0}, {"thinking": THINKING}, set()),
        (MESSAGES, {"tool_choice": {"type": "any"}}, {"thinking": THINKING}, set()),
    ],
)
def test_a_default_that_clashes_with_the_request_is_left_out(interface, sent, defaults, added):
    expected = {"model": "m", "messages": HELLO} | sent | {name: defaults[name] for name in added}
    assert json.loads(parsed(sent, interface, defaults=defaults).body.data) == expected


@pytest.mark.parametrize("format_", Format)
def test_the_latest_version_gets_the_clients_sampling_and_not_the_operators(format_):
    request = parsed({"top_k": 5}, defaults={"temperature": 0.2, "top_k": 9})
    for headers, expected in ((LATEST, {"top_k"}), ({}, {"top_k", "temperature"})):
        assert built(request, headers, format=format_)[1].keys() & {"top_k", "temperature"} == expected


@pytest.mark.parametrize(
    ("model", "is_old"),
    [
        *(
            (f"eu.anthropic.claude-{name}-v1:0", True)
            for name in ("sonnet-4-5-20250929", "sonnet-4-20250514", "3-7-sonnet")
        ),
        *((f"global.anthropic.claude-{name}", False) for name in ("opus-4-7", "sonnet-5-v1:0", "mythos-preview")),
    ],
)
def test_bedrock_gets_the_latest_version_only_for_models_that_have_it(model, is_old):
    _, body = built(parsed({}), LATEST, format=Format.BEDROCK_INVOKE, model=model)
    assert body["anthropic_version"] == ("bedrock-2023-05-31" if is_old else "2026-10-21")
    native, _ = built(parsed({}), LATEST, provider="bedrock", model=model)
    assert native["anthropic-version"] == ("2023-06-01" if is_old else "2026-10-21")
    assert built(parsed({}), LATEST, provider="anthropic", model=model)[0]["anthropic-version"] == "2026-10-21"


def test_a_cloud_gets_beta_flags_by_its_own_names():
    asked = {"anthropic-beta": "advanced-tool-use-2025-11-20, prompt-caching-scope-2026-01-05, new"}
    assert built(parsed({}), asked, format=Format.BEDROCK_INVOKE)[1]["anthropic_beta"] == [
        "tool-search-tool-2025-10-19",
        "new",
    ]
    assert built(parsed({}), asked, format=Format.VERTEX)[0]["anthropic-beta"] == "tool-search-tool-2025-10-19,new"
    assert built(parsed({}), asked, provider="anthropic")[0]["anthropic-beta"] == asked["anthropic-beta"]


def test_invoke_model_gets_a_top_level_marker_on_the_last_block_that_takes_one():
    earlier = [*HELLO, {"role": "assistant", "content": "Hi."}] * 5
    last = {"role": "system", "clear_at": "next_user_message", "content": "Be brief."}
    request = parsed({"messages": [*earlier, *HELLO, last], "cache_control": HOUR})
    _, body = built(request, format=Format.BEDROCK_INVOKE)
    marked = {"role": "user", "content": [{"type": "text", "text": "Hello.", "cache_control": HOUR}]}
    assert (body["messages"], "cache_control" in body) == ([*earlier, marked, last], False)
    assert built(request, format=Format.VERTEX)[1]["cache_control"] == HOUR


@pytest.mark.deployment(upstreams={"A": BEDROCK})
def test_bedrock_is_asked_again_without_the_flags_that_it_may_not_know(cloud):
    cloud.script("A", *[aws_error(400, "ValidationException", "invalid beta flag")] * 2)
    assert cloud.turn(MESSAGES, headers={"anthropic-beta": "effort-2025-11-24,new"}).status_code == 200
    sent = [visit.json().get("anthropic_beta") for visit in cloud.visits]
    assert sent == [["effort-2025-11-24", "new"], ["effort-2025-11-24"], None]


@pytest.mark.deployment(upstreams={"A": VERTEX})
def test_a_flag_or_a_version_that_a_cloud_names_is_dropped_and_any_other_error_is_relayed(cloud):
    errors = ("Unexpected value(s) `two` for the `anthropic-beta` header.", "anthropic_version: Invalid", "Too long.")
    cloud.script("A", *map(refusal, errors))
    answer = cloud.turn(MESSAGES, headers=LATEST | {"anthropic-beta": "one,two"})
    assert (answer.status_code, answer.json()["error"]["message"]) == (400, "Too long.")
    sent = [(visit.headers["anthropic-beta"], visit.json()["anthropic_version"]) for visit in cloud.visits]
    assert sent == [("one,two", "2026-10-21"), ("one", "2026-10-21"), ("one", "vertex-2023-10-16")]


@pytest.mark.deployment(upstreams={"A": {}}, defaults={"temperature": 0.2, "top_p": 0.9})
def test_a_default_that_the_model_refuses_is_dropped_and_the_clients_own_is_not(cloud):
    cloud.script("A", *[refusal("Unsupported parameter: 'temperature' is not supported with this model.")] * 2)
    assert [cloud.turn(CHAT, temperature=0).status_code, cloud.turn(CHAT).status_code] == [400, 200]
    assert [(visit.json().get("temperature"), visit.json()["top_p"]) for visit in cloud.visits] == [
        (0, 0.9),
        (0.2, 0.9),
        (None, 0.9),
    ]


def error(message="No.", code=None, details=None, **more):
    return {"error": {"message": message, "code": code, "details": details, **more}}


def detailed(code):
    return error(details={"error_code": code})


ON_DEMAND = "Invocation of model ID anthropic.claude-sonnet-5 with on-demand throughput isn't supported."
RETENTION = "The model returned the following errors: data retention mode 'default' is not available for this model"
REQUEST, THROTTLED, ACCOUNT, SERVER = Verdict


@pytest.mark.parametrize(
    ("status", "body", "verdict", "scope"),
    [
        (400, error(details=[{"@type": "google.rpc.ErrorInfo", "reason": "API_KEY_INVALID"}]), ACCOUNT, Scope.ALL),
        (400, error("API key expired. Please renew the API key."), ACCOUNT, Scope.ALL),
        *((400, detailed(f"cmek_{end}"), ACCOUNT, Scope.ALL) for end in ("key_network_blocked", "not_approved")),
        (400, detailed("claude_code_key_creator_not_member"), ACCOUNT, Scope.ALL),
        (400, detailed("cmek_key_unreachable"), SERVER, Scope.ALL),
        (400, error(status="FAILED_PRECONDITION"), ACCOUNT, Scope.ROUTE),
        (400, error("The provided model identifier is invalid.", "ValidationException"), ACCOUNT, Scope.ROUTE),
        *((400, error(text, "ValidationException"), ACCOUNT, Scope.ROUTE) for text in (ON_DEMAND, RETENTION)),
        (404, None, ACCOUNT, Scope.ROUTE),
        (404, error(code="model_not_found"), ACCOUNT, Scope.ROUTE),
        (402, detailed("linked_organization_spend_limit_reached"), REQUEST, Scope.ALL),
        (402, detailed("linked_organization_billing_unavailable"), REQUEST, Scope.ALL),
        (413, error("Request too large for model `x`", "rate_limit_exceeded"), REQUEST, Scope.FEATURE),
        (429, error(code="resource_unavailable"), THROTTLED, Scope.FEATURE),
        (429, detailed("schema_compilation_rate_limit_exceeded"), THROTTLED, Scope.FEATURE),
        (429, error(), THROTTLED, Scope.ALL),
        (400, error("inference_geo: Extra inputs are not permitted"), REQUEST, Scope.FEATURE),
        (400, error("system.0.cache_control.ttl: Extra inputs are not permitted"), REQUEST, Scope.MARKERS),
        (400, error("prompt is too long"), REQUEST, Scope.ALL),
    ],
)
def test_whose_fault_it_is_and_which_requests_it_concerns(status, body, verdict, scope):
    failure = judge(status, {}, body, 0)
    assert (failure.verdict, failure.scope) == (verdict, scope)


def test_a_field_that_is_named_like_an_accounts_fault_blames_no_account():
    body = error("Malformed input request: extraneous key [data retention mode] is not permitted")
    assert judge(400, {}, body, 0, client_sent=lambda text: text == "data retention mode").verdict is REQUEST


@pytest.mark.parametrize(("fields", "is_common"), [({"speed": "fast"}, 0), ({"service_tier": "flex"}, 0), ({}, 1)])
def test_a_429_is_about_the_common_quota_unless_the_request_has_its_own(fields, is_common):
    assert judge(429, {}, error(), 0, has_own_quota=parsed(fields).has_own_quota).lacks_room == is_common


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({}, error(details=[{"@type": "google.rpc.RetryInfo", "retryDelay": "58s"}]), 58),
        ({}, error("You exceeded your current quota. Please retry in 58.2s."), 58.2),
        ({b"retry-after-ms": b"0", b"retry-after": b"1"}, None, 1),
        ({b"retry-after-ms": b"0"}, None, 0),
    ],
)
def test_waits_are_read_from_bodies_too(headers, body, seconds):
    assert judge(429, headers, body, 0).retry_after == seconds


@pytest.mark.parametrize("token", ["t0", {"token": "t0", "mode": "strict"}])
def test_a_credit_token_is_state_of_the_account_that_issued_it(token):
    reader = DIALECTS[MESSAGES].reader(Operation.CREATE_MESSAGE)
    reader.read_event("message_delta", {"delta": {"stop_details": {"fallback_credit_token": "t0"}}})
    assert [each.digest for each in parsed({"fallback_credit_token": token}).references] == [digest_of("t0")]
    assert reader.new_state == ["t0"]


def test_bedrocks_closing_metrics_give_the_cache_counts():
    reader = DIALECTS[MESSAGES].reader(Operation.CREATE_MESSAGE)
    reader.read_event("message_start", {"message": {"usage": {"input_tokens": 3, "output_tokens": 1}}})
    reader.read_event("message_delta", {"usage": {"output_tokens": 20}})
    metrics = {"inputTokenCount": 3, "cacheReadInputTokenCount": 900, "cacheWriteInputTokenCount": 97}
    reader.read_event("message_stop", {"amazon-bedrock-invocationMetrics": metrics})
    usage = reader.usage
    assert (usage.input, usage.cache_read, usage.cache_write, usage.output, reader.usage_is_final) == (
        1000,
        900,
        97,
        20,
        1,
    )


@pytest.mark.parametrize(
    ("environment", "window", "extras"),
    [("container_reference", "soonest", ("a hosted shell",)), ("local", "8h", ("a discounted completion window",))],
)
def test_a_hosted_shell_and_a_discounted_window_have_no_price(environment, window, extras):
    reader = DIALECTS[RESPONSES].reader(Operation.CREATE_RESPONSE)
    reader.unpriced = parsed({"completion_window": window}, RESPONSES).unpriced
    reader.read_event(
        "response.output_item.done", {"item": {"type": "shell_call", "environment": {"type": environment}}}
    )
    reader.read_event("response.completed", {"response": {"usage": {"input_tokens": 9, "output_tokens": 2}}})
    assert reader.usage.extras == extras


def test_a_call_has_sent_nothing_until_it_has_a_connection(provider):
    async def has_sent(url):
        client, caller = UpstreamClient(), provider_for(Service("m", MESSAGES, ()), Target("A", url=url))
        with contextlib.suppress(UpstreamError):
            await caller.send(client, Outgoing(Address(Operation.CREATE_MESSAGE), [], parsed({})), [])
        await client.close()
        return caller.has_sent

    provider.scripts["has-sent", "A"].append(Reply(drop=True))
    with ThreadPoolExecutor(1) as thread:  # Playwright may have a loop running in this one.
        urls = (f"http://127.0.0.1:{unused_port()}/v1/messages", f"{provider.url}/has-sent/A/v1/messages")
        assert [thread.submit(asyncio.run, has_sent(url)).result() for url in urls] == [False, True]


def test_each_name_of_a_pattern_has_its_own_keys():
    def request(name):
        rules = {"claude-*": BodyRules(node_order=MESSAGES.node_order)}
        task = ParseTask(Operation.CREATE_MESSAGE, name, rules, b"", "search", {"claude-*": "claude-*"})
        return parse_request(json.dumps({"messages": HELLO}).encode(), task)

    one, two = request("claude-one"), request("claude-two")
    assert (one.deployment, one.prompt.keys.hash(0) == two.prompt.keys.hash(0)) == ("claude-one", False)
    with pytest.raises(ProxyError, match="is a pattern"):
        request("claude-*")
