"""The request kernel and the reader of tables flatten a value as `flatten` does."""

import json
from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw

from fmserve.features.json.encoder import JsonEncoder, JsonRows, capacity_for
from fmserve.features.json.nested_values import flatten
from fmserve.features.text.texts import Texts
from fmserve.features.vocabulary import Categories, from_fields
from fmserve.tables.nesting import FlatColumns

PATHS = [".".join(("top", *keys)) for depth in range(4) for keys in product("ab", repeat=depth)]
TEXTS = ["x", "y", "7", "true", "false"]
VOCABULARY = from_fields([Categories(path, Texts.of(TEXTS), 0) for path in PATHS])


def nested(depth):
    flat = st.sampled_from(["x", "y", 7, True, False, None, ""])
    if not depth:
        return flat
    inner = nested(depth - 1)
    return flat | st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner)


def test_keys_make_the_path_and_lists_add_nothing_to_it():
    found = list(flatten("top", {"a": [{"b": True}, 7], "b": {}}))
    assert found == [("top.a.b", "true", True), ("top.a", "7", True), ("top.b", None, False)]


@settings(max_examples=100)
@given(nested(3))
def test_requests_and_tables_follow_the_same_rules(value):
    expected = {(path, text) for path, text, _ in flatten("top", value) if text}

    request = json.dumps({"top": value}).encode()
    encoder = JsonEncoder(VOCABULARY, len(TEXTS), capacity_for(len(request), VOCABULARY))
    encoder.encode(JsonRows.of(Raw(request), b""), 1)
    entries = encoder.entries.items[: encoder.entries.part_starts[2]]
    assert {(PATHS[entry["field"]], TEXTS[entry["row"]]) for entry in entries} == expected

    columns = FlatColumns(1)
    columns.add("top", [value])
    cells = {name: columns.column(name)[0].as_py() for name in columns.names}
    texts = {name: cell if isinstance(cell, list) else [cell] for name, cell in cells.items()}
    assert {(name, text) for name in texts for text in texts[name] if text} == expected
