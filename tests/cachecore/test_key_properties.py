"""What must hold of the keys of any conversation."""

import copy

from hypothesis import given
from hypothesis import strategies as st

from cachecore.shapes import SHAPES, read_prompt
from models_config.interfaces import Interface
from models_config.snapshot import BodyRules
from tests.harness.samples import MARKER, RESPONSES

texts = st.text(st.characters() | st.sampled_from('"\\\ud800]['), max_size=8)
field_names = st.sampled_from(
    ["a", "content", "cache_control", "custom_fields", "id", "status", "type", "text", "role"]
)
data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.integers(2**64, 2**70) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(field_names, inner, max_size=3),
    max_leaves=8,
)
text_parts = st.builds(lambda text: {"type": "text", "text": text}, texts)
parts = (
    text_parts
    | st.builds(lambda arguments: {"type": "tool_use", "input": {"arguments": arguments}}, data)
    | st.builds(lambda inner: {"type": "tool_result", "content": inner}, st.lists(text_parts, min_size=1, max_size=2))
)
messages = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "assistant"]), "content": st.lists(parts, min_size=1, max_size=3)}
)
histories = st.lists(messages, min_size=1, max_size=4)
interfaces = st.sampled_from(Interface.conversational())


def keys_of(interface, history):
    body = {"tools": [{"name": "dive"}], interface.node_order[-1]: history}
    return SHAPES[interface](body, b"seed").build_cache_keys(interface.node_order)


def hashes(interface, history):
    return [key.hash for key in keys_of(interface, history)]


def respelt(element, interface, rng):
    fields = dict(element)
    if "content" in fields:
        content = fields["content"]
        is_one_text = len(content) == 1 and content[0]["type"] == "text"
        as_string = is_one_text and rng.random() < 0.5
        fields["content"] = content[0]["text"] if as_string else [respelt(part, interface, rng) for part in content]
    if interface is RESPONSES and fields.get("type") == "text":
        fields["type"] = rng.choice(["text", "input_text"])
    if interface is RESPONSES and "role" in fields:
        fields |= rng.choice([{}, {"id": f"msg_{rng.random()}", "status": "completed"}])
    fields |= rng.choice([{}, MARKER, {"prompt_cache_breakpoint": {}}, {"custom_fields": {"x": 1}}, {"name": None}])
    return dict(rng.sample(list(fields.items()), len(fields)))


@given(interfaces, st.lists(messages | data, max_size=4), st.lists(messages | data, max_size=3))
def test_appending_never_changes_an_earlier_key(interface, history, more):
    before = hashes(interface, history)
    assert hashes(interface, history + more)[: len(before)] == before


@given(interfaces, histories, st.randoms(use_true_random=False))
def test_respelling_never_changes_a_key(interface, history, rng):
    assert hashes(interface, [respelt(message, interface, rng) for message in history]) == hashes(interface, history)


@given(interfaces, histories, st.data())
def test_a_real_change_changes_its_key_and_every_later_one(interface, history, choose):
    edited = copy.deepcopy(history)
    index = choose.draw(st.integers(0, len(history) - 1))
    part = choose.draw(st.sampled_from(edited[index]["content"]))
    if choose.draw(st.booleans()):
        edited[index]["role"] = "system"
    elif part["type"] == "tool_use":
        part["input"] |= choose.draw(st.sampled_from([MARKER, {"b": None}]))
    else:
        (part if part["type"] == "text" else part["content"][-1])["text"] += " "
    same = [old == new for old, new in zip(hashes(interface, history), hashes(interface, edited), strict=True)]
    assert not same[-1]
    assert same == sorted(same, reverse=True)
    assert all(same[: len(hashes(interface, history[:index]))])


@given(interfaces, st.lists(messages | data, max_size=4))
def test_every_path_leads_back_to_its_position(interface, history):
    keys = keys_of(interface, history)
    assert [keys.position_of(key.path) for key in keys] == list(range(len(keys)))


@given(st.integers(2000, 300_000), st.integers(0, 20_000), st.integers(0, 20_000))
def test_texts_share_an_inner_key_near_where_they_part_and_none_beyond(common, one_ending, other_ending):
    def inner_keys(ending):
        body = {"messages": [{"role": "user", "content": "c" * common + ending}]}
        rules = BodyRules(node_order=Interface.CHAT.node_order)
        return read_prompt(body, Interface.CHAT, rules, b"secret", "model", "project").inner

    one, other = inner_keys("a" * one_ending), inner_keys("b" * other_ending)
    longest = max(prefix.offset for prefix in one if prefix.hash in {each.hash for each in other})
    assert 0.8 * common - 1024 <= longest <= common
    assert len(one) <= 40
