"""The proxy's routes."""

from django.urls import URLPattern, URLResolver, include, path

from gateway.proxy.views import ModelsView, RelayView
from models_config.interfaces import Operation


def _relay(route: str, **operations: Operation) -> URLPattern:
    return path(route, RelayView.as_view(operations=operations, http_method_names=[*map(str.lower, operations)]))


_responses = [
    _relay("", POST=Operation.CREATE_RESPONSE),
    _relay("/compact", POST=Operation.COMPACT),
    _relay("/input_tokens", POST=Operation.COUNT_INPUT_TOKENS),
    _relay("/<str:response_id>", GET=Operation.RETRIEVE_RESPONSE, DELETE=Operation.DELETE_RESPONSE),
    _relay("/<str:response_id>/cancel", POST=Operation.CANCEL_RESPONSE),
    _relay("/<str:response_id>/input_items", GET=Operation.LIST_INPUT_ITEMS),
]
_models = [
    path("v1/models", ModelsView.as_view()),
    path("v1/models/<path:deployment>", ModelsView.as_view()),
]
_openai: list[URLPattern | URLResolver] = [
    _relay("v1/chat/completions", POST=Operation.CHAT),
    _relay("deployments/<path:deployment>/chat/completions", POST=Operation.CHAT),
    path("v1/responses", include(_responses)),
    path("responses", include(_responses)),
    *_models,
]
_anthropic = [
    _relay("v1/messages", POST=Operation.CREATE_MESSAGE),
    _relay("v1/messages/count_tokens", POST=Operation.COUNT_TOKENS),
    *_models,
]

prefixed = [path("openai/", include(_openai)), path("anthropic/", include(_anthropic))]
urlpatterns = [*prefixed, *_openai, *_anthropic]
