import itertools

import numpy as np
import pyarrow as pa
import pytest

from fmserve.errors import InputError
from fmserve.models.model import Model
from fmserve.training.warm_start.evidence import read_evidence
from tests.support import ROOT
from tests.training.clicks import figures_of, model_of, planted_rows, prepared


def planted(count, seed=0):
    return pa.Table.from_pylist(planted_rows(count, seed))


def without_non_clicks(table, kept):
    return table.filter((table["click"].to_numpy() == 1) | (np.arange(len(table)) % kept == 0))


LATER = planted(4000, seed=9)


@pytest.fixture(scope="module")
def first():
    return model_of(planted(3000))


def test_evidence_is_in_arrays_of_its_own_and_rescaled_weights_do_not_pass_for_it(first):
    row = first.vocabulary.find("ad=3")
    assert read_evidence(first).evidence[row] == (planted(3000)["ad"].to_numpy() == 3).sum()
    assert read_evidence(Model.build(first.w0, 0.9 * first.w, first.V, first.vocabulary, about=first.about)) is None
    damaged = Model.build(first.w0, first.w, first.V, first.vocabulary, training_arrays={"evidence": first.w})
    with pytest.raises(InputError, match=r"must have \d+ numbers from 0 up"):
        prepared(planted(100), damaged)


def test_a_released_model_goes_on_with_the_counts_in_its_weights():
    """It has learnt 600, 300 and 100 impressions of the ads a, b and c, with click rates of 0.1, 0.3 and 0.3."""
    old = Model.load(ROOT / "tests/formats/2/trained.fm")
    rows = [old.vocabulary.find(f"ad={ad}") for ad in "abc"]
    assert read_evidence(old).evidence[rows] == pytest.approx([600, 300, 100], rel=0.03)
    new = model_of(pa.table({"click": np.arange(100) % 5 == 0, "ad": ["a", "b"] * 50}), init=old)
    assert new.training_arrays["impressions"][rows] == pytest.approx([590, 320, 90], rel=0.03)
    assert new.predict({"ad": "c"}) == pytest.approx(old.predict({"ad": "c"}), rel=0.05)


def test_a_short_log_keeps_what_the_model_knew_and_both_are_reported(first):
    hour = planted(300, seed=1)
    trained = prepared(hour, first).train()
    losses = [figures_of(model, LATER).log_loss for model in (trained.model, first, model_of(hour))]
    assert losses[0] < 1.01 * losses[1] < 0.95 * losses[2]
    assert trained.previous.log_loss == pytest.approx(figures_of(first, hour[-90:]).log_loss)
    assert trained.model.vocabulary.edges.tolist() == first.vocabulary.edges.tolist()


def test_a_risen_click_rate_is_followed_at_once(first):
    risen = without_non_clicks(planted(6000, seed=1), 4)
    model = model_of(risen, init=first, accept_shift=True)
    assert figures_of(model, risen).predicted_over_observed == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("is_imported", [False, True])
def test_an_ad_whose_rate_has_doubled_is_followed_in_one_step(is_imported):
    def hour(rates):
        ad, turn = np.arange(20_000) % 20, np.arange(20_000) // 20
        return pa.table({"click": (turn * 0.618 + ad / 20) % 1 < rates[ad], "ad": ad})

    rates = np.linspace(0.1, 0.3, 20)
    model = model_of(hour(rates), 0)
    model = Model.build(model.w0, model.w, model.V, model.vocabulary) if is_imported else model
    rates[3] *= 2
    scores = model_of(hour(rates), init=model).predict(candidates=[{"ad": ad} for ad in range(20)])
    assert scores[3] == pytest.approx(rates[3], rel=0.05)
    assert scores == pytest.approx(rates, rel=0.08)


def test_a_chain_unlearns_the_penalties_of_a_short_first_log():
    """Ads differ, slots do not, and visitors differ a little but are mostly too rare to show it."""
    random = np.random.default_rng(0)
    ads, visitors = random.normal(0, 1, 40), random.normal(0, 0.2, 5000)

    def hour(count):
        ad, slot, visitor = (random.integers(size, size=count) for size in (40, 40, 5000))
        click = random.random(count) < 1 / (1 + np.exp(1 - ads[ad] - visitors[visitor]))
        return pa.table({"click": click, "ad": ad, "slot": slot, "visitor": visitor})

    model = model_of(hour(300), 0)
    for _ in range(4):
        model = model_of(hour(3000), init=model)
    ad, slot, visitor = model.training_arrays["penalties"]
    assert ad == pytest.approx(1 / ads.var(), rel=0.3)
    assert min(slot, visitor) > 15


