"""The wire formats that Warmgate serves, and the order in which each one renders a prompt."""

from enum import StrEnum


class Node(StrEnum):
    """A top-level field of a request that holds part of the prompt."""

    TOOLS = "tools"
    SYSTEM = "system"
    MESSAGES = "messages"
    INSTRUCTIONS = "instructions"
    INPUT = "input"

    @property
    def designator(self) -> str:
        return f"prefix.body.{self}"

    @classmethod
    def from_designator(cls, text: object) -> "Node":
        for node in cls:
            if node.designator == text:
                return node
        raise ValueError(f"{text!r} is not a node designator")


class Interface(StrEnum):
    """The values are the names that the configuration file uses."""

    CHAT = "openaiChatCompletions"
    RESPONSES = "openaiResponses"
    MESSAGES = "anthropicMessages"

    @property
    def label(self) -> str:
        return _LABELS[self]

    @property
    def route(self) -> str:
        """The path at a provider."""
        return _ROUTES[self]

    @property
    def prefixed_route(self) -> str:
        """The path at Warmgate and at a DIAL adapter."""
        return ("/anthropic" if self is Interface.MESSAGES else "/openai") + self.route

    @property
    def node_order(self) -> tuple[Node, ...]:
        return _NODE_ORDERS[self]

    @property
    def main_operation(self) -> "Operation":
        """What a POST to its route does."""
        return _MAIN_OPERATIONS[self]

    @property
    def default_pin_seconds(self) -> int:
        return 600 if self is Interface.MESSAGES else 1800


_LABELS = {Interface.CHAT: "Chat completions", Interface.RESPONSES: "Responses", Interface.MESSAGES: "Messages"}
_ROUTES = {
    Interface.CHAT: "/v1/chat/completions",
    Interface.RESPONSES: "/v1/responses",
    Interface.MESSAGES: "/v1/messages",
}
_NODE_ORDERS = {
    Interface.CHAT: (Node.TOOLS, Node.MESSAGES),
    Interface.RESPONSES: (Node.TOOLS, Node.INSTRUCTIONS, Node.INPUT),
    Interface.MESSAGES: (Node.TOOLS, Node.SYSTEM, Node.MESSAGES),
}


class Operation(StrEnum):
    """What a client asks of an interface. The values are the keys of DIAL's `overridePaths`, where it has one."""

    CHAT = "postAzureOpenaiChatCompletions"
    CREATE_RESPONSE = "postOpenaiResponses"
    COMPACT = "postOpenaiResponsesCompact"
    COUNT_INPUT_TOKENS = "postOpenaiResponsesInputTokens"
    RETRIEVE_RESPONSE = "getOpenaiResponsesById"
    DELETE_RESPONSE = "deleteOpenaiResponsesById"
    CANCEL_RESPONSE = "postOpenaiResponsesCancel"
    LIST_INPUT_ITEMS = "getOpenaiResponsesInputItems"
    CREATE_MESSAGE = "postAnthropicMessages"
    COUNT_TOKENS = "postAnthropicMessagesCountTokens"

    @property
    def interface(self) -> Interface:
        if self is Operation.CHAT:
            return Interface.CHAT
        return Interface.MESSAGES if self in (Operation.CREATE_MESSAGE, Operation.COUNT_TOKENS) else Interface.RESPONSES

    @property
    def runs_model(self) -> bool:
        """Only these warm a cache, cost money and count towards limits."""
        return self in _RUN_MODEL

    @property
    def tail(self) -> str:
        """What follows the interface's route; `{id}` stands for a response id."""
        return _TAILS.get(self, "")


_MAIN_OPERATIONS = {
    Interface.CHAT: Operation.CHAT,
    Interface.RESPONSES: Operation.CREATE_RESPONSE,
    Interface.MESSAGES: Operation.CREATE_MESSAGE,
}
_RUN_MODEL = frozenset({*_MAIN_OPERATIONS.values(), Operation.COMPACT})
_TAILS = {
    Operation.COMPACT: "/compact",
    Operation.COUNT_INPUT_TOKENS: "/input_tokens",
    Operation.RETRIEVE_RESPONSE: "/{id}",
    Operation.DELETE_RESPONSE: "/{id}",
    Operation.CANCEL_RESPONSE: "/{id}/cancel",
    Operation.LIST_INPUT_ITEMS: "/{id}/input_items",
    Operation.COUNT_TOKENS: "/count_tokens",
}
