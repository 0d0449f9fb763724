"""The wire formats that Warmgate serves, and the order in which each one renders a prompt."""

from enum import StrEnum
from functools import cached_property
from typing import Any, Self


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
    """One row for each wire format. The values are the names that the configuration file uses."""

    label: str
    clients: str  # Who speaks it, as the admin's form says.
    route: str  # The path at a provider.
    prefixed_route: str  # The path at Warmgate and at a DIAL adapter.
    node_order: tuple[Node, ...]
    default_pin_seconds: int

    CHAT = (
        "openaiChatCompletions", "Chat completions", "OpenAI",
        "/openai", "/v1/chat/completions", (Node.TOOLS, Node.MESSAGES), 1800,
    )  # fmt: skip
    RESPONSES = (
        "openaiResponses", "Responses", "OpenAI, Codex",
        "/openai", "/v1/responses", (Node.TOOLS, Node.INSTRUCTIONS, Node.INPUT), 1800,
    )  # fmt: skip
    MESSAGES = (
        "anthropicMessages", "Messages", "Anthropic, Claude Code",
        "/anthropic", "/v1/messages", (Node.TOOLS, Node.SYSTEM, Node.MESSAGES), 600,
    )  # fmt: skip
    EMBEDDINGS = "openaiEmbeddings", "Embeddings", "OpenAI, LangChain", "/openai", "/v1/embeddings", (), 0

    def __new__(cls, value: str, *row: Any) -> Self:
        member = str.__new__(cls, value)
        member._value_ = value
        member.label, member.clients, prefix, member.route, member.node_order, member.default_pin_seconds = row
        member.prefixed_route = prefix + member.route
        return member

    @classmethod
    def conversational(cls) -> list[Self]:
        """Those with a prompt that can be cached. A deployment that lists no interfaces serves these."""
        return [interface for interface in cls if interface.node_order]

    @cached_property
    def main_operation(self) -> "Operation":
        """What a POST to its route does."""
        return next(operation for operation in Operation if operation.interface is self and not operation.tail)


class Operation(StrEnum):
    """One row for each thing that a client can ask. The values are the keys of DIAL's `overridePaths`."""

    interface: Interface
    runs_model: bool  # Only these warm a cache, cost money and count towards limits.
    tail: str  # What follows the interface's route; `{id}` stands for a response id.
    ledger_name: str  # The ledger stores it, so it must never change.

    CHAT = "postAzureOpenaiChatCompletions", Interface.CHAT, True, "", "chat"
    CREATE_RESPONSE = "postOpenaiResponses", Interface.RESPONSES, True, "", "create_response"
    COMPACT = "postOpenaiResponsesCompact", Interface.RESPONSES, True, "/compact", "compact"
    COUNT_INPUT_TOKENS = (
        "postOpenaiResponsesInputTokens", Interface.RESPONSES, False, "/input_tokens", "count_input_tokens",
    )  # fmt: skip
    RETRIEVE_RESPONSE = "getOpenaiResponsesById", Interface.RESPONSES, False, "/{id}", "retrieve_response"
    DELETE_RESPONSE = "deleteOpenaiResponsesById", Interface.RESPONSES, False, "/{id}", "delete_response"
    CANCEL_RESPONSE = "postOpenaiResponsesCancel", Interface.RESPONSES, False, "/{id}/cancel", "cancel_response"
    LIST_INPUT_ITEMS = (
        "getOpenaiResponsesInputItems", Interface.RESPONSES, False, "/{id}/input_items", "list_input_items",
    )  # fmt: skip
    CREATE_MESSAGE = "postAnthropicMessages", Interface.MESSAGES, True, "", "create_message"
    COUNT_TOKENS = "postAnthropicMessagesCountTokens", Interface.MESSAGES, False, "/count_tokens", "count_tokens"
    EMBED = "postAzureOpenaiEmbeddings", Interface.EMBEDDINGS, True, "", "embeddings"

    def __new__(cls, value: str, *row: Any) -> Self:
        member = str.__new__(cls, value)
        member._value_ = value
        member.interface, member.runs_model, member.tail, member.ledger_name = row
        return member

    @cached_property
    def counts_tokens(self) -> bool:
        return self in (Operation.COUNT_TOKENS, Operation.COUNT_INPUT_TOKENS)
