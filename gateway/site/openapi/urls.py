from django.urls import path
from drf_spectacular.views import SpectacularJSONAPIView, SpectacularSwaggerView

# DRF's default authentication would make these public pages a second place to try admin passwords.
urlpatterns = [
    path("openapi.json", SpectacularJSONAPIView.as_view(authentication_classes=()), name="schema"),
    path("docs/", SpectacularSwaggerView.as_view(authentication_classes=(), title="Warmgate API"), name="swagger"),
]
