"""What callers send changes from hour to hour. The loop must follow it, and must not stop for it."""

import numpy as np
import pyarrow as pa
import pytest

from fmserve.errors import InputError
from fmserve.models.model import Model
from fmserve.registry.gate import why_worse
from tests.training.clicks import figures_of, model_of, prepared


def log_of(rates, count=400):
    """Each value of `v` is clicked at its rate."""
    rows = [(value, at < rate * count) for value, rate in rates.items() for at in range(count)]
    values, clicks = zip(*(rows[at] for at in np.random.default_rng(0).permutation(len(rows))), strict=True)
    return pa.table({"click": clicks, "v": values})


def with_column(log, name, cells):
    return log.append_column(name, pa.array([cells[at % len(cells)] for at in range(len(log))]))


def scores(model, *values):
    return model.predict(candidates=[{"v": value} for value in values]).tolist()


@pytest.mark.parametrize(
    ("old", "other", "new"),
    [("1.1", "1.2", "1.10"), ("1.10", "1.2", "1.1"), ("07", "08", "7"), ("", "gold", "None")],
)
def test_a_spelling_that_becomes_a_value_of_its_own_gets_a_row(old, other, new):
    first = model_of(log_of({old: 0.1, other: 0.3}), 0)
    assert scores(first, new) == scores(first, old)
    model = model_of(log_of({old: 0.1, other: 0.3, new: 0.6}), init=first, accept_shift=True)
    assert scores(model, old, new) == pytest.approx([0.1, 0.6], abs=0.07)


def test_a_log_that_respells_a_value_keeps_its_row_and_both_spellings():
    model = model_of(log_of({"1.10": 0.1, "2.50": 0.5}), 0)
    for _ in range(2):
        model = model_of(log_of({"1.1": 0.1, "2.5": 0.5}, 50), init=model)
    assert model.row_count == 4
    assert scores(model, "1.10") == scores(model, 1.1)


def test_values_that_an_imported_model_grouped_stay_together():
    imported = Model.build(-1, [-1, 1], [[0], [0]], {"v=fr": 0, "v=de": 0, "v=us": 1})
    model = model_of(log_of({"fr": 0.1, "de": 0.1, "us": 0.5}), init=imported)
    assert scores(model, "fr") == scores(model, "de")


def test_a_value_that_a_warm_start_adds_gets_its_spellings_too():
    first = model_of(log_of({"07": 0.1, "08": 0.3}), 0)
    model = model_of(log_of({"07": 0.1, "08": 0.3, "09": 0.6}), init=first, accept_shift=True)
    assert scores(model, 7, 8, 9) == scores(model, "07", "08", "09")


def test_several_numbers_in_a_row_are_learnt_as_the_server_scores_them():
    floors = [[0.5], [0.5, 7.5], [], [7.5], None, [3.5, None], [7.5, 7.5, 0.5]]
    log = with_column(log_of({"a": 0.1, "b": 0.4}), "floor", floors)
    again = prepared(log, model_of(log, 0, numeric=["floor"]))
    model, rows = again.train().model, again.dataset.rows
    assert again.is_learnt.all()
    margins = model.w0 + np.add.reduceat(model.w[rows.features], rows.starts[:-1])
    assert model.predict(candidates=log.drop_columns("click").to_pylist()) == pytest.approx(1 / (1 + np.exp(-margins)))
    assert figures_of(model, log).predicted_over_observed == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("name", "cells", "advice"),
    [("floor", np.arange(1, 2000) / 2048, "--numeric"), ("a=b", ["x", "y"], "Rename"), ("", ["x", "y"], "Rename")],
)
def test_a_new_column_that_cannot_be_learnt_stops_only_a_first_training(name, cells, advice):
    log = log_of({"a": 0.1, "b": 0.4}, 600)
    with pytest.raises(InputError, match=advice):
        prepared(with_column(log, name, cells))
    hour = prepared(with_column(log, name, cells), model_of(log, 0))
    assert advice in hour.notes[0]
    assert hour.summaries[name].startswith("left out")
    assert hour.train().model.fields() == [("v", "category")]


def test_the_gate_lets_go_of_a_field_that_callers_no_longer_send():
    hour = log_of({"a": 0.1, "b": 0.4}, 30)
    live = new = model_of(with_column(hour, "weather", ["rain", "sun"]), 0)
    for step in range(100):
        live, new = new, model_of(log_of({"a": 0.1, "b": 0.4}, 31 + step), init=new)
        if len(new.fields()) == 1:
            break
    assert (len(live.fields()), len(new.fields())) == (2, 1)
    assert why_worse(new, live, hour) is None

    for other in (model_of(hour, 0), model_of(hour, init=live, ignore=["weather"])):
        assert "lacks the live model's fields 'weather'" in why_worse(other, live, hour)
        assert why_worse(other, live, with_column(hour, "_p_click", [0.1])) is None


def test_a_field_in_use_is_no_leak_for_a_testers_clicks_or_in_a_joined_log():
    rates = {"phone": 0.02, "desktop": 0.03}
    first = model_of(log_of(rates), 0)
    tested, raided = (pa.concat_tables([log_of(rates, 600), log_of({"tv": 1}, clicks)]) for clicks in (8, 40))
    assert prepared(tested, first).dataset.feature_count == 5
    with pytest.raises(InputError, match="'v' gives the label away"):
        prepared(raided, first, accept_shift=True)
    joined = with_column(raided, "_p_click", [0.1])
    assert prepared(joined, first, accept_shift=True).dataset.feature_count == 5
    with pytest.raises(InputError, match="'bought' gives the label away"):
        prepared(joined.append_column("bought", joined["click"]), first, accept_shift=True)


def test_a_joined_log_is_matched_to_fields_as_the_server_matched_it():
    log = with_column(log_of({"a": 0.1, "b": 0.5}), "site", ["x", "y"])
    model, recased = model_of(log, 0), log.rename_columns({"v": "V"})
    assert figures_of(model, recased).auc > 0.7
    assert figures_of(model, with_column(recased, "_p_click", [0.1])).auc < 0.55


def test_a_joined_log_never_inherits_a_negative_rate():
    """Its clicks may have risen by just as much as the sampling had raised the last log's."""
    log = log_of({"a": 0.1, "b": 0.5})
    sampled, joined = model_of(log, 0, negative_rate=0.25), with_column(log, "_p_click", [0.1])
    with pytest.raises(InputError, match="--negative-rate 1, or"):
        prepared(joined, sampled)
    assert prepared(joined, sampled, negative_rate=1).plan.negative_rate == 1
