import pytest
from hypothesis import given
from hypothesis import strategies as st

from cachecore.keys import PrefixPath
from models_config.interfaces import Node


@pytest.mark.parametrize("name", ["tools", "messages", "system", "input", "instructions"])
def test_a_designator_names_its_node(name):
    assert Node.from_designator(f"prefix.body.{name}") == name


@pytest.mark.parametrize("text", ["tools", "prefix.body.model", "prefix.body.tools[0]", "prefix.body.Tools", None])
def test_anything_else_is_no_designator(text):
    with pytest.raises(ValueError, match="not a node designator"):
        Node.from_designator(text)


def test_plain_and_nested_paths_are_read():
    assert PrefixPath.parse("prefix.body.messages[3]") == (Node.MESSAGES, 3, None)
    assert PrefixPath.parse("prefix.body.messages[1].content[2]") == (Node.MESSAGES, 1, 2)


@pytest.mark.parametrize(
    "tail",
    ["tools", "tools[-1]", "tools[01]", "tools[\u0661]", "tools[1] ", "tools[1]\n", "input[0].text[0]", "model[0]"],
)
def test_only_the_exact_spelling_is_a_path(tail):
    with pytest.raises(ValueError, match="is not a"):
        PrefixPath.parse(f"prefix.body.{tail}")


@given(st.sampled_from(Node), st.integers(0, 10**8), st.none() | st.integers(0, 10**8))
def test_a_path_survives_its_text(node, element, block):
    path = PrefixPath(node, element, block)
    assert PrefixPath.parse(str(path)) == path
