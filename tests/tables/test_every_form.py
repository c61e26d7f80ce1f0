"""However a table is saved, its model scores the original values, sent as JSON, alike."""

import datetime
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

ROWS = 120
KINDS = [
    st.text('abé😀"\\,;|\t ', min_size=1, max_size=4),
    st.sampled_from(["007", "623049e6", "1.10", "NA", "a b"]),
    st.integers(-(2**53), 2**53),
    st.floats(-1e20, 1e20, allow_subnormal=False).filter(lambda number: abs(number) > 1e-20),
    st.booleans(),
    st.dates(datetime.date(1990, 1, 1), datetime.date(2090, 1, 1)),
    st.datetimes(datetime.datetime(1990, 1, 1), datetime.datetime(2090, 1, 1)),
]
COLUMNS = st.one_of(st.lists(kind, min_size=2, max_size=2, unique=True) for kind in KINDS)


def as_json(row):
    return json.dumps(row, default=lambda moment: moment.isoformat())


def forms_of(rows, folder):
    frame, arrow = pd.DataFrame(rows), pa.Table.from_pylist(rows)
    frame.to_csv(folder / "log.csv", index=False)
    frame.to_csv(folder / "log.tsv", index=False, sep="\t", na_rep="\\N")
    (folder / "log.jsonl").write_text("\n".join(map(as_json, rows)))
    pq.write_table(arrow, folder / "log.parquet")
    (folder / "parts").mkdir()
    for part in range(3):
        pq.write_table(arrow.slice(part * ROWS // 3, ROWS // 3), folder / f"parts/{part}.parquet")
    return {**{path.name: path for path in folder.iterdir()}, "pandas": frame, "Polars": pl.from_arrow(arrow)}


@settings(max_examples=12)
@given(st.lists(COLUMNS, min_size=4, max_size=4))
def test_every_form_of_a_table_gives_the_same_scores(tmp_path_factory, columns):
    random = np.random.default_rng(0)
    choices = random.integers(3, size=(ROWS, len(columns)))
    requests = [{f"c{at}": [*columns[at], None][choice] for at, choice in enumerate(row)} for row in choices]
    clicks = random.random(ROWS) < 1 / (1 + np.exp(-(choices - 1).sum(axis=1)))
    rows = [{"click": int(click), **request} for click, request in zip(clicks, requests, strict=True)]
    sent = [json.loads(as_json(request)) for request in requests]

    scores = {}
    for name, form in forms_of(rows, tmp_path_factory.mktemp("forms")).items():
        model = fmserve.train(form, factors=0)
        scores[name] = model.predict(candidates=sent)
        assert model.score(form) == pytest.approx(scores[name], abs=1e-12), name
    assert len(set(scores["log.jsonl"])) == len(np.unique(choices, axis=0))
    for name, found in scores.items():
        assert found == pytest.approx(scores["log.jsonl"], abs=1e-6), name
