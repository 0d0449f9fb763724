"""What the SDK tests share. B is a spare tier, so only a pin can lead there."""

import pytest

ON_SPARE = {"X-UPSTREAM-ID": "B"}
HELLO = [{"role": "user", "content": "Hello."}]

streamed_and_not = pytest.mark.parametrize("stream", [False, True])


def three_turns():
    """Each turn's question and headers. Only the first is forced."""
    for number in range(3):
        yield {"role": "user", "content": f"Question {number}?"}, ON_SPARE if number == 0 else {}
