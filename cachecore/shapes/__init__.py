"""How each interface's request falls into positions."""

from cachecore.shapes.base import RequestShape
from cachecore.shapes.chat import ChatRequest
from cachecore.shapes.messages import MessagesRequest
from cachecore.shapes.responses import ResponsesRequest
from models_config.interfaces import Interface

SHAPES: dict[Interface, type[RequestShape]] = {
    shape.interface: shape for shape in (ChatRequest, MessagesRequest, ResponsesRequest)
}
