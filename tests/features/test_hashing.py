"""Hashed fields, against scikit-learn's own hash and hasher. Spark's are held to Spark by its golden model."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction import FeatureHasher
from sklearn.utils import murmurhash3_32

import fmserve
from fmserve.errors import InputError, RequestError
from fmserve.features.hashing import Hasher, hashed_vocabulary
from fmserve.features.json.encoder import JsonEncoder, JsonRows, capacity_for
from fmserve.features.vocabulary import MAX_ROWS
from tests.families import hashed_p_click, hashed_rows, random_hashed

NAMES = st.text(st.characters(codec="utf-8", exclude_characters="."), min_size=1, max_size=9)
SIZES = st.sampled_from([1, 61, 1 << 18, MAX_ROWS])


def entry_of(value, hasher, size=MAX_ROWS, name="f", numbers=(), doubles=()):
    """The row and the x of a value, which is given as JSON."""
    vocabulary, row = hashed_vocabulary(hasher, size, [name], numbers, doubles), f"{{{json.dumps(name)}:{value}}}"
    encoder = JsonEncoder(vocabulary, size, capacity_for(len(row), vocabulary))
    if faults := encoder.encode(JsonRows.of(row.encode(), b""), 1).faults:
        raise faults[0]
    return encoder.entries.items[: encoder.entries.part_starts[1]][["row", "x"]].tolist()


@settings(max_examples=200)
@given(NAMES, st.text(max_size=40), SIZES)
@example("ad", "m36xxoEN2", 61)  # Its h is −2³¹ in scikit-learn.
def test_a_category_s_row_is_that_of_the_library_s_hash(name, value, size):
    h, spark_h = (murmurhash3_32(f"{name}={value}".encode(), seed) for seed in (0, 42))
    sent = json.dumps(value)
    assert entry_of(sent, Hasher.SKLEARN, size, name) == [(abs(h) % size, 1)]
    assert entry_of(sent, Hasher.SKLEARN_ALTERNATE_SIGN, size, name) == [(abs(h) % size, -1 if h < 0 else 1)]
    assert entry_of(sent, Hasher.SPARK, size, name) == [(spark_h % size, 1)]


@given(NAMES, st.booleans() | st.floats(-1e6, 1e6).filter(bool), SIZES)
def test_a_number_or_a_boolean_is_the_x_of_its_field_s_row(name, value, size):
    hashed = FeatureHasher(size).transform([{name: value or 1}])
    expected = [(hashed.indices[0], hashed.data[0] * bool(value))]
    assert entry_of(json.dumps(value), Hasher.SKLEARN_ALTERNATE_SIGN, size, name, [name]) == expected


@settings(max_examples=200)
@given(st.floats(allow_nan=False, allow_infinity=False, allow_subnormal=False, width=32), st.sampled_from([1, 3, 1000]))
def test_a_category_of_floats_is_spelt_as_python_prints_it_however_it_is_sent(number, divisor):
    number = float(f"{number:.3g}") if divisor == 1000 else number / divisor
    for sent in (repr(number), f"{number:.17g}", f'"{number:.20e}"'):
        assert entry_of(sent, Hasher.SKLEARN, doubles=["f"]) == entry_of(f'"{number!r}"', Hasher.SKLEARN)


@pytest.mark.parametrize(
    ("sent", "java"),
    [
        *[("2", "2.0"), ("-0.0", "-0.0"), ("0.001", "0.001"), ("0.0001", "1.0E-4"), ("9999999", "9999999.0")],
        *[("1e7", "1.0E7"), ("-12345678.5", "-1.23456785E7"), ("0.10000000000000001", "0.1"), ("1e300", "1.0E300")],
    ],
)
def test_spark_spells_a_double_as_java_does(sent, java):
    assert entry_of(sent, Hasher.SPARK, doubles=["f"]) == entry_of(f'"{java}"', Hasher.SPARK)


def test_a_string_is_exact_and_a_number_is_its_shortest_decimal():
    rows = {
        sent: entry_of(sent, Hasher.SPARK) for sent in ['""', '"7"', '"7.0"', '"True"', "true", "7.0", "7e0", "null"]
    }
    assert rows.pop("null") == [] and rows.pop("7.0") == rows.pop("7e0") == rows['"7"']
    assert len({found for (found,) in rows.values()}) == len(rows)


@pytest.mark.parametrize(
    ("sent", "kinds", "message"),
    [
        ('["a", "b"]', {}, "features.f: expected one value"),
        ('"a"', {"doubles": ["f"]}, "expected a finite number"),
        ("true", {"numbers": ["f"]}, "expected a finite number"),
    ],
)
def test_what_the_hasher_could_not_have_taken_is_refused(sent, kinds, message):
    with pytest.raises(RequestError, match=message):
        entry_of(sent, Hasher.SPARK, **kinds)


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_entries_that_collide_are_summed_wherever_they_stand(size):
    model, rows, random = random_hashed(size), hashed_rows(60), np.random.default_rng(size)
    assert model.predict(candidates=rows) == pytest.approx(hashed_p_click(model, rows), abs=1e-9)
    for context in rows[:10]:
        shared = {name: value for name, value in context.items() if random.random() < 0.5}
        ads = [{name: value for name, value in row.items() if name not in shared} for row in rows]
        expected = hashed_p_click(model, [shared | ad for ad in ads])
        assert model.predict(shared, ads) == pytest.approx(expected, abs=1e-9)


def test_a_table_scores_as_its_rows_do_and_only_a_csv_cannot_hold_an_empty_string(tmp_path):
    model, rows = fmserve.Model(random_hashed(1000).container), hashed_rows(60)
    frame, expected = pd.DataFrame(rows), hashed_p_click(model, rows)
    frame.to_parquet(tmp_path / "log.parquet")
    frame.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    frame.to_csv(tmp_path / "log.csv", index=False)
    for table in (frame, tmp_path / "log.parquet", tmp_path / "log.jsonl"):
        assert model.score(table) == pytest.approx(expected, abs=1e-9)
    without = hashed_p_click(model, [{name: value for name, value in row.items() if value != ""} for row in rows])
    assert model.score(tmp_path / "log.csv") == pytest.approx(without, abs=1e-9) != expected
    with pytest.raises(InputError, match="expected one value"):
        model.score(pd.DataFrame({"f0": [["a", "b"]]}))
