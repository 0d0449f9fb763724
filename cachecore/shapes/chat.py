from cachecore.shapes.base import RequestShape
from models_config.interfaces import Interface


class ChatRequest(RequestShape):
    """A position for each tool and each message."""

    interface = Interface.CHAT
    breakpoint_markers = frozenset({"cache_control", "prompt_cache_breakpoint", "custom_fields"})
