"""What differs between the interfaces: requests, errors, stream events, usage and stored state."""

from gateway.interfaces.base import Dialect
from gateway.interfaces.chat import ChatDialect
from gateway.interfaces.embeddings import EmbeddingsDialect
from gateway.interfaces.messages import MessagesDialect
from gateway.interfaces.responses import ResponsesDialect
from models_config.interfaces import Interface

DIALECTS: dict[Interface, Dialect] = {
    Interface.CHAT: ChatDialect(),
    Interface.EMBEDDINGS: EmbeddingsDialect(),
    Interface.MESSAGES: MessagesDialect(),
    Interface.RESPONSES: ResponsesDialect(),
}
