import re
from typing import Any

from gateway.interfaces.base import AnswerReader, Dialect, EventKind
from gateway.interfaces.usage import Usage, count


class EmbeddingsReader(AnswerReader):
    notable = re.compile(rb'"usage"')
    needs_whole = False

    def read_answer(self, answer: dict[str, Any]) -> None:
        usage = answer.get("usage")
        tokens = count(usage, "prompt_tokens") or count(usage, "total_tokens")  # Some servers give only the total.
        if tokens is not None:
            self.usage, self.usage_is_final = Usage(input=tokens, output=0, reported=answer["usage"]), True

    def read_event(self, kind: str, event: dict[str, Any]) -> EventKind:
        """Embeddings have no stream, but a server might send one."""
        self.read_answer(event)
        self.may_end = True
        return EventKind.OUTPUT


class EmbeddingsDialect(Dialect):
    reader = EmbeddingsReader
    short_request = {"input": "OK"}
