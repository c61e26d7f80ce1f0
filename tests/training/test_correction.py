"""Warm starts of the models that fmserve does not train, which get a bias and a weight for each value."""

import json
import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fmserve
from fmserve.errors import InputError
from fmserve.features.json.encoder import JsonRows
from fmserve.features.text.texts import Texts
from fmserve.features.vocabulary import Categories, from_fields
from fmserve.models.model import Model
from fmserve.models.network.builder import network_model
from fmserve.models.network.reference import Pooling
from fmserve.models.scorer import Scorer
from fmserve.serving.data_plane import CAPACITY
from fmserve.training.correction.state import CorrectionState
from fmserve.training.history import History
from tests.cli.commands import run
from tests.families import VALUES, random_ffm, random_hashed, random_network
from tests.ranking.rankers import finish, make_ranker, score, start
from tests.training.clicks import model_of, prepared, scores_of

KNOWN = [f"v{value}" for value in range(VALUES)]
AD, MOVED_AD, NEW_AD = "f2", "v3", "fresh"
pytestmark = pytest.mark.filterwarnings("ignore::fmserve.errors.IgnoredWarning")


def plain_fm(**options):
    network = random_network()
    return Model.build(-1, network.w / 2, network.V / 2, network.vocabulary, **options)


def with_unseen_rows():
    """Unseen values are padding in the mean of `f1`, and in the other fields they have the last row."""
    values = Texts.of(KNOWN)
    fields = [Categories(f"f{f}", values, 8 * f, rare_row=8 if f == 1 else 8 * f + VALUES) for f in range(5)]
    network = random_network(numbers=0).family.network
    pooling = network.pooling.copy()
    pooling[0, 0] = Pooling.MEAN
    return network_model(Model, network._replace(pooling=pooling), from_fields(fields))


MODELS = {
    "DeepFM": random_network,
    "unseen rows": with_unseen_rows,
    "DCN-v2": lambda: random_network(pairs=False, cross=("matrix", 2, ())),
    "NFM": lambda: random_network(pairs=False, net_input="products"),
    "field-aware": lambda: random_ffm(normalize=True),
    "hashed": lambda: random_hashed(1021),
    "probit": lambda: plain_fm(link="probit", negative_rate=0.5),
    "normalised": lambda: plain_fm(normalize=True),
    "numeric": plain_fm,
}


def requests(model, count, seed):
    random = np.random.default_rng(seed)
    columns = {f"f{field}": random.choice(KNOWN, count).tolist() for field in range(5)}
    columns[AD] = random.choice([*KNOWN, NEW_AD], count).tolist()
    if not model.vocabulary.is_hashed:
        for field in ("f0", "f1"):
            columns[field] = random.choice([*KNOWN, "other"], (count, 3)).tolist()
    return pa.table(columns | {"n0": random.uniform(0, 1, count).round(2)})


def true_rates(model, table, moved_ad=MOVED_AD):
    ads, p = np.array(table[AD]), scores_of(model, table)
    odds = p / (1 - p) * 0.6 * np.where(ads == moved_ad, 2, 1) * np.where(ads == NEW_AD, 2.5, 1)
    return odds / (1 + odds)


def traffic(model, count, seed, moved_ad=MOVED_AD):
    """Each ad gets just its expected clicks, so that a few thousand rows have as little noise as a real hour."""
    table = requests(model, count, seed)
    by_ad, clicks = np.argsort(np.array(table[AD]), kind="stable"), np.zeros(count, int)
    clicks[by_ad] = np.diff(np.floor(true_rates(model, table, moved_ad)[by_ad].cumsum()), prepend=0)
    return table.append_column("click", [clicks])


def step(model, log):
    return model_of(log, init=model, negative_rate=1, accept_shift=True)


def calibrations(model, original, moved_ad=MOVED_AD):
    """Predicted over true clicks on other rows: of all, of the moved ad, of the new ad and of a steady one."""
    table = requests(original, 2000, seed=9)
    ads, p, rates = np.array(table[AD]), scores_of(model, table), true_rates(original, table, moved_ad)
    return [p[rows].sum() / rates[rows].sum() for rows in (slice(None), ads == moved_ad, ads == NEW_AD, ads == "v0")]


