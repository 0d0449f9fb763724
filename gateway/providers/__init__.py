"""How an attempt is addressed, signed and framed."""

from gateway.providers.base import DialProvider, Provider
from gateway.providers.clouds import BedrockProvider, MantleProvider, VertexProvider, aws_service_at
from models_config.interfaces import Interface
from models_config.snapshot import Format, Service, Target

_BY_FORMAT = {Format.STANDARD: Provider, Format.VERTEX: VertexProvider, Format.BEDROCK_INVOKE: BedrockProvider}


def provider_for(service: Service, target: Target) -> Provider:
    if service.adapter:
        return DialProvider(service, target, service.adapter)
    is_messages = (target.translated_to or service.interface) is Interface.MESSAGES
    if is_messages and target.format is Format.STANDARD and aws_service_at(target.url) == "bedrock-mantle":
        return MantleProvider(service, target)
    return _BY_FORMAT[target.format](service, target)


def can_count(service: Service, target: Target) -> bool:
    """Bedrock's runtime host lacks Anthropic's own route for that. Any other upstream may still say no."""
    return bool(service.adapter) or target.format is not Format.STANDARD or aws_service_at(target.url) != "bedrock"
