import numpy as np
import pandas as pd
import pytest

import fmserve
from fmserve.errors import IgnoredWarning, InputError
from tests.training.clicks import planted_rows

FRAME = pd.DataFrame(planted_rows(2000))


@pytest.fixture(scope="module")
def model():
    return fmserve.train(FRAME, numeric="price")


def test_a_data_frame_trains_a_model_that_evaluate_and_score_agree_on(model):
    p, figures = model.score(FRAME), fmserve.evaluate(model, FRAME)
    assert figures["log_loss"] == pytest.approx(-np.log(np.where(FRAME["click"], p, 1 - p)).mean())
    assert figures["normalized_entropy"] < 0.8


def test_a_warm_start_and_evaluate_take_a_named_model_in_a_store(model, tmp_path):
    fmserve.publish(model, tmp_path, name="cvr")
    later = pd.DataFrame(planted_rows(300, seed=1))
    assert fmserve.train(later, init=tmp_path, name="cvr").about["init"] == model.version
    assert fmserve.evaluate(tmp_path, later, name="cvr")["version"] == model.version


def test_each_value_is_measured_with_the_worst_calibration_first(model):
    log = FRAME.assign(site=np.where(FRAME.index < 3, "tiny", np.array(["a", "b", "c"])[FRAME.index % 3]))
    log.loc[(log["site"] == "b") & (log.index % 2 == 0) | (log["site"] == "tiny"), "click"] = 0
    groups = fmserve.evaluate(model, log, by="site")["by"]
    assert (groups[0]["value"], groups[-1]["value"]) == ("b", "tiny")
    for group in groups:
        alone = fmserve.evaluate(model, log[log["site"] == group.pop("value")])
        assert group == pytest.approx({key: alone[key] for key in group})


def test_options_are_checked_and_notes_are_warnings():
    tagged = FRAME.assign(tags=[f"t{row % 5}|t{row % 7}" for row in range(2000)])
    with pytest.warns(IgnoredWarning, match="--list tags"):
        fmserve.train(tagged, factors=0, ignore=["price"])
    model = fmserve.train(tagged, factors=0, ignore=["price"], list={"tags": "|"})
    assert model.vocabulary.find("tags=t6") >= 0
    with pytest.raises(InputError, match="factors is a whole number"):
        fmserve.train(FRAME, factors=-1)


def test_columns_may_be_numbered_and_a_label_is_a_name_not_an_array():
    numbered = FRAME[:500].set_axis(range(4), axis=1)
    model = fmserve.train(numbered, 0, factors=0, numeric=[3], ignore=None)
    assert len(fmserve.evaluate(model, numbered, by=2)["by"]) == 8
    with pytest.raises(InputError, match="`label` is the name of one of the table's columns, not this Series"):
        fmserve.train(FRAME.drop(columns="click"), FRAME["click"])


def test_score_names_columns_as_train_does(model, tmp_path):
    FRAME[:3].to_csv(tmp_path / "log.csv", header=False, index=False)
    assert model.score(tmp_path / "log.csv", "click,user,ad,price") == pytest.approx(model.score(FRAME[:3]))


def test_a_data_frame_of_one_row_is_explained(model):
    assert model.explain(FRAME[5:6]).p_click == pytest.approx(model.score(FRAME)[5])
    with pytest.raises(fmserve.FmserveError, match="one row, not a data frame of 2"):
        model.explain(FRAME[:2])
