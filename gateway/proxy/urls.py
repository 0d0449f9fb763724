"""The proxy's routes."""

from django.urls import URLPattern, URLResolver, include, path, re_path

from gateway.proxy.own_routes import DialDeploymentView, DialModelsView, ModelsView, OwnKeyView, UnknownRouteView
from gateway.proxy.views import RelayView
from models_config.interfaces import Operation


def _relay(route: str, **operations: Operation) -> URLPattern:
    return path(route, RelayView.as_view(operations=operations, http_method_names=[*map(str.lower, operations)]))


_responses = [
    _relay("responses", POST=Operation.CREATE_RESPONSE),
    _relay("responses/compact", POST=Operation.COMPACT),
    _relay("responses/input_tokens", POST=Operation.COUNT_INPUT_TOKENS),
    _relay("responses/<str:response_id>", GET=Operation.RETRIEVE_RESPONSE, DELETE=Operation.DELETE_RESPONSE),
    _relay("responses/<str:response_id>/cancel", POST=Operation.CANCEL_RESPONSE),
    _relay("responses/<str:response_id>/input_items", GET=Operation.LIST_INPUT_ITEMS),
]
_models = [path("models", ModelsView.as_view()), path("models/<path:deployment>", ModelsView.as_view())]
_key = path("v1/key", OwnKeyView.as_view())
_openai = [
    _relay("chat/completions", POST=Operation.CHAT),
    _relay("embeddings", POST=Operation.EMBED),
    *_responses,
    *_models,
]
_anthropic = [
    _relay("messages", POST=Operation.CREATE_MESSAGE),
    _relay("messages/count_tokens", POST=Operation.COUNT_TOKENS),
    *_models,
]
_deployments = [
    _relay("deployments/<path:deployment>/chat/completions", POST=Operation.CHAT),
    _relay("deployments/<path:deployment>/embeddings", POST=Operation.EMBED),
    path("deployments", DialModelsView.as_view(kind="deployment")),
    path("deployments/<path:deployment>", DialDeploymentView.as_view()),
]
_dial_models = [path("models", DialModelsView.as_view()), path("models/<path:deployment>", DialModelsView.as_view())]

# The OpenAPI document describes these. The other spellings leave out the prefix, /v1 or both.
prefixed = [
    path("openai/v1/", include(_openai)),
    path("anthropic/v1/", include(_anthropic)),
    path("openai/", include([*_deployments, *_dial_models, *_responses])),
]
urlpatterns: list[URLPattern | URLResolver] = [
    *prefixed,
    _key,
    path("openai/", include([_key])),
    path("anthropic/", include([_key])),
    path("openai/", include(_openai)),
    path("anthropic/", include(_anthropic)),
    path("v1/", include([*_openai, *_anthropic])),
    *_openai,
    *_anthropic,
    *_deployments,
    re_path("", UnknownRouteView.as_view()),
]
