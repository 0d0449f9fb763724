from typing import Any

from cachecore.shapes.base import RequestShape
from models_config.interfaces import Interface, Node

_BOOKKEEPING = ("status", "internal_chat_message_metadata_passthrough")


class ResponsesRequest(RequestShape):
    """A position for each tool, the instructions and each input item. None is ever a breakpoint."""

    interface = Interface.RESPONSES
    text_types = ("input_text", "text")

    def add_node(self, node: Node, elements: list[Any]) -> None:
        if node is Node.TOOLS:
            super().add_node(node, elements)
            return
        for index, element in enumerate(elements):
            self.add_position(node, index, None, self._canonical_item(node, element))

    def _canonical_item(self, node: Node, element: Any) -> Any:
        item = self.canonical(element)
        if type(item) is not dict:
            return item
        for name in _BOOKKEEPING:
            item.pop(name, None)
        if item.get("type") in ("message", "item_reference"):  # Both are optional spellings.
            del item["type"]
        # Codex makes up new ids for old items, but a reference has nothing else.
        if "id" in item and any(value for name, value in item.items() if name not in ("id", "type")):
            del item["id"]
        if node is Node.INPUT and len(item) == 2 and item.get("role") == "user" and type(item.get("content")) is str:
            return item["content"]  # The long form of `"input": "text"`, which later turns must use.
        return item
