import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.interfaces import json_text
from gateway.interfaces.json_text import Body

texts = st.text(st.characters() | st.sampled_from('"\\{},:\ud800'), max_size=6)
values = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)
spaces = st.sampled_from(["", " ", "\r\n\t "])


@given(st.lists(st.tuples(texts, values), max_size=4), spaces, st.sampled_from([None, 1]))
def test_members_keep_their_order_their_bytes_and_their_doubles(pairs, space, indent):
    spelt = [(json.dumps(name), json.dumps(value, indent=indent)) for name, value in pairs]
    data = f"{space}{{{','.join(space.join(['', name, ':', value, '']) for name, value in spelt)}{space}}}".encode()
    found = [(span.name, data[span.value : span.end].decode()) for span in json_text.spans_in(data)]
    assert found == [(json.loads(name), value) for name, value in spelt]
    assert json.loads(Body(data).edited({"new name": b"1"})) == json.loads(data) | {"new name": 1}
    assert json_text.load_object(data)[0] == json.loads(data)
    assert json_text.load_object(data)[1] or len(json.loads(data)) == len(pairs)


@given(st.lists(values, min_size=1, max_size=4), st.sampled_from([None, 1]), st.integers(0, 3))
def test_an_edit_inside_an_array_changes_one_element(elements, indent, index):
    index, data = index % len(elements), json.dumps({"a": elements, "b": "one"}, indent=indent).encode()
    edits = json_text.edits_at([(("a", index), b"7"), (("b", 0), lambda old: b"[%s]" % old), (("b", 1, "c"), b"8")])
    expected = json.loads(data) | {"b": ["one"]}
    expected["a"][index] = 7
    assert json.loads(Body(data).edited(edits)) == expected


@pytest.mark.parametrize("number", ["1e999", "9" * 5000])
def test_numbers_beyond_pythons_range_are_read_and_stay_distinct(number):
    assert json_text.loads(number.encode()) != json_text.loads(number.encode() + b"9")


@pytest.mark.parametrize("data", [b"NaN", b'"\xff"', b"{} x", b'"\x00"', '"a"'.encode("utf-16")])
def test_what_is_not_json_is_refused(data):
    with pytest.raises(ValueError, match=r"."):
        json_text.loads(data)


@pytest.mark.parametrize("innermost", ["[]", "[1]", "{}", '{"a":"b"}'])
def test_depth_is_limited_exactly(innermost):
    def nested(levels):
        return json.loads('{"a":' * (levels - 1) + innermost + "}" * (levels - 1))

    assert json_text.count_values(nested(256)) >= 256
    with pytest.raises(json_text.TooDeepError):
        json_text.count_values(nested(257))


@pytest.mark.parametrize(
    "data", [b'{"a":"\\ud800"}', b"{" + b'"a":1,' * 1000 + b'"a":1}'], ids=["surrogate", "repeats"]
)
def test_the_event_loop_is_spared_slow_work(data):
    def read(**options):
        return json_text.load_object(data, **options)

    with pytest.raises(json_text.NeedsSubprocess):
        read(on_event_loop=True)
    assert read()[0] == json.loads(data)


@given(
    st.lists(
        st.tuples(st.sampled_from(["model", "stream", 'a"b', "é"]), st.sampled_from(["1", '"}"', '{"model": 2}']))
    ),
    st.sampled_from(["", " ", "\r\n\t"]),
    st.dictionaries(st.sampled_from(["model", "stream"]), st.sampled_from([None, b"7"])),
)
def test_located_members_are_edited_and_the_others_keep_their_bytes(pairs, space, edits):
    pairs = list(dict(pairs).items())
    written = [f"{json.dumps(name)}{space}:{space}{value}" for name, value in pairs]
    data = f"{space}{{{space}{f'{space},{space}'.join(written)}{space}}}".encode()
    edited = Body(data).locating({"model", "stream"}).edited(edits)
    assert json.loads(edited) == json.loads(Body(data).edited(edits))
    wanted = json.loads(data) | {name: value and 7 for name, value in edits.items()}
    assert list(json.loads(edited).items()) == [item for item in wanted.items() if item[1] is not None]
    assert all(text.encode() in edited for text, (name, _) in zip(written, pairs, strict=True) if name not in edits)
