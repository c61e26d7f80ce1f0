import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fmserve
from fmserve.features.text.texts import Texts
from fmserve.tables.json_values import JsonValues
from fmserve.tables.nesting import FlatColumns
from tests.tables.reading import read

BIDS = [
    {"device": {"geo": {"country": "US"}}, "imp": [{"floor": 0.5, "sizes": [[1, 2], [3]]}, {"floor": 2.0}]},
    {"device": None, "imp": []},
    {"device": {"geo": None}, "imp": [None, {"sizes": [[4]]}]},
]
FLAT = {"device.geo.country": ["US", "", ""], "imp.floor": [["0.5", "2"], [], []], "imp.sizes": [[*"123"], [], ["4"]]}


def flatten_json(objects):
    columns = FlatColumns(len(objects))
    columns.add_objects(JsonValues.of(Texts.of(map(bytes.decode, objects))))
    return columns


@pytest.mark.parametrize("form", ["JSON Lines", "Parquet", "pandas", "Polars", "Arrow"])
def test_every_form_gives_the_same_dotted_paths(tmp_path, form):
    (tmp_path / "JSON Lines").write_text("\n".join(map(json.dumps, BIDS)))
    pq.write_table(arrow := pa.Table.from_pylist(BIDS), tmp_path / "Parquet")
    rows = read(
        {"pandas": pd.DataFrame(BIDS), "Polars": pl.from_arrow(arrow), "Arrow": arrow}.get(form, tmp_path / form)
    )
    assert {name: [row[name] for row in rows] for name in rows[0]} == FLAT


def test_a_map_is_an_object(tmp_path):
    maps = pa.array([[("os", "ios"), ("geo", "US")], None, [("geo", "NO")]], pa.map_(pa.string(), pa.string()))
    pq.write_table(pa.table({"f": maps}), tmp_path / "log", row_group_size=2)
    expected = [{"f.os": "ios", "f.geo": "US"}, {"f.os": "", "f.geo": ""}, {"f.os": "", "f.geo": "NO"}]
    assert read(tmp_path / "log") == expected
    assert read(pa.table({"f": maps}).slice(2)) == [{"f.geo": "NO"}]


def test_integers_keep_every_digit():
    for number in (2**63 - 1, 2**63, -(2**64), 10**30):
        assert flatten_json([b'{"id": %d}' % number, b"{}"]).column("id").to_pylist() == [str(number), ""]


def test_a_dotted_key_and_a_nested_one_are_one_column():
    columns = flatten_json([b'{"a.b": 1, "a": {"b": 2.50}}', b'{"a": 7}', b'{"a": {"b": true}}'])
    assert columns.column("a.b").to_pylist() == [["1", "2.5"], [], ["true"]]
    assert columns.column("a").to_pylist() == ["", "7", ""]


PATHS = ["a", "b", "a.a", "a.b", "b.a", "b.b", "a.b.a", "a.a.b"]
KEYS = st.sampled_from(["a", "b", "a.b"])
VALUES = st.recursive(
    st.sampled_from([None, "", "x", "7", 7, 7.0, 1.5, True]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def model():
    names = [f"{path}={value}" for path in PATHS for value in ("", "x", "7", "1.5", "true")]
    random = np.random.default_rng(0)
    return fmserve.Model.build(0, random.normal(size=len(names)) / 4, random.normal(size=(len(names), 4)) / 8, names)


@settings(max_examples=60)
@given(st.lists(st.dictionaries(KEYS, VALUES), min_size=1, max_size=5))
def test_a_nested_log_scores_as_its_rows_do_as_requests(model, tmp_path_factory, rows):
    rows.append({"a": "x"})
    (path := tmp_path_factory.getbasetemp() / "nested.jsonl").write_text("\n".join(map(json.dumps, rows)))
    expected = pytest.approx(model.predict(candidates=rows), abs=1e-12)
    assert model.score(path) == expected
    assert model.score(pd.DataFrame(rows)) == expected