def without_corrections(model, original):
    state, w = CorrectionState.of(model), model.w.copy()
    w[state.corrected_rows] = state.original_w
    options = {"link": model.link, "normalize": model.normalize, "negative_rate": original.negative_rate}
    arrays = {**model.container.arrays, "w": w}
    return Model.of_family(model.family.name, original.w0, arrays, model.vocabulary, model.family_settings, **options)


@pytest.fixture(scope="module", params=MODELS)
def pair(request, tmp_path_factory):
    """A model, and what one step makes of it."""
    original, path = MODELS[request.param](), tmp_path_factory.mktemp("corrected") / "model.fm"
    step(original, traffic(original, 8000, seed=1)).save(path)
    return original, Model.load(path)


def test_one_step_follows_the_overall_rate_a_moved_ad_and_a_new_one(pair):
    original, model = pair
    assert min(abs(math.log(ratio)) for ratio in calibrations(original, original)) > 0.07
    assert calibrations(model, original) == pytest.approx([1] * 4, rel=0.05)


def test_two_steps_leave_the_original_model_whole_beneath_one_set_of_corrections(pair):
    original, first = pair
    second = step(first, traffic(original, 2000, seed=2))
    assert calibrations(second, original) == pytest.approx([1] * 4, rel=0.05)
    assert (second.row_count, second.about["original"]) == (first.row_count, original.version)
    assert History.of(second).ancestors == [first.version, original.version]
    table = requests(original, 300, seed=3)
    assert scores_of(without_corrections(second, original), table) == pytest.approx(scores_of(original, table), 1e-6)


def test_every_way_to_ask_gives_the_same_score(pair):
    original, model = pair
    rows = requests(original, 40, seed=4).select([field.name for field in model.fields() if field.name != "n1"])
    context = rows.select(["f0", "f3"]).to_pylist()[0]
    ads = rows.drop_columns(list(context)).to_pylist()
    p = model.predict(context, ads)
    assert scores_of(model, pa.Table.from_pylist([context | ad for ad in ads])) == pytest.approx(p, 1e-5)
    assert [fmserve.Model(model.container).explain(context | ad).p_click for ad in ads] == pytest.approx(p, 1e-5)

    scorer = Scorer(model.family, model.link_function, model.vocabulary, CAPACITY)
    request = JsonRows.of(*(json.dumps(part).encode() for part in (context, ads)))
    for _ in range(4):  # The later ones recall the ads.
        assert scorer.score(request, 1).p == pytest.approx(p, 1e-5)
    ranker = make_ranker(model, [{"id": place, **ad} for place, ad in enumerate(ads)], bid=None)
    ((by_ids, *_),) = score(ranker, {"features": context, "ads": list(map(str, range(len(ads))))})
    assert np.array(by_ids) == pytest.approx(p, 1e-5)
    assert np.array(finish(start(ranker, features=context, top=5)).p_click) == pytest.approx(np.sort(p)[::-1][:5], 1e-5)


@pytest.fixture(scope="module")
def deepfm():
    original = random_network()
    return original, step(original, traffic(original, 8000, seed=1))


def test_an_ad_that_moves_later_is_followed_in_one_step(deepfm):
    original, first = deepfm
    second = step(first, traffic(original, 8000, seed=2, moved_ad="v5"))
    assert calibrations(second, original, moved_ad="v5") == pytest.approx([1] * 4, rel=0.05)


def test_one_ad_among_hundreds_of_steady_ones_is_not_held_back():
    ads = np.arange(60_000) % 300
    ads[::20] = 0
    original = Model.build(-1.2, np.zeros(300), np.zeros((300, 0)), [f"ad={ad}" for ad in range(300)], link="probit")
    rate = original.predict({"ad": 0})[0]
    clicks = np.random.default_rng(0).random(len(ads)) < rate * np.where(ads == 0, 2, 1)
    p = step(original, pa.table({"ad": ads, "click": clicks})).predict(candidates={"ad": list(range(300))})
    assert p[0] == pytest.approx(clicks[ads == 0].mean(), rel=0.05)
    assert p[1:].std() < 0.06 * rate  # Their own click rates are off by a fifth.


