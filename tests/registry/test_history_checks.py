"""What `train --init` and `publish` make of outages, rollbacks, slow jobs and a gate's log that has been learnt."""

import numpy as np
import pyarrow as pa
import pytest

import fmserve
from fmserve.errors import InputError, StoreError
from fmserve.store import open_store
from tests.cli.commands import live_version, run

RATES = np.linspace(0.1, 0.3, 8)


def hour(number, factor=1.0, rows=3000):
    """As `join` writes it."""
    random = np.random.default_rng(number)
    ads = random.integers(8, size=rows)
    times = (number * 3600 + np.sort(random.uniform(0, 3600, rows))) * 1e6
    columns = {"_id": [f"{number}-{row}" for row in range(rows)], "_p_click": RATES[ads]}
    clicks = random.random(rows) < factor * RATES[ads]
    return pa.table(
        {**columns, "_time": pa.array(times.astype(int), pa.timestamp("us", "UTC")), "click": clicks, "ad": ads}
    )


@pytest.fixture(scope="module")
def chain():
    models = [fmserve.train(hour(1), factors=0)]
    for number in (2, 3):
        models.append(fmserve.train(hour(number), init=models[-1]))
    return models


@pytest.fixture(scope="module")
def halved(chain):
    return fmserve.train(hour(4, 0.5), init=chain[0], accept_shift=True)


@pytest.mark.parametrize("factor", [0.5, 2])
def test_a_warm_start_stops_at_a_shift_until_it_is_allowed(chain, factor):
    with pytest.raises(InputError, match=r"past --max-shift 1\.3.*--accept-shift"):
        fmserve.train(hour(4, factor), init=chain[0])
    assert fmserve.train(hour(4, factor), init=chain[0], max_shift=2.5).version != chain[0].version


def test_neither_a_small_move_nor_chance_nor_the_demo_stops_a_warm_start(chain):
    fmserve.train(hour(4, 0.85), init=chain[0])
    fmserve.train(hour(4, 0.7, rows=100), init=chain[0])
    names = [f"ad={ad}" for ad in range(8)]
    fmserve.train(hour(4), init=fmserve.Model.build(2, np.zeros(8), np.zeros((8, 0)), names, demo=True))


def test_rows_that_were_learnt_do_not_hide_a_shift_in_the_rest(chain):
    with pytest.raises(InputError, match="--max-shift"):
        fmserve.train(pa.concat_tables([hour(1), hour(2), hour(3), hour(4, 0.5)]), init=chain[2])


@pytest.mark.parametrize("limit", [1, 0.5, float("nan")])
def test_the_limit_is_a_factor_above_1(chain, tmp_path, limit):
    with pytest.raises(InputError, match="--max-shift is a factor above 1"):
        fmserve.publish(chain[0], tmp_path, max_shift=limit)


@pytest.mark.parametrize("has_gate", [False, True])
def test_a_shifted_model_waits_although_the_gates_log_is_shifted_too(chain, halved, tmp_path, has_gate):
    gate = hour(5, 0.5) if has_gate else None
    fmserve.publish(chain[0], tmp_path)
    with pytest.raises(fmserve.NotActivatedError, match="mean score" if has_gate else "learnt a click rate"):
        fmserve.publish(halved, tmp_path, gate=gate)
    with pytest.raises(StoreError, match=r"gets no trial: .*--accept-shift"):
        run("trial", halved.version, "--share", 0.1, "--store", tmp_path)
    assert fmserve.publish(halved, tmp_path, gate=gate, accept_shift=True) == live_version(tmp_path)


def test_accepting_a_shift_does_not_overrule_the_gate(chain, halved, tmp_path):
    fmserve.publish(chain[0], tmp_path)
    with pytest.raises(fmserve.NotActivatedError, match="log loss"):
        fmserve.publish(halved, tmp_path, gate=hour(5), accept_shift=True)


def test_a_rollback_sticks_until_a_person_activates_what_it_holds_back(chain, tmp_path):
    first, bad, child = chain
    for model in (first, bad):
        fmserve.publish(model, tmp_path)
    fmserve.activate(fmserve.rollback(tmp_path), tmp_path)
    grandchild = fmserve.train(hour(4), init=child)
    for model in (bad, child, grandchild):
        with pytest.raises(fmserve.NotActivatedError, match="was rolled back"):
            fmserve.publish(model, tmp_path, gate=hour(5))
    fmserve.activate(child.version, tmp_path)
    assert fmserve.publish(grandchild, tmp_path) == live_version(tmp_path)


def test_an_ancestor_does_not_replace_the_live_model_but_may_have_a_trial(chain, tmp_path):
    fmserve.publish(chain[2], tmp_path)
    with pytest.raises(fmserve.NotActivatedError, match="comes from it"):
        fmserve.publish(chain[0], tmp_path)
    run("trial", chain[0].version, "--share", 0.1, "--store", tmp_path)
    with open_store(str(tmp_path)) as store:
        assert store.state().trial.version == chain[0].version
        assert 3.99 * 3600 < store.state().live.learnt_until < 4 * 3600


@pytest.mark.parametrize("dropped", [[], ["_id", "_time", "_p_click"]])
def test_the_gate_leaves_out_rows_that_the_model_has_learnt(tmp_path, dropped):
    learnt, later = (hour(number).drop_columns(dropped) for number in (1, 2))
    model = fmserve.train(learnt, factors=0)
    with pytest.raises(fmserve.NotActivatedError, match="has learnt 3,000 of the 3,000 rows"):
        fmserve.publish(model, tmp_path, gate=learnt)
    with pytest.raises(fmserve.NotActivatedError, match="on 3,000 rows"):
        fmserve.publish(model, tmp_path, gate=pa.concat_tables([learnt, hour(2, 0.3).drop_columns(dropped)]))
    fmserve.publish(model, tmp_path, gate=pa.concat_tables([learnt, later]))
