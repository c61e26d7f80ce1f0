import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fmserve.errors import InputError
from fmserve.evaluation.log_scorer import LogScorer
from fmserve.models.model import Model
from fmserve.tables import open_table
from tests.families import random_ffm
from tests.training.clicks import planted_rows, scores_of, write_csv

NAMES = ["user=u0", "user=u1", "user=", "ad=0", "ad=1", 'ad=迪士尼 "\\\n', "price"]
RANDOM = np.random.default_rng(0)
WEIGHTS = -1, RANDOM.normal(0, 0.3, 7), RANDOM.normal(0, 0.3, (7, 3))
MODEL = Model.build(*WEIGHTS, NAMES, about={"label": "click", "columns": ["click", "user", "ad", "price"]})
PLAIN = Model.build(*WEIGHTS)
ROWS = [*planted_rows(500), {"click": 0, "user": "", "ad": NAMES[5][3:], "price": ""}]


def scorer_after(model, path):
    table = open_table(path)
    scorer = LogScorer(model, table)
    for batch in table.batches():
        scorer.score(batch)
    return scorer


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("columns", [("click", "user", "ad", "price"), ("user", "ad", "price")])
def test_a_log_scores_as_its_rows_do_in_a_request(tmp_path, header, columns):
    log = write_csv(tmp_path / "log", [{name: row[name] for name in columns} for row in ROWS], header)
    assert scores_of(MODEL, log).tolist() == MODEL.predict(candidates=ROWS).tolist()


def test_columns_in_another_letter_case_score_the_same_with_a_remark(tmp_path):
    log = write_csv(tmp_path / "log", [{name.title(): row[name] for name in reversed(row)} for row in ROWS])
    assert scores_of(MODEL, log).tolist() == MODEL.predict(candidates=ROWS).tolist()
    assert "another letter case" in scorer_after(MODEL, log).remarks()[0]


def test_lacking_fields_and_unseen_values_are_reported(tmp_path):
    (tmp_path / "log").write_text("user,other\nu0,1\nu7,1\nu8,1\n,1\n")
    scorer = scorer_after(MODEL, tmp_path / "log")
    assert scorer.remarks() == ["The log lacks these fields of the model, which count as missing: 'ad', 'price'."]
    assert scorer.unseen() == {"user": 2, "ad": 0, "price": 0}
    assert scorer.missing() == {"user": 1, "ad": 4, "price": 4}


@pytest.mark.parametrize(("model", "features"), [(PLAIN, [3, 6, 9]), (MODEL, ["ad=0", "price", "os=x"])])
def test_libsvm_rows_score_as_pairs(tmp_path, model, features):
    pairs = list(zip(features, [1, -0.25, 2], strict=True))
    (tmp_path / "log").write_text("1 " + " ".join(f"{feature}:{x}" for feature, x in pairs))
    assert scores_of(model, tmp_path / "log") == model.predict(pairs)
    assert scorer_after(model, tmp_path / "log").remarks()[0].endswith("add nothing: 1.")


@pytest.mark.parametrize(
    ("model", "text", "message"),
    [
        (MODEL, "a,b\n1,2\n", "none of the fields of model .*'user', 'ad', 'price'. Its columns are 'a', 'b'"),
        (MODEL, "Ad,AD\n1,2\n", "unclear which column is the field 'ad'"),
        (
            MODEL,
            "ad,price\n" + "1,2\n" * 700 + "1,cheap\n",
            "line 702: column 'price' holds 'cheap': expected a finite",
        ),
        (MODEL, "1 3:1 4:1\n", "the model has none of these fields: '3', '4'"),
        (PLAIN, "ad,price\n1,2\n", "no vocabulary"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_log_that_does_not_fit_is_refused(tmp_path, model, text, message):
    (tmp_path / "log").write_text(text)
    with pytest.raises(InputError, match=message):
        scores_of(model, tmp_path / "log")


def test_values_that_are_looked_up_once_score_and_count_as_each_cell_does(tmp_path):
    rows = [{"user": row["user"] or None, "ad": str(row["ad"]), "price": 2.5 if row["price"] else None} for row in ROWS]
    pq.write_table(pa.Table.from_pylist(rows), parquet := tmp_path / "log.parquet")
    assert all(pa.types.is_dictionary(next(open_table(parquet).batches()).coded_column(name).type) for name in rows[0])
    assert scores_of(MODEL, parquet).tolist() == MODEL.predict(candidates=rows).tolist()
    coded, plain = (scorer_after(MODEL, log) for log in (parquet, write_csv(tmp_path / "log.csv", rows)))
    assert (coded.unseen(), coded.missing()) == (plain.unseen(), plain.missing())
    with pytest.raises(InputError, match="position 8: column 'price' holds 'free'"):
        scores_of(MODEL, pa.table({"ad": [0] * 9, "price": pa.array(["1"] * 8 + ["free"]).dictionary_encode()}))


def test_libffm_rows_are_for_a_field_aware_model_alone(tmp_path):
    (log := tmp_path / "log").write_text("1 0:3:1 1:9:0.5\n0 2:4:1 0:1:2\n")
    model = random_ffm(named=False)
    expected = model.predict(candidates=[[[0, 3, 1], [1, 9, 0.5]], [[2, 4, 1], [0, 1, 2]]])
    assert scores_of(model, log).tolist() == expected.tolist()
    with pytest.raises(InputError, match="line 1: expected `feature:x`, not libffm's"):
        scores_of(PLAIN, log)
