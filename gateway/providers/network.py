"""How calls leave this machine: whom TLS trusts, which go through the proxy, and where none may go."""

import contextlib
import ipaddress
import socket
import ssl
from functools import lru_cache
from urllib.parse import urlsplit

import aiohttp
import httpx
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

# Where the clouds hand a machine its tokens. With a URL and a header, an upstream could otherwise be made to read them.
METADATA_ADDRESSES = frozenset(
    map(
        ipaddress.ip_address,
        ("169.254.169.254", "169.254.170.2", "169.254.170.23", "fd00:ec2::254", "fd00:ec2::23", "fd20:ce::254"),
    )
)


class MetadataAddressError(OSError):
    pass


def open_socket(address_info: aiohttp.AddrInfoType) -> socket.socket:
    """It sees the resolved address, so no name or spelling gets past it."""
    family, kind, protocol, _, (host, *_) = address_info
    address = ipaddress.ip_address(str(host).partition("%")[0])
    if (getattr(address, "ipv4_mapped", None) or address) in METADATA_ADDRESSES:
        raise MetadataAddressError
    return socket.socket(family, kind, protocol)


def tls_context() -> ssl.SSLContext:
    context = httpx.create_ssl_context()
    if settings.UPSTREAM_CA_FILE:
        try:
            context.load_verify_locations(settings.UPSTREAM_CA_FILE)
        except OSError as error:
            raise ImproperlyConfigured(f"WARMGATE_UPSTREAM_CA_FILE holds no usable certificate: {error}") from None
    return context


def outbound_proxy() -> httpx.Proxy | None:
    if settings.UPSTREAM_PROXY and not settings.UPSTREAM_PROXY.startswith(("http://", "https://")):
        raise ImproperlyConfigured("WARMGATE_UPSTREAM_PROXY must start with http:// or https://.")
    return httpx.Proxy(settings.UPSTREAM_PROXY) if settings.UPSTREAM_PROXY else None


def goes_through_proxy(url: str) -> bool:
    return bool(settings.UPSTREAM_PROXY) and not is_exempt(url, settings.NO_PROXY)


@lru_cache(maxsize=1024)
def is_exempt(url: str, no_proxy: str) -> bool:
    """`no_proxy` lists domains, addresses and networks. urllib's own reader knows no networks."""
    parts = urlsplit(url)
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    for entry in no_proxy.lower().replace(",", " ").split():
        name = entry.removesuffix(f":{port}").lstrip("*.").strip("[]")
        if entry == "*" or (name and f".{host}".endswith(f".{name}")):
            return True
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(name, strict=False):
                return True
    return False
