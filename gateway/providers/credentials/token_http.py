"""The HTTP session of Google's and Microsoft's libraries, with the same trust and proxy as calls to upstreams."""

import re
from typing import Any

import requests
from django.conf import settings
from requests.adapters import HTTPAdapter

from gateway.providers.credentials import FETCH_SECONDS
from gateway.providers.network import goes_through_proxy, tls_context

# The codes of RFC 6749, section 5.2, and Entra's numbers. Nothing else of a refusal is safe to show.
_ERROR_CODE = re.compile(r"AADSTS\d{5,8}|invalid_(?:request|client|grant|scope)|unauthorized_client|access_denied")


def refusal_code(error: Exception) -> str:
    codes = list(dict.fromkeys(_ERROR_CODE.findall(str(error))))[:2]
    return f" ({', '.join(codes)})" if codes else ""


class _Adapter(HTTPAdapter):
    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*args, **kwargs)
        return host, pool | {"ssl_context": tls_context()}


class TokenSession(requests.Session):
    def __init__(self) -> None:
        super().__init__()
        self.mount("https://", _Adapter())

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        url = request.url or ""
        if url.startswith("https://") and goes_through_proxy(url):  # A machine's metadata service is plain HTTP.
            options["proxies"] = {"https": settings.UPSTREAM_PROXY}
        return super().send(request, **options | {"allow_redirects": False, "timeout": FETCH_SECONDS})
