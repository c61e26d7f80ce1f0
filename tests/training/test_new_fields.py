"""Callers may send any key. Only one that is common and that lowers the loss becomes a field."""

import numpy as np
import pyarrow as pa
import pytest

from tests.training.clicks import model_of, planted_rows, prepared

RANDOM = np.random.default_rng(0)
HOUR = pa.Table.from_pylist(planted_rows(2000, seed=1))
CLICKS = HOUR["click"].to_numpy()
TELLING = np.where(RANDOM.random(2000) < 0.3 + 0.4 * CLICKS, "2", "1")


@pytest.fixture(scope="module")
def first():
    return model_of(pa.Table.from_pylist(planted_rows(3000)))


def with_columns(log, **columns):
    return pa.table({**dict(zip(log.column_names, log.columns, strict=True)), **columns})


def test_junk_keys_become_no_fields_and_share_a_line_of_the_report(first):
    junk = {f"junk{size}": RANDOM.integers(size, size=2000) for size in range(1, 41)}
    rare = {f"rare{row}": np.where(np.arange(2000) // 10 == row, TELLING, "") for row in range(20)}
    hour = prepared(with_columns(HOUR, **junk, **rare, copy=HOUR["ad"], weather=TELLING), first)
    assert [field.name for field in hour.train().model.fields()] == ["user", "ad", "price", "weather"]
    assert list(hour.changes) == ["weather", "junk1", "rare0"]
    assert "under 1% of the rows" in hour.changes["rare0"]
    assert "a new field" in prepared(with_columns(HOUR, **junk), first, trust=["junk3"]).changes["junk3"]


def test_a_key_that_only_tells_the_time_is_no_field(first):
    is_late = np.arange(2000) >= 1000
    hour = with_columns(HOUR, late=np.where(is_late, "yes", "")).filter(~is_late | (CLICKS == 1) | (TELLING == "2"))
    assert "does not lower" in prepared(hour, first, accept_shift=True).summaries["late"]


def test_a_field_that_matters_only_in_pairs_is_found(first):
    """Odd ads do better on tablets, and even ads elsewhere."""
    user, ad, is_tablet = RANDOM.integers(10, size=4000), RANDOM.integers(8, size=4000), RANDOM.random(4000) < 0.5
    margins = np.where((user + ad) % 2, -2.5, 0.5) + np.where(is_tablet == ad % 2, 1, -1)
    clicks = RANDOM.random(4000) < 1 / (1 + np.exp(-margins))
    hour = pa.table({"click": clicks, "user": [f"u{each}" for each in user], "ad": ad, "tablet": is_tablet})
    assert "a new field" in prepared(hour, first).summaries["tablet"]


@pytest.mark.parametrize(("name", "marks"), [("Bid", {}), ("cpc", {"_bid_field": ["cpc", ""] * 1000})])
def test_a_catalogs_bid_is_no_field_unless_the_model_has_it(first, name, marks):
    plain = with_columns(HOUR, **{name: TELLING})
    joined = with_columns(plain, _p_click=np.full(2000, 0.3), **marks)
    for init in (None, first):
        assert "it is the ad's bid" in prepared(joined, init).summaries[name]
    assert "a new field" in prepared(joined, first, trust=[name]).summaries[name]
    assert prepared(joined, model_of(plain[:500], 0)).summaries[name].startswith("categories")


def test_a_callers_key_that_looks_like_a_weight_does_not_stop_a_joined_log(first):
    hour = prepared(with_columns(HOUR, count=TELLING, _p_click=np.full(2000, 0.3)), first)
    assert "'count' looks like a weight" in hour.notes[0]
