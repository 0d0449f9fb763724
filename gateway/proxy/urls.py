"""The routes of the lean handler."""

from collections.abc import Callable
from typing import Any

from django.urls import URLPattern, URLResolver, include, path

from gateway.proxy import status_views, views
from gateway.proxy.model_views import ModelsView

_responses = [
    path("", views.ResponsesView.as_view()),
    path("/compact", views.CompactView.as_view()),
    path("/input_tokens", views.InputTokensView.as_view()),
    path("/<str:response_id>", views.StoredResponseView.as_view()),
    path("/<str:response_id>/cancel", views.CancelResponseView.as_view()),
    path("/<str:response_id>/input_items", views.InputItemsView.as_view()),
]
_models = [
    path("v1/models", ModelsView.as_view()),
    path("v1/models/<path:deployment>", ModelsView.as_view()),
]
_openai: list[URLPattern | URLResolver] = [
    path("v1/chat/completions", views.ChatView.as_view()),
    path("deployments/<path:deployment>/chat/completions", views.ChatView.as_view()),
    path("v1/responses", include(_responses)),
    path("responses", include(_responses)),
    *_models,
]
_anthropic = [
    path("v1/messages", views.MessagesView.as_view()),
    path("v1/messages/count_tokens", views.CountTokensView.as_view()),
    *_models,
]
_status: dict[str, Callable[..., Any]] = {"health": status_views.health, "metrics": status_views.scrape}

prefixed = [path("openai/", include(_openai)), path("anthropic/", include(_anthropic))]
urlpatterns = [*prefixed, *_openai, *_anthropic, *(path(route, view) for route, view in _status.items())]
