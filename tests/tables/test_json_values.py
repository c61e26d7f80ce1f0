import json
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fmserve.errors import InputError
from fmserve.features.text.texts import Texts
from fmserve.tables import open_table
from fmserve.tables.cell_text import text_of_number
from fmserve.tables.formats import json_lines
from fmserve.tables.json_values import JsonValues
from fmserve.tables.nesting import FlatColumns
from tests.tables.reading import read

NUMBERS = st.sampled_from(
    ["0", "-0", "-0.0", "10", "1.10", "7.0", "1e3", "1E-7", "0.10000000000000001", "9" * 40, "1e999"]
)
TEXTS = st.builds(json.dumps, st.text('a7"\\/{]\n,é😀', max_size=20), ensure_ascii=st.booleans())
KEYS = st.sampled_from(['"a"', '"\\u0061"', '"b"', '"a.b"', '""'])
SPACE = st.sampled_from(["", " ", "\t\r"])


def objects(values):
    members = st.lists(st.tuples(SPACE, KEYS, SPACE, st.just(":"), SPACE, values, SPACE).map("".join), max_size=4)
    return members.map(lambda members: "{" + ",".join(members) + "}")


VALUES = st.recursive(
    NUMBERS | TEXTS | st.sampled_from(["null", "true", "false"]),
    lambda inner: objects(inner) | st.lists(inner, max_size=3).map(lambda items: f"[ {' , '.join(items)} ]"),
    max_leaves=6,
)


def cells(values):
    columns = FlatColumns(len(values))
    columns.add("row", values)
    return {name: columns.column(name).to_pylist() for name in columns.names}


@settings(max_examples=100)
@given(st.lists(objects(VALUES), min_size=1, max_size=4))
def test_the_cells_are_those_of_the_decoded_values(rows):
    decoded = [json.loads(row, parse_int=text_of_number, parse_float=text_of_number) for row in rows]
    assert cells(JsonValues.of(Texts.of(rows))) == cells(decoded)


@settings(max_examples=100)
@given(objects(VALUES), st.integers(0, 60), st.text('{}[]",:\\0', max_size=2))
def test_broken_json_is_never_read_past_its_end(row, at, inserted):
    with suppress(InputError):
        found = cells(JsonValues.of(Texts.of(["{" + row[1:][:at] + inserted + row[at + 2 :]])))
        assert all(len(column) == 1 for column in found.values())


def test_an_escape_or_a_bracket_may_be_anywhere_in_a_long_nested_value():
    rows = [{"a": {"b": "x" * length + '"}\\', "c": ["]" + "y" * length]}, "d": "1"} for length in range(140)]
    assert cells(JsonValues.of(Texts.of(map(json.dumps, rows)))) == cells(rows)


def test_objects_end_to_end_are_rows_however_long_their_line_is(tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "BLOCK_BYTES", 50)
    monkeypatch.setattr(json_lines, "MAX_LINE_LENGTH", 100)
    rows = [{"id": f"é}}{{{number}"} for number in range(100)]
    (tmp_path / "events").write_text("".join(json.dumps(row, ensure_ascii=False) for row in rows))
    assert read(tmp_path / "events") == rows


@pytest.mark.parametrize("cut", ['{"a": 2\n{"a": 3}', '{"a": "2', '{"a": 2]\n', '{"a": 2} 3'])
def test_a_broken_object_is_named_by_its_line(tmp_path, cut):
    (tmp_path / "log").write_text('{"a": 1}\n' + cut)
    with pytest.raises(InputError, match="log, line 2: expected one JSON object"):
        read(tmp_path / "log")


def test_memory_follows_the_cells_that_have_a_value(tmp_path):
    (tmp_path / "log").write_text(json.dumps({f"junk{n}": n for n in range(3000)}) + '\n{"a": 1}' * 20_000)
    tracemalloc.start()
    (batch,) = open_table(tmp_path / "log").batches()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert batch.column("junk7")[:2].to_pylist() == ["7", ""]
    assert peak < 20e6
