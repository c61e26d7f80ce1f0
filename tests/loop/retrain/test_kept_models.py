"""`retrain` on models that fmserve does not train."""

import numpy as np
import pytest

import fmserve
from fmserve.errors import InputError
from fmserve.features.hashing import Hasher, hashed_vocabulary
from fmserve.features.text.texts import Texts
from fmserve.features.vocabulary import Categories, from_fields
from fmserve.models.network.builder import network_model
from tests.families import random_network
from tests.loop.retrain.traffic import AD_RATES, HOUR, SITE_FACTORS, Hour, Platform, swing


def dcn():
    """It has never seen the last ad."""
    network = random_network(fields=2, numbers=0, pairs=False, cross=("vector", 2, ())).family.network
    fields = [Categories("ad", Texts.of("0123456"), 0), Categories("site", Texts.of("012"), 9)]
    return network_model(fmserve.Model, network._replace(V=network.V / 4), from_fields(fields))


def hashed():
    arrays = {"w": np.zeros(4096), "V": np.random.default_rng(0).normal(0, 0.1, (4096, 4))}
    vocabulary = hashed_vocabulary(Hasher.SKLEARN_ALTERNATE_SIGN, 4096, ["ad", "site"], [])
    return fmserve.Model.of_family("hashed", -0.7, arrays, vocabulary)


@pytest.mark.parametrize("make", [dcn, hashed])
def test_two_runs_teach_it_every_ads_rate(tmp_path, make):
    platform = Platform(tmp_path, original := make())
    for numbers in ((4, 5), (6,)):
        for number in numbers:
            platform.serve(Hour.draw(number, 2500))
        report = platform.retrain()
        assert (report["problems"], bool(report["impressions"])) == ([], True)
    model = fmserve.Model.load(platform.store)
    assert (model.family.title, model.about["original"]) == (original.family.title, original.version)
    assert platform.scores().mean(axis=1) == pytest.approx(AD_RATES * SITE_FACTORS.mean() * swing(6 * HOUR), rel=0.1)


def test_a_model_of_row_numbers_is_refused(tmp_path):
    with pytest.raises(InputError, match="takes only row numbers, so it cannot learn from a joined log"):
        Platform(tmp_path, fmserve.Model.build(0, [1], [[1]])).retrain()