def test_new_values_and_a_new_field_are_learnt(first):
    hour = planted(3000, seed=1)
    clicks, random = hour["click"].to_numpy(), np.random.default_rng(0)
    slots = np.where(random.random(3000) < 0.3 + 0.4 * clicks, "top", "side")
    users = np.where(random.random(3000) < 0.02 + 0.2 * clicks, "eager", hour["user"])
    model = model_of(
        hour.drop_columns("user").append_column("user", [users]).append_column("slot", [slots]), init=first
    )
    top, side, eager, unseen = model.predict(
        {"ad": 1, "price": 5}, [{"slot": "top"}, {"slot": "side"}, {"user": "eager"}, {"user": "nobody"}]
    )
    assert top > 1.5 * side
    assert eager > 1.5 * unseen


def test_a_field_that_one_log_lacks_is_kept(first):
    lacking = prepared(planted(500, seed=1).drop_columns("price"), first)
    assert "'price'" in lacking.notes[0]
    assert figures_of(lacking.train().model, LATER).log_loss < 1.02 * figures_of(first, LATER).log_loss


def test_every_step_inherits_the_options():
    def hour(seed):
        table = without_non_clicks(planted(2000, seed), 2)
        tags = np.random.default_rng(seed).choice(["a;b", "b;c", "c"], len(table))
        table = table.append_column("tags", [tags]).append_column("post_won", table["click"])
        return table.rename_columns({"click": "won"}).append_column("click", [np.arange(len(table)) % 2])

    model = model_of(hour(0), 2, label="won", negative_rate=0.5, lists=["tags:;"], ignore=["post_*", "click"])
    for seed in (1, 2):
        model = model_of(hour(seed), init=model)
    assert (model.about["label"], model.negative_rate, model.factors) == ("won", 0.5, 2)
    assert dict(model.fields()) == {"user": "category", "ad": "category", "price": "buckets", "tags": "category"}
    assert model.predict({"tags": "a;b"}) == model.predict({"tags": ["a", "b"]})
    with pytest.raises(InputError, match="no column 'won', which is the label of the model"):
        prepared(hour(3).drop_columns("won"), model)


def test_a_log_that_may_be_sampled_otherwise_needs_its_rate():
    sampled, whole = model_of(without_non_clicks(planted(6000), 5), negative_rate=0.2), planted(2000, seed=1)
    with pytest.raises(InputError, match="--negative-rate 1 if this log kept every non-click"):
        prepared(whole, sampled)
    model = model_of(whole, init=sampled, negative_rate=1)
    assert figures_of(model, LATER).predicted_over_observed == pytest.approx(1, abs=0.06)


def test_a_log_that_lost_its_weights_is_refused():
    log = without_non_clicks(planted(4000), 5)
    model = model_of(log.append_column("w", [5 - 4 * log["click"].to_numpy()]), weight="w")
    with pytest.raises(InputError, match="lacks that model's weights, 'w'"):
        prepared(without_non_clicks(planted(4000, seed=1), 5), model)
    assert prepared(planted(1000, seed=1), model).plan.weight == "w"


@pytest.mark.parametrize("newest_first", [False, True])
def test_rows_that_the_model_has_learnt_are_neither_held_out_nor_counted_twice(newest_first):
    log = planted(3300)
    earlier, window = (log[300:], log[:3000]) if newest_first else (log[:3000], log[300:])
    again = prepared(window, model_of(earlier, 0))
    new = np.arange(300) if newest_first else np.arange(2700, 3000)
    assert again.is_learnt.sum() == 2700
    assert np.isin(again.dataset.split.held.rows, new).all()
    assert again.train().model.about["remembered_impressions"] == 3000


def test_the_same_log_again_changes_nothing_unless_an_option_has_changed(first):
    assert model_of(planted(3000), init=first) is first
    again = model_of(planted(3000), init=first, ignore=["price"])
    assert [field.name for field in again.fields()] == ["user", "ad"]
    afresh = model_of(planted(3000), ignore=["price"], numeric=[])
    assert figures_of(again, LATER).log_loss == pytest.approx(figures_of(afresh, LATER).log_loss, rel=0.01)


def test_a_sliding_window_gives_what_the_new_hour_alone_does():
    hours = list(drifting_hours(6))
    alone = sliding = model_of(hours[0], 0)
    for hour in range(1, 5):
        alone = model_of(hours[hour], init=alone)
        sliding = model_of(pa.concat_tables(hours[max(0, hour - 2) : hour + 1]), init=sliding)
    rows = hours[5].drop_columns("click").to_pylist()
    assert sliding.predict(candidates=rows) == pytest.approx(alone.predict(candidates=rows), rel=0.01)


def test_learnt_rows_are_fitted_again_where_factors_need_them():
    log = planted(1500)
    trained = prepared(log, model_of(log[:1200], 0), factors=4).train()
    assert (trained.relearnt, trained.model.factors) == (True, 4)
    assert trained.model.training_arrays["evidence"].sum() == pytest.approx(3 * 1500, rel=0.01)


