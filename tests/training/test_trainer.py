import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from fmserve.click_logs.outcomes import Outcomes
from fmserve.errors import InputError
from fmserve.evaluation.figures import measure
from fmserve.training.options import TrainOptions
from fmserve.training.prepared_log import prepare_log
from fmserve.training.trainer import train
from fmserve.training.tuning import attempts
from tests.support import need_shared
from tests.training.clicks import dataset_of, figures_of, model_of, planted_rows, scores_of, write_csv

LATER = planted_rows(4000, seed=1)
LATER_CLICKS = Outcomes.of(np.array([row["click"] == 1 for row in LATER]))


def later_figures(model):
    return measure(model.predict(candidates=LATER), LATER_CLICKS)


@pytest.mark.parametrize("order", [None, "click", "user", "price"])
def test_factors_find_what_a_linear_model_cannot_in_any_order_of_rows(tmp_path, order):
    rows = planted_rows(3000)
    log = write_csv(tmp_path / "log", sorted(rows, key=lambda row: row[order]) if order else rows)
    trained = train(dataset_of(log))
    assert trained.factors_pay
    assert later_figures(trained.model).log_loss < 0.8 * later_figures(model_of(log, k=0)).log_loss
    assert scores_of(trained.model, log).mean() == pytest.approx(np.mean([row["click"] for row in rows]), rel=1e-3)


def test_a_log_of_noise_gives_a_model_close_to_its_click_rate(tmp_path):
    random = np.random.default_rng(0)
    cells = random.integers(40, size=(5000, 6))
    rows = [{"click": int(random.random() < 0.2), **dict(zip("abcdef", row, strict=True))} for row in cells.tolist()]
    trained = train(dataset_of(write_csv(tmp_path / "log", rows)))
    assert not trained.factors_pay
    assert trained.model.factors == 0
    assert scores_of(trained.model, tmp_path / "log").std() < 0.02


def test_each_field_gets_its_own_penalty_and_the_one_that_matters_is_named():
    random = np.random.default_rng(0)
    user, noise = random.integers(200, size=(2, 4000))
    clicks = random.random(4000) < 1 / (1 + np.exp(-random.normal(0, 1, 200)[user]))
    trained = train(dataset_of(pa.table({"click": clicks, "user": user, "noise": noise})), 0)
    of_user, of_noise = trained.model.training_arrays["penalties"]
    assert 0.5 < of_user < 2 < 10 < of_noise, "the users' true weights have a variance of 1"
    assert trained.effects["user"] > 2 > 1.2 > trained.effects["noise"]


def test_the_model_is_the_same_whatever_the_number_of_cores(monkeypatch):
    monkeypatch.setattr(attempts, "_FEWEST_ENTRIES_FOR_THREADS", 0)
    dataset, versions = dataset_of(pa.Table.from_pylist(planted_rows(1500))), set()
    for cores in (1, 2, 4):
        monkeypatch.setattr(attempts, "usable_cores", lambda cores=cores: cores)
        versions.add(train(dataset).model.version)
    assert len(versions) == 1


def test_the_smallest_log_trains(tmp_path):
    (tmp_path / "log").write_text("click,ad\n1,a\n1,a\n0,a\n0,a\n")
    assert model_of(tmp_path / "log").predict({"ad": "a"}) == pytest.approx([0.5], abs=1e-3)


def test_the_negative_rate_restores_the_whole_traffics_click_rate(tmp_path):
    sampled = [row for index, row in enumerate(planted_rows(8000)) if row["click"] or index % 4 == 0]
    log = write_csv(tmp_path / "log", sampled)
    assert later_figures(model_of(log)).predicted_over_observed > 1.5
    model = model_of(log, negative_rate=0.25)
    assert later_figures(model).predicted_over_observed == pytest.approx(1, abs=0.08)
    assert model.about["click_rate"] == pytest.approx(LATER_CLICKS.click_rate(), rel=0.08)


def test_libsvm_rows_keep_their_numbers_and_their_scale(tmp_path):
    def write(name, rows):
        lines = (f"{2 * r['click'] - 1} {r['user'][1:]}:1 {100 + r['ad']}:1 500:{1000 * r['price']}\n" for r in rows)
        (tmp_path / name).write_text("".join(lines))
        return tmp_path / name

    model = train(dataset_of(write("log", planted_rows(3000))), 4).model
    assert (model.has_vocabulary, model.V.shape) == (False, (501, 4))
    assert not model.V[200:500].any()
    figures = measure(scores_of(model, write("later", LATER)), LATER_CLICKS)
    assert figures.normalized_entropy < 0.75
    assert model.predict([[0, 1], [100, 1], [500, 1000]]) > model.predict([[0, 1], [100, 1], [500, 9000]]) + 0.2


def test_a_stray_feature_number_cannot_ask_for_a_huge_model(tmp_path):
    (tmp_path / "log").write_text("1 5:1\n0 9000000:1\n" * 2)
    with pytest.raises(InputError, match="9,000,001 rows of 256 factors"):
        train(dataset_of(tmp_path / "log"), 256)


NUMBERS = [f"I{index}" for index in range(1, 14)]
CRITEO = ["label", *NUMBERS, *(f"C{index}" for index in range(1, 27))]


# The AUC and log loss are the better of libFM's and xLearn's on the same split.
@pytest.mark.parametrize(
    ("name", "label", "columns", "numeric", "auc", "log_loss"),
    [
        ("avazu/{}.csv.gz", "click", None, [], 0.7074, 0.4099),
        ("criteo/{}.tsv.gz", "label", CRITEO, NUMBERS, 0.7737, 0.4538),
        ("frappe/{}.csv.gz", "label", None, [], 0.9428, 0.2641),
    ],
    ids=["avazu", "criteo", "frappe"],
)
def test_real_logs_reach_what_other_trainers_do(name, label, columns, numeric, auc, log_loss):
    log, test = (need_shared("clicks/" + name.format(part)) for part in ("train", "test"))
    model = prepare_log(log, TrainOptions(label, numeric=numeric, columns=columns)).train().model
    figures = figures_of(model, test)
    assert figures.log_loss <= log_loss
    assert figures.auc >= auc - 0.003
    assert model.factors == (0 if name.startswith("avazu") else 8)
    if name.startswith("frappe"):
        table = pyarrow.csv.read_csv(test)
        for field in ("isweekend", "homework"):
            absent = table.drop_columns(field)
            for changed in (absent, absent.append_column(field, [["new"] * len(table)])):
                assert figures_of(model, changed).predicted_over_observed == pytest.approx(1, abs=0.03)
