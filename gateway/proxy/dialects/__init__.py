"""What differs between the interfaces: error shapes, stream events, usage and stored state."""

from gateway.proxy.dialects.base import Dialect
from gateway.proxy.dialects.chat import ChatDialect
from gateway.proxy.dialects.messages import MessagesDialect
from gateway.proxy.dialects.responses import ResponsesDialect
from models_config.interfaces import Interface

DIALECTS: dict[Interface, type[Dialect]] = {
    Interface.CHAT: ChatDialect,
    Interface.MESSAGES: MessagesDialect,
    Interface.RESPONSES: ResponsesDialect,
}