def test_the_level_is_that_of_the_rows_that_are_asked_for(first):
    hour = pa.concat_tables([planted(2000, seed=1), risen := without_non_clicks(planted(2000, seed=2), 2)])
    model = prepared(hour, first).train(level_from=2000).model
    assert figures_of(model, risen).predicted_over_observed == pytest.approx(1, abs=0.02)


def test_the_data_chooses_to_forget_faster_when_appeals_change_every_hour():
    random = np.random.default_rng(0)

    def hour(appeals):
        ad = random.integers(40, size=2000)
        return pa.table({"click": random.random(2000) < 0.5 + appeals[ad], "ad": ad})

    appeals = np.repeat([-0.3, 0.3], 20)
    first = model_of(hour(appeals), 0)
    steady, changed = (model_of(hour(each), init=first) for each in (appeals, random.permutation(appeals)))
    assert changed.about["drift"] > 10 * first.about["drift"] >= 10 * steady.about["drift"]


def test_a_model_without_factors_gains_them_once_they_pay():
    short = model_of(planted(25))
    assert short.factors == 0
    assert model_of(planted(3000, seed=1), init=short).factors == 8
    linear = model_of(planted(1000), 0)
    assert [model_of(planted(2000, seed=1), k, init=linear).factors for k in (None, 4)] == [0, 4]


def test_factors_can_be_dropped_and_an_imported_model_keeps_its_own(first):
    hour = planted(500, seed=1)
    assert model_of(hour, 0, init=first).factors == 0
    model = model_of(hour, init=Model.build(first.w0, first.w, first.V, first.vocabulary))
    assert figures_of(model, LATER).log_loss < 1.05 * figures_of(first, LATER).log_loss


def test_libsvm_rows_keep_the_features_that_the_new_log_lacks(tmp_path):
    def write(rows):
        lines = (f"{r['click']} {r['user'][1:]}:1 {100 + r['ad']}:1 500:{100 * r['price']}\n" for r in rows)
        (tmp_path / "log").write_text("".join(lines))
        return tmp_path / "log"

    old = model_of(write(planted_rows(3000)))
    new = model_of(write(row for row in planted_rows(500, seed=1) if row["ad"] < 4), init=old)
    later = write(planted_rows(3000, seed=2))
    assert figures_of(new, later).log_loss < 1.01 * figures_of(old, later).log_loss


def test_a_model_that_recorded_less_asks_about_other_columns(first):
    """Release 0.1.0 recorded no evidence, and not what it ignored."""
    keys = "trainer", "label", "log_rows", "epochs", "v_penalty", "w_step", "v_step"
    old = Model.build(first.w0, first.w, first.V, first.vocabulary, about={key: first.about[key] for key in keys})
    hour = planted(300, seed=1)
    hour = hour.append_column("slot", [np.arange(300) % 3 + hour["click"].to_numpy()])
    with pytest.raises(InputError, match=r"no field for 'slot'.*--ignore.*--trust"):
        prepared(hour, old)
    model = model_of(hour, init=old, ignore=["slot"])
    assert figures_of(model, LATER).log_loss < 1.01 * figures_of(first, LATER).log_loss
    assert ("slot", "category") in model_of(hour, init=old, trust=["slot"]).fields()


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Model.build(0, [1], [[1]], ["site=a"]), "none of the fields"),
        (lambda: Model.build(0, [1], [[1]], ["ad=1"], about={"w_step": "long"}), "w_step"),
    ],
)
def test_a_model_that_cannot_be_continued_says_why(make, reason):
    with pytest.raises(InputError, match=reason):
        prepared(planted(100), make())


def drifting_hours(count, rows=1000):
    """Sites change their appeal, and each hour three ads start and three that have run for ten hours end."""
    random = np.random.default_rng(0)
    sites, ads = random.normal(0, 0.6, 20), random.normal(0, 0.8, 3 * count + 30)
    for hour in range(count):
        sites = 0.97 * sites + random.normal(0, 0.15, 20)
        site, ad = random.integers(20, size=rows), 3 * hour + random.integers(30, size=rows)
        click = random.random(rows) < 1 / (1 + np.exp(1 - sites[site] - ads[ad]))
        yield pa.table({"click": click, "site": site, "ad": ad})


def test_under_drift_the_chain_beats_one_training_and_its_size_levels_off():
    hours = list(drifting_hours(102))
    once = model = model_of(hours[0], 0)
    sizes, losses = [], []
    for hour, following in itertools.pairwise(hours[1:]):
        model = model_of(hour, init=model)
        sizes.append(model.row_count)
        losses.append([figures_of(each, following).log_loss for each in (model, once)])
    chained, stale = np.mean(losses, axis=0)
    assert chained < 0.92 * stale
    assert sizes[-1] <= 1.02 * sizes[-21], "60 ads have started since"
    assert model.vocabulary.find("ad=40") < 0 <= model.vocabulary.find("ad=240")
