"""How an attempt is addressed, signed and framed."""

from urllib.parse import urlsplit

from gateway.providers.base import DialProvider, Provider
from gateway.providers.clouds import BedrockProvider, VertexProvider
from models_config.snapshot import Format, Service, Target

_BY_FORMAT = {Format.STANDARD: Provider, Format.VERTEX: VertexProvider, Format.BEDROCK_INVOKE: BedrockProvider}


def provider_for(service: Service, target: Target) -> Provider:
    if service.adapter:
        return DialProvider(service, target, service.adapter)
    return _BY_FORMAT[target.format](service, target)


def can_count(service: Service, target: Target) -> bool:
    """Bedrock's runtime hosts count tokens only for InvokeModel. Any other upstream is asked, and may say no."""
    if service.adapter or target.format is not Format.STANDARD:
        return True
    return not any(label.startswith("bedrock-runtime") for label in (urlsplit(target.url).hostname or "").split("."))
