"""OpenTelemetry spans, made from a request's account once it has ended. Only a worker that traces imports this.

They have no message of any error, because one may quote a prompt.
"""

import asyncio
import threading
from typing import Any

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.propagate import extract
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from gateway.ledger.accounts import Account
from gateway.ledger.rows import REFRESH, RUNS_AND_REFRESHES, Charge, Outcome, user_name
from models_config.interfaces import Interface

LAST_EXPORT_SECONDS = 3

_PROVIDER_NAMES = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
}


class Tracing:
    def __init__(self) -> None:
        resource = Resource.create({SERVICE_NAME: "warmgate"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))  # A thread with a bounded queue.
        self._tracer = self._provider.get_tracer("warmgate")

    def record(self, account: Account) -> None:
        row, headers = account.row, account.client_headers
        caller = extract({name.decode("latin-1"): value.decode("latin-1") for name, value in headers.items()})
        kind = trace.SpanKind.INTERNAL if row.operation == REFRESH else trace.SpanKind.SERVER
        name, began = f"{row.operation or 'request'} {row.deployment}".strip(), int(row.time * 1e9)
        span = self._tracer.start_span(name, caller, kind, start_time=began)
        if not span.is_recording():
            return
        operation = row.operation
        if operation in RUNS_AND_REFRESHES:
            operation = "embeddings" if row.interface == Interface.EMBEDDINGS else "chat"
        # An upstream may be tried twice, and then its charge is that of the later attempt.
        charges = {(each.service.deployment, each.target.id): each for each in account.charges}
        for attempt in reversed(row.attempt_log):
            deployment = attempt.deployment_in(row.deployment, row.fallback_from)
            charge = charges.pop((deployment, attempt.upstream), None)
            model = user_name(charge.target.model if charge else "") or deployment
            start = began + (attempt.began_ms or 0) * 10**6
            child = self._tracer.start_span(
                f"{operation} {model}", trace.set_span_in_context(span), trace.SpanKind.CLIENT, start_time=start
            )
            attributes: dict[str, Any] = {
                "gen_ai.operation.name": operation,
                "gen_ai.request.model": model,
                "http.response.status_code": attempt.status,
                "warmgate.deployment": deployment,
                "warmgate.upstream": attempt.upstream,
            }
            error = str(attempt.status if (attempt.status or 0) >= 400 else "_OTHER") if attempt.has_failed else ""
            # The attempt that answers lasts as long as its answer is relayed.
            is_relayed = row.first_byte_ms is not None and attempt is row.attempt_log[-1]
            end = began + row.duration_ms * 10**6 if is_relayed else start + (attempt.ms or 0) * 10**6
            _end(child, attributes | _of_charge(charge), error, end)
        last = _of_charge(account.charges[-1] if account.charges else None)
        attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.request.model": row.fallback_from or row.deployment,
            "gen_ai.provider.name": last.get("gen_ai.provider.name"),
            "gen_ai.conversation.id": row.conversation,
            "http.response.status_code": row.status,
            "warmgate.cost_usd": None if row.cost is None else float(row.cost),
            **{f"warmgate.{name}": str(getattr(row, name)) for name in ("request_id", "project", "route", "cause")},
            **_usage(row.input_tokens, row.output_tokens, row.cache_read_tokens, row.cache_write_tokens),
        }
        error = str(row.outcome) if row.outcome in (Outcome.FAILED, Outcome.BROKEN) or row.status >= 500 else ""
        _end(span, attributes, error, began + row.duration_ms * 10**6)

    async def close(self) -> None:
        """A dead collector would hold the exporter for half a minute."""
        (closing := threading.Thread(target=self._provider.shutdown, daemon=True)).start()
        await asyncio.to_thread(closing.join, LAST_EXPORT_SECONDS)


def _of_charge(charge: Charge | None) -> dict[str, Any]:
    if charge is None:
        return {}
    usage, provider = charge.usage, charge.target.provider
    tokens = _usage(usage.input, usage.output, usage.cache_read, usage.cache_write) if usage else {}
    return tokens | {"gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider)}


def _usage(*tokens: int | None) -> dict[str, Any]:
    names = ("input_tokens", "output_tokens", "cache_read.input_tokens", "cache_creation.input_tokens")
    return {f"gen_ai.usage.{name}": count for name, count in zip(names, tokens, strict=True)}


def _end(span: trace.Span, attributes: dict[str, Any], error: str, at: int) -> None:
    given = attributes | {"error.type": error}
    span.set_attributes({name: value for name, value in given.items() if value not in (None, "")})
    if error:
        span.set_status(trace.StatusCode.ERROR)
    span.end(at)
