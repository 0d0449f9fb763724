"""The path grammar shared with adapters: `prefix.body.messages[1]`, or `prefix.body.messages[1].content[2]`."""

import re
from typing import NamedTuple

from models_config.interfaces import Node

_INDEX = r"\[(0|[1-9][0-9]{0,8})\]"
_PATH = re.compile(rf"(prefix\.body\.[a-z]+){_INDEX}(?:\.content{_INDEX})?")


class PrefixPath(NamedTuple):
    node: Node
    element: int
    block: int | None = None

    def __str__(self) -> str:
        path = f"{self.node.designator}[{self.element}]"
        return path if self.block is None else f"{path}.content[{self.block}]"

    @classmethod
    def parse(cls, text: str) -> "PrefixPath":
        """Accepts only what `str` produces, so two paths are equal just when their texts are."""
        parts = _PATH.fullmatch(text)
        if not parts:
            raise ValueError(f"{text!r} is not a prefix path")
        designator, element, block = parts.groups()
        return cls(Node.from_designator(designator), int(element), None if block is None else int(block))
