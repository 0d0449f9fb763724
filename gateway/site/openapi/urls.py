from django.urls import path
from django.views.decorators.cache import never_cache
from drf_spectacular.views import SpectacularJSONAPIView, SpectacularSwaggerView
from rest_framework.authentication import SessionAuthentication

_document = SpectacularJSONAPIView.as_view(authentication_classes=[SessionAuthentication])
# The stock script adds the admin's CSRF token to a request, and the proxy would pass that on to a provider.
_page = SpectacularSwaggerView.as_view(title="Warmgate API", template_name_js="site/swagger.js")

urlpatterns = [path("openapi.json", never_cache(_document), name="schema"), path("docs/", _page, name="swagger")]
