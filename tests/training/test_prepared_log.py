"""What `train` makes of a log's columns: averages, leaks, weights, lists and patterns."""

import numpy as np
import pyarrow as pa
import pytest

from fmserve.errors import InputError
from tests.training.clicks import figures_of, model_of, planted_rows, prepared

RANDOM = np.random.default_rng(0)
LOG = pa.Table.from_pylist(planted_rows(3000))
CLICKS = LOG["click"].to_numpy()
CHANCE = RANDOM.random(3000)


@pytest.fixture(scope="module")
def skewed():
    """Nearly every row has the same slot, whose weight and vector the other weights come to count on."""
    slot, user, ad = RANDOM.random(6000) < 0.9, RANDOM.integers(10, size=6000), RANDOM.integers(8, size=6000)
    margin = np.where(slot, 1.5 * ((user + ad) % 2) + 0.3 * (user % 3) - 2, -4)
    slots = np.where(slot, "top", "bottom").astype(object)
    slots[:2] = "", "misspelt"  # Too few to learn a row from.
    log = pa.table({"click": RANDOM.random(6000) < 1 / (1 + np.exp(-margin)), "slot": slots, "user": user, "ad": ad})
    return log, model_of(log)


@pytest.mark.parametrize("field", ["slot", "user", "ad"])
def test_an_absent_field_or_a_new_value_stands_for_the_average(skewed, field):
    log, model = skewed
    absent = log.drop_columns(field)
    for changed in (absent, absent.append_column(field, [["new"] * len(log)])):
        assert figures_of(model, changed).predicted_over_observed == pytest.approx(1, abs=0.03)


def test_a_missing_value_that_the_log_has_often_keeps_its_own_meaning():
    known = np.where(CHANCE < 0.2 + 0.5 * CLICKS, "", "yes")
    missing, given = model_of(LOG.append_column("known", [known])).predict(candidates=[{}, {"known": "yes"}])
    assert missing > 2 * given


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (1 - CLICKS, {}),
        (CLICKS * (CHANCE < 0.03), {}),
        (np.where(CLICKS * (CHANCE < 0.2), "1", np.where(CHANCE < 0.5, "0", "")), {}),
        (np.where(CLICKS, (1e6 * CHANCE).astype(int).astype(str), ""), {}),
        (CLICKS * 60 * CHANCE, {"numeric": ["price", "after"]}),
        (CLICKS + CHANCE / 2, {"numeric": ["price", "after"]}),
        (10 * CLICKS + (10 * CHANCE).astype(int), {}),
    ],
    ids=["opposite", "conversion", "two defaults", "click id", "dwell time", "noisy copy", "status"],
)
def test_a_column_that_gives_the_label_away_is_ignored_or_trusted_by_name(cells, options):
    log = LOG.append_column("after", [cells])
    with pytest.raises(InputError, match=r"column 'after' gives the label away.*--ignore.*--trust"):
        prepared(log, **options)
    assert "left out" in prepared(log, ignore=["after"], **options).summaries["after"]
    assert "left out" not in prepared(log, trust=["after"], **options).summaries["after"]


@pytest.mark.parametrize(
    "cells",
    [np.where(CHANCE < 0.9, CLICKS, 1 - CLICKS), (CHANCE < 0.3) * (1 - CLICKS), np.cumsum(CLICKS) * CLICKS == 3],
    ids=["strong", "never clicked", "one click"],
)
def test_a_strong_honest_column_passes(cells):
    assert "categories" in prepared(LOG.append_column("honest", [cells])).summaries["honest"]


def test_a_leak_that_starts_later_stops_a_warm_start():
    model = model_of(LOG[:500].append_column("flag", [CHANCE[:500] < 0.5]), 0)
    with pytest.raises(InputError, match="'flag' gives the label away"):
        prepared(LOG[500:].append_column("flag", [CLICKS[500:] == 1]), model)


def test_counted_and_weighted_rows_give_the_model_of_their_impressions():
    plain = pa.Table.from_pylist(planted_rows(20_000)).drop_columns("price")
    counted = plain.group_by(["user", "ad"], use_threads=False).aggregate([("click", "sum"), ("click", "count")])
    repeated = plain.group_by(["user", "ad", "click"], use_threads=False).aggregate([([], "count_all")])
    sampled = plain.filter((plain["click"].to_numpy() == 1) | (np.arange(20_000) % 4 == 0))
    sampled = sampled.append_column("w", [4 - 3 * sampled["click"].to_numpy()])
    expected = figures_of(model_of(plain), plain)
    for log, options in [
        (counted, {"label": "click_sum", "impressions": "click_count"}),
        (repeated, {"weight": "count_all"}),
        (sampled, {"weight": "w"}),
    ]:
        model = model_of(log, **options)
        assert [field.name for field in model.fields()] == ["user", "ad"]
        for judged in (figures_of(model, plain), figures_of(model, log)):
            assert judged.log_loss == pytest.approx(expected.log_loss, rel=0.01)
            assert judged.predicted_over_observed == pytest.approx(1, abs=0.02)


def test_one_counted_row_for_each_ad_is_enough():
    model = model_of(
        pa.table({"ad": ["a", "b", "c"], "clicks": [10, 100, 500], "shown": [10_000] * 3}), impressions="shown"
    )
    assert model.predict(candidates=[{"ad": ad} for ad in "abc"]) == pytest.approx([0.001, 0.01, 0.05], rel=0.25)


def test_a_column_named_like_a_weight_must_be_given_a_part():
    log = LOG.append_column("Weight", [(1 + 5 * CHANCE).astype(int)])
    with pytest.raises(InputError, match=r"'Weight' may say how much each row counts.*--weight"):
        prepared(log)
    assert "buckets" in prepared(log, numeric=["price", "Weight"]).summaries["Weight"]


def test_cells_under_list_give_the_model_that_lists_do():
    tags = [[f"t{tag}" for tag in RANDOM.choice(9, RANDOM.integers(4), replace=False)] for _ in range(3000)]
    cells = LOG.append_column("tags", [["::".join(row) for row in tags]])
    split, listed = model_of(cells, 0, lists=["tags:::"]), model_of(LOG.append_column("tags", [tags]), 0)
    assert split.predict({"tags": "t0::t3"}) == split.predict({"tags": ["t0", "t3"]})
    assert split.predict({"tags": "t0::t3"}) == pytest.approx(listed.predict({"tags": ["t0", "t3"]}))
    assert "--list tags." in prepared(LOG.append_column("tags", [["|".join(row) for row in tags]])).notes[0]


def test_patterns_and_the_columns_that_are_never_features():
    names = "n1", "n2", "post_a", "_id", "_time", "_model", "_version", "_p_click", "Unnamed: 0"
    log = pa.table({"click": CLICKS, "v": ['say "hi"'] * 3000, **dict.fromkeys(names, np.arange(3000) // 100)})
    ready = prepared(log, numeric=["n?", "_*"], ignore=["post_*", "n2"], factors=0)
    assert ready.train().model.fields() == [("v", "category"), ("n1", "buckets")]
    assert ready.summaries["v"] == r'categories: 1, such as "say \"hi\""'
    assert ready.dataset.split.description.startswith("the last"), "a joined log is in time order"
