"""The pages. The proxy's routes are in gateway/proxy/urls.py."""

from axes.models import AccessFailureLog
from django.conf import settings
from django.contrib import admin
from django.urls import URLPattern, URLResolver, include, path
from django.views.generic import RedirectView

from gateway.site import errors

handler400 = errors.bad_request
handler403 = errors.forbidden
handler404 = errors.not_found
handler500 = errors.server_error

urlpatterns: list[URLPattern | URLResolver] = [path("", include("gateway.site.openapi.urls"))]

if settings.ADMIN_ENABLED:
    urlpatterns += [path("admin/sso/", include("gateway.site.sso"))] if settings.SSO_ISSUER else []
    urlpatterns += [path("", include("gateway.management_api.urls"))]
    admin.autodiscover()  # Here and not at the start, since commands and most workers never show a page.
    admin.site.unregister(AccessFailureLog)  # It is off, and would always be empty.
    urlpatterns += [path("", RedirectView.as_view(pattern_name="admin:index")), path("admin/", admin.site.urls)]
