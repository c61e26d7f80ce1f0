import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fmserve
from fmserve.errors import IgnoredWarning

NAMES = ["ad=7", "ad=", "day=2020-03-01", "day=", "step=0.1", "step=123456792", "price", "price="]
ROWS = [
    {"ad": 7, "day": "2020-03-01", "step": 0.1, "price": 0.5},
    {"ad": None, "day": None, "step": 123456792, "price": None},
]
COLUMNS = {
    "ad": np.array([7, np.nan]),
    "day": [datetime.date(2020, 3, 1), None],
    "step": np.array([0.1, 123456792], np.float32),
    "price": [Decimal("0.50"), None],
    "unused": [b"\xff", None],
}


@pytest.fixture(scope="module")
def model():
    random = np.random.default_rng(0)
    return fmserve.Model.build(-1, random.normal(size=len(NAMES)), random.normal(size=(len(NAMES), 4)) / 4, NAMES)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_data_frame_scores_as_its_rows_do(model, library):
    frame, expected = library(COLUMNS), pytest.approx(model.predict(candidates=ROWS), abs=1e-12)
    assert model.score(frame) == expected
    with pytest.warns(IgnoredWarning, match="unused"):
        assert model.predict(frame) == expected
    shared = model.predict({"ad": 7}, library({"step": COLUMNS["step"]}))
    assert shared.tolist() == model.predict({"ad": 7}, [{"step": 0.1}, {"step": 123456792}]).tolist()
    assert model.score(frame[:0]).shape == model.predict(frame[:0]).shape == (0,)


def test_pandas_own_types(model):
    frame = pd.DataFrame({"ad": [7, "7", pd.NA], "price": pd.array([1, None, 2], "Int64"), "day": "x"})
    frame["day"], frame["band"] = frame["day"].astype("category"), pd.cut([1, 2, 3], 2)
    frame["unused"] = [object(), {1, 2}, 3j]
    rows = [{"ad": 7, "price": 1, "day": "x"}, {"ad": 7, "day": "x"}, {"price": 2, "day": "x"}]
    expected = pytest.approx(model.predict(candidates=rows), abs=1e-12)
    assert model.score(frame) == expected
    assert model.score(frame.set_index("day")) == expected
    assert model.predict(frame.iloc[0, :3]) == pytest.approx(model.predict(rows[0]), abs=1e-12)


def test_pythons_own_values_mean_what_a_table_holds(model):
    rows = [{name: values[row] for name, values in COLUMNS.items() if name != "unused"} for row in range(2)]
    assert model.predict(candidates=rows).tolist() == model.predict(candidates=ROWS).tolist()
    assert model.predict({**ROWS[0], "unused": float("nan")}) == model.predict(ROWS[0])
    explained = model.explain(rows[0])
    assert (explained.p_click, explained.unseen) == (pytest.approx(model.predict(ROWS[0])[0]), [])
    assert {part.field for part in explained.fields} == set(ROWS[0])


def test_a_fault_in_a_data_frame_is_placed(model):
    with pytest.raises(fmserve.FmserveError, match="the data frame, position 1: column 'price' holds 'free'"):
        model.score(pd.DataFrame({"price": [1, "free"]}))
    with pytest.raises(fmserve.FmserveError, match="column 'ad' holds a value of the type set"):
        model.score(pd.DataFrame({"ad": [{1}]}))
    with pytest.raises(fmserve.FmserveError, match="not this Series"):
        model.score(pd.Series([7]))
    with pytest.warns(IgnoredWarning, match="lacks these fields"):
        model.score(pd.DataFrame({"ad": [7]}))


def test_a_model_comes_from_a_file_or_a_store_and_outlives_both_in_a_pickle(model, tmp_path):
    model.save(tmp_path / "model.fm")
    fmserve.publish(model, tmp_path / "store")
    pickles = [pickle.dumps(fmserve.Model.load(tmp_path / source)) for source in ("model.fm", "store")]
    (tmp_path / "model.fm").unlink()
    for copy in map(pickle.loads, pickles):
        assert (type(copy), copy.version) == (fmserve.Model, model.version)
        assert copy.predict(ROWS[0]) == model.predict(ROWS[0])
