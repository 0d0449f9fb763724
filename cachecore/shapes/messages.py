from typing import Any

from cachecore.shapes.base import RequestShape, as_list
from models_config.interfaces import Interface, Node

# Claude Code's first system block differs between conversations, and Anthropic drops it before caching.
BILLING_HEADER = "x-anthropic-billing-header:"


class MessagesRequest(RequestShape):
    """A position for each tool, each system block and each block of a message."""

    interface = Interface.MESSAGES
    breakpoint_markers = frozenset({"cache_control"})

    @property
    def lacks_needed_marker(self) -> bool:
        return self.builder.keys.last_breakpoint is None

    def is_outside_prompt(self, node: Node, element: object) -> bool:
        if node is not Node.SYSTEM:
            return super().is_outside_prompt(node, element)
        text = element.get("text") if isinstance(element, dict) else element
        return isinstance(text, str) and text.startswith(BILLING_HEADER)

    def add_element(self, node: Node, index: int, element: Any, block: int | None = None) -> None:
        if node is not Node.MESSAGES:
            super().add_element(node, index, element)
            return
        envelope = dict(element) if isinstance(element, dict) else {"content": element}
        content = envelope.pop("content", None)
        self.builder.absorb("envelope", self.canonical(envelope))
        for block, part in enumerate(as_list(content)):
            super().add_element(node, index, part, block)

    def read_top_level(self) -> None:
        super().read_top_level()
        if self.body.get("cache_control") is not None:
            self.builder.mark_last_position()
