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

    def add_node(self, node: Node, elements: list[Any]) -> None:
        if node is Node.SYSTEM:
            self._add_system(elements)
        elif node is Node.MESSAGES:
            self._add_messages(node, elements)
        else:
            super().add_node(node, elements)

    def read_top_level(self) -> None:
        super().read_top_level()
        if self.body.get("cache_control") is not None:
            self.builder.mark_last_position()

    def _add_system(self, blocks: list[Any]) -> None:
        for index, block in enumerate(blocks):
            text = block.get("text") if isinstance(block, dict) else block
            if not (isinstance(text, str) and text.startswith(BILLING_HEADER)):
                self.add_position(Node.SYSTEM, index, None, self.canonical(block))

    def _add_messages(self, node: Node, messages: list[Any]) -> None:
        for index, message in enumerate(messages):
            envelope = dict(message) if isinstance(message, dict) else {"content": message}
            content = envelope.pop("content", None)
            self.builder.absorb("envelope", self.canonical(envelope))
            self._marked = False  # Only a block can be marked.
            for block, part in enumerate(as_list(content)):
                self.add_position(node, index, block, self.canonical(part))
