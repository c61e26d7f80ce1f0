import itertools

import numpy as np
import pytest

import fmserve
from fmserve.training.demo import demo_ads, draw_clicks, train_demo


@pytest.fixture(scope="module")
def model(demo_folder):
    return fmserve.Model.load(demo_folder / "model_store")


def test_students_shanghai_and_disney_point_the_same_way(model):
    vectors = [model.V[model.vocabulary.find(name)] for name in ("occupation=student", "city=Shanghai", "ad=disney")]
    for a, b in itertools.combinations(vectors, 2):
        assert a @ b > 0.1
        assert np.degrees(np.arccos(a @ b / np.linalg.norm(a) / np.linalg.norm(b))) < 60


def test_the_example_favours_disney(model):
    disney, loans = model.predict(**model.example)
    assert disney > 3 * loans


def test_factors_clearly_beat_logistic_regression(model):
    linear = train_demo(draw_clicks(), 0).chosen
    assert model.about["held_out_auc"] > linear.auc + 0.1
    assert model.about["held_out_log_loss"] < 0.95 * linear.log_loss


def test_the_model_knows_every_ad_and_ranks_disney_first_for_a_student(model):
    ads = demo_ads()
    assert all(model.vocabulary.find(f"{key}={ad[key]}") >= 0 for ad in ads for key in ad if key != "bid")
    assert ads[model.predict(model.example["features"], ads).argmax()]["ad"] == "disney"


def test_the_example_gives_its_ads_as_the_catalog_does(model):
    ads = [{key: value for key, value in ad.items() if key != "bid"} for ad in demo_ads()]
    assert all(candidate in ads for candidate in model.example["candidates"])
    assert model.about["click_rate"] == pytest.approx(draw_clicks().clicked.mean())
