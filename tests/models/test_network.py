"""Building a network on an FM, and what loading checks of the newer families."""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest

import fmserve
from fmserve.errors import ModelError
from fmserve.models.container import pack, read_facts
from tests import plain
from tests.families import random_ffm, random_network

RANDOM = np.random.default_rng(0)
FM = fmserve.Model.build(1, np.ones(5), RANDOM.normal(size=(5, 2)), ["ad=a", "ad=b", "ad=", "tag=x", "price"])
DCN = partial(random_network, cross=("matrix", 2, ()))
TABLE = pd.DataFrame({"price": [2, None, 0.5], "tag": [["x", "x"], [], ["y"]], "ad": ["b", None, "c"]})
LAYERS = [(RANDOM.normal(size=(6, 6)), RANDOM.normal(size=6)), (RANDOM.normal(size=(6, 1)), [0.5])]


def test_embed_gives_each_row_s_vectors_in_the_model_s_order():
    V, zeros = FM.V, np.zeros(2)
    expected = [[V[1], 2 * V[3], 2 * V[4]], [V[2], zeros, zeros], [zeros, zeros, 0.5 * V[4]]]
    assert FM.embed(TABLE).tolist() == np.reshape(expected, (3, 6)).tolist()
    assert FM.embed(pd.concat([TABLE] * 100)).tolist() == FM.embed(TABLE).tolist() * 100
    assert FM.embed(TABLE[:0]).shape == (0, 6)


def test_with_network_scores_as_the_layers_do_whichever_way_their_weights_lie():
    (W, b), (last_W, last_b) = LAYERS
    margins = np.maximum(FM.embed(TABLE) @ W + b, 0) @ last_W[:, 0] + last_b
    model = FM.with_network(LAYERS)
    assert model.score(TABLE) == pytest.approx(1 / (1 + np.exp(-margins)), abs=1e-6)
    assert FM.with_network([(W.T, b) for W, b in LAYERS]).version == model.version
    assert model.embed(TABLE).tolist() == FM.embed(TABLE).tolist()


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([], "from the 6 numbers that `embed` gives to one output, not none"),
        (LAYERS[:1], r"not W \[6, 6\] with b \[6\]"),
        ([(np.ones((5, 1)), [0])], r"not W \[5, 1\]"),
        ([LAYERS[0], (np.full((6, 1), np.nan), [0])], "layer 2 holds NaN"),
        ([np.ones((6, 6))], r"a list of \(W, b\)"),
    ],
)
def test_layers_that_do_not_fit_are_refused(layers, message):
    with pytest.raises(ModelError, match=message):
        FM.with_network(layers)


def test_a_negative_rate_is_not_guessed():
    sampled = fmserve.Model.build(FM.w0, FM.w, FM.V, FM.vocabulary, negative_rate=0.1)
    with pytest.raises(ModelError, match="Give negative_rate"):
        sampled.with_network(LAYERS)
    assert sampled.with_network(LAYERS, negative_rate=0.5).negative_rate == 0.5


def test_a_model_without_a_vector_for_each_field_says_so():
    unnamed = fmserve.Model.build(0, FM.w, FM.V)
    for model, cause in ((random_ffm(), "field-aware"), (plain.make_model(k=0), "no factors"), (unnamed, "vocabulary")):
        model = fmserve.Model(model.container)
        with pytest.raises(ModelError, match=cause):
            model.embed(TABLE)
        with pytest.raises(ModelError, match=cause):
            model.with_network(LAYERS)


@pytest.mark.parametrize(
    ("make", "name", "change", "message"),
    [
        (random_network, "widths", lambda widths: widths + 1, "do not lead from 30 inputs"),
        (random_network, "widths", lambda widths: widths[:1], "from 1 to 64 layers"),
        (random_network, "layers", lambda layers: layers[:-1], "do not lead from"),
        (random_network, "layers", lambda layers: layers * 1.01, "probe rows score"),
        (random_network, "pooling", lambda pooling: pooling[1:], "each of its 6 fields"),
        (random_network, "pooling", lambda pooling: pooling + 2, "is pooled"),
        (DCN, "layers", lambda layers: layers[:-1], "do not lead from"),
        (DCN, "layers", lambda layers: np.append(layers[:-1], np.float32("inf")), "cross layers hold NaN"),
        (DCN, "layers", lambda layers: layers * 1e15, "cross layers are so large"),
        (random_ffm, "field_numbers", lambda numbers: numbers + 2, "needs a number below 5"),
        (random_ffm, "field_numbers", lambda numbers: numbers[:0], "needs a number"),
        (random_ffm, "V", lambda V: V[:, :0], "has 0 fields"),
        (random_ffm, "V", lambda V: V[:, ::-1], "probe rows score"),
    ],
)
def test_a_file_with_a_right_checksum_and_wrong_arrays_is_refused(make, name, change, message, tmp_path):
    container = make().container
    arrays = {**container.arrays, name: np.ascontiguousarray(change(container.arrays[name]))}
    with (tmp_path / "model.fm").open("wb") as file:
        pack("model", read_facts(container.facts, dict), arrays).write(file)
    with pytest.raises(ModelError, match=message):
        fmserve.Model.load(tmp_path / "model.fm")


@pytest.mark.parametrize("cross", [("vector", 40, ()), ("vector", 6, (9,)), ("matrix", 6, ()), ("matrix", 6, (9, 5))])
def test_a_number_that_takes_cross_layers_past_float32_still_gives_a_probability(cross):
    p = random_network(cross=cross).predict(candidates=[{"f0": "v1", "n0": x} for x in (1e9, -1e9, 1e6)])
    assert ((p >= 0) & (p <= 1)).all()


def test_serving_an_fm_loads_no_other_family():
    script = """
import sys, fmserve, fmserve.cli.main, fmserve.importers.convert, fmserve.server.worker.main
fmserve.Model.build(0, [1], [[1]]).predict([[0, 1]])
print(*(name for name in sys.modules if name.endswith(".equation")))
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=240)
    assert loaded.split() == ["fmserve.models.fm.equation"]