def test_embeddings_stay_as_they_were_also_in_a_network_that_is_built_on_them(deepfm):
    original, model = (fmserve.Model(each.container) for each in deepfm)
    table = requests(original, 50, seed=3)
    assert np.array_equal(model.embed(table), original.embed(table))
    layers = [(np.linspace(-1, 1, model.embed(table).shape[1]), [0])]
    built = model.with_network(layers)
    assert built.score(table) == pytest.approx(original.with_network(layers).score(table))
    assert calibrations(step(built, traffic(built, 8000, seed=1)), built) == pytest.approx([1] * 4, rel=0.05)


def test_the_gate_gets_both_models_scores_and_a_log_that_is_learnt_again_changes_nothing():
    original = random_network()
    log = traffic(original, 3000, seed=1)
    trained = prepared(log, original, accept_shift=True).train()
    assert trained.held_out.previous_p == pytest.approx(scores_of(original, log)[trained.held_out.rows])
    assert trained.chosen.log_loss < 0.98 * trained.previous.log_loss
    assert step(trained.model, log) is trained.model


def test_values_that_stop_coming_give_their_rows_back():
    model, sizes = Model.build(-1, [0], [[0]], ["user=0"], link="probit"), []
    for hour in range(38):
        random = np.random.default_rng(hour)
        model = step(model, pa.table({"user": 1 + 50 * hour + np.arange(150) % 50, "click": random.random(150) < 0.2}))
        sizes.append(model.row_count)
    assert sizes[0] == 51
    assert sizes[-1] == sizes[-3] < 1500
    assert (model.vocabulary.find("user=0"), model.vocabulary.find("user=1")) == (0, -1)


def test_a_model_of_row_numbers_learns_from_libffm_rows_but_not_from_a_table(tmp_path):
    original, log = random_ffm(named=False), tmp_path / "log.ffm"
    rows = np.random.default_rng(0).permutation(3000)
    log.write_text("".join(f"{int(row % 10 < 2 + 3 * (row % 3))} 0:{(3, 9, 45)[row % 3]}:1\n" for row in rows))
    model = step(original, log)
    assert model.predict(candidates=[[[0, row, 1]] for row in (3, 9, 45)]) == pytest.approx([0.2, 0.5, 0.8], rel=0.05)
    assert step(model, log) is model
    with pytest.raises(InputError, match="takes only row numbers, so it cannot learn from a joined log"):
        step(original, traffic(random_ffm(), 100, seed=1))


@pytest.mark.parametrize("options", [{"factors": 9}, {"ignore": ["f*"]}, {"numeric": ["f3"]}, {"lists": ["f3"]}])
def test_an_option_that_would_change_the_model_is_refused(deepfm, options):
    with pytest.raises(InputError, match=r"--\w+ cannot change model"):
        prepared(traffic(deepfm[0], 100, seed=1), deepfm[1], **options)


def test_a_field_that_gives_the_label_away_is_refused(deepfm):
    log = traffic(deepfm[0], 1000, seed=2)
    leaky = log.drop_columns("f4").append_column("f4", [np.where(np.array(log["click"]), "v1", "v2")])
    with pytest.raises(InputError, match="'f4' gives the label away"):
        step(deepfm[1], leaky)


def test_the_command_says_what_it_does(deepfm, tmp_path, capsys):
    deepfm[0].save(tmp_path / "deepfm.fm")
    pq.write_table(traffic(deepfm[0], 1000, seed=1), tmp_path / "hour.parquet")
    run("train", tmp_path / "hour.parquet", "--init", tmp_path / "deepfm.fm", "--accept-shift", "-o", tmp_path / "a.fm")
    said = capsys.readouterr().err
    assert "It is kept as it is" in said
    assert "added categories: 1 (1 new, 0 forgotten)" in said
