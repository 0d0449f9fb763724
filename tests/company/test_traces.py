import threading

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tests.harness.processes import wait_for
from tests.harness.provider import Reply
from tests.harness.samples import CHAT

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
QUEUE = 8


def spans_in(visits):
    batches = (batch for visit in visits for batch in ExportTraceServiceRequest.FromString(visit.body).resource_spans)
    return [span for batch in batches for scope in batch.scope_spans for span in scope.spans]


def attributes_of(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def test_a_request_and_its_attempts_join_the_callers_trace_and_a_hung_collector_only_loses_spans(own_gateway, provider):
    batching = {
        "OTEL_BSP_SCHEDULE_DELAY": 50,
        "OTEL_BSP_MAX_QUEUE_SIZE": QUEUE,
        "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": QUEUE,
    }
    node = own_gateway(OTEL_EXPORTER_OTLP_ENDPOINT=f"{provider.url}/otlp/collector", **batching)
    exports = provider.visits["otlp"]
    node.turn(CHAT, headers={"traceparent": f"00-{TRACE}-{PARENT}-00"})  # The caller does not sample this one.
    node.script("A", Reply(503, body={"error": {"message": "confidential", "type": "confidential"}}))
    answer = node.turn(CHAT, headers={"traceparent": f"00-{TRACE}-{PARENT}-01"}, system="confidential")
    wait_for(lambda: len(spans_in(exports)) >= 3)
    answered, failed, request = spans = spans_in(exports)
    assert ({span.trace_id.hex() for span in spans}, request.parent_span_id.hex()) == ({TRACE}, PARENT)
    assert [(span.kind, span.parent_span_id, span.status.code) for span in (failed, answered)] == [
        (Span.SPAN_KIND_CLIENT, request.span_id, Status.STATUS_CODE_ERROR),
        (Span.SPAN_KIND_CLIENT, request.span_id, Status.STATUS_CODE_UNSET),
    ]
    assert request.start_time_unix_nano <= failed.start_time_unix_nano <= answered.start_time_unix_nano
    tokens = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 7}
    assert attributes_of(answered).items() >= (tokens | {"warmgate.upstream": "B"}).items()
    assert attributes_of(failed)["error.type"] == "503"
    assert attributes_of(request).items() >= tokens.items()
    assert attributes_of(request)["warmgate.request_id"] == answer.headers["X-Warmgate-Request-Id"]
    assert [visit for visit in exports if b"confidential" in visit.body or b"client-key" in visit.body] == []

    provider.scripts["otlp", "collector"].append(Reply(after=(go_on := threading.Event())))
    assert node.turn(CHAT, headers={"traceparent": "nonsense"}).status_code == 200
    hung = wait_for(lambda: not provider.scripts["otlp", "collector"] and exports[-1])
    assert ([node.turn(CHAT).status_code for _ in range(20)], hung.is_open) == ([200] * 20, True)
    node.gateway.row_of(node.turn(CHAT))
    go_on.set()
    node.gateway.stop()
    assert QUEUE <= len(spans_in(exports[exports.index(hung) + 1 :])) <= QUEUE + 2
