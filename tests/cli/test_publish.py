from pathlib import Path

import pytest

from fmserve.errors import InputError, StoreError
from fmserve.store import open_store
from tests.cli.commands import live_version, publish_ads, run, save_model


@pytest.fixture
def log(tmp_path):
    """`good` is clicked 73 times in 100 and `bad` 27, which is what a weight of 1 predicts."""
    rows = 5 * (["1,good", "0,bad"] * 73 + ["0,good", "1,bad"] * 27)
    (tmp_path / "log.csv").write_text("\n".join(["click,ad", *rows]))
    return tmp_path / "log.csv"


def test_no_activate_is_not_a_failure(tmp_path, store, capsys):
    path = save_model(tmp_path, 1)
    run("publish", path, "--no-activate")
    shown = capsys.readouterr()
    assert shown.out == f"{path.stem}\n"
    assert "not live" in shown.err
    assert live_version(store) is None


def test_the_gate_stores_a_worse_model_and_activates_a_better_one(tmp_path, store, log, capsys):
    fair, worse, better = (save_model(tmp_path, weight) for weight in (0.5, -1, 1))
    run("publish", fair, "--gate", log)
    assert "passed the gate against predicting the average" in capsys.readouterr().err
    with pytest.raises(StoreError, match=f"not live: .*log loss.*fmserve activate {worse.stem}"):
        run("publish", worse, "--gate", log)
    assert capsys.readouterr().out == f"{worse.stem}\n"
    assert open_store(store).state().find(worse.stem)
    assert live_version(store) == fair.stem
    with pytest.raises(StoreError, match=r"gets no trial: .*log loss"):
        run("trial", worse.stem, "--share", 0.1)
    run("publish", better, "--gate", log)
    assert live_version(store) == better.stem


@pytest.mark.parametrize("over_the_demo", [False, True])
def test_a_first_model_must_beat_the_average(tmp_path, store, log, over_the_demo):
    if over_the_demo:
        run("publish", save_model(tmp_path, -3, demo=True))
    with pytest.raises(StoreError, match="the average's"):
        run("publish", save_model(tmp_path, -1), "--gate", log)


def test_the_gate_takes_its_log_as_sampled_only_when_told(tmp_path, store, log):
    sampled = save_model(tmp_path, 1, negative_rate=0.1)
    with pytest.raises(StoreError, match="log loss"):
        run("publish", sampled, "--gate", log)
    run("publish", sampled, "--gate", log, "--gate-negative-rate", 0.1)
    assert open_store(store).state().live.gate_objection is None
    with pytest.raises(InputError, match="--gate, which is not given"):
        run("publish", sampled, "--gate-negative-rate", 0.1)


def test_a_gate_that_cannot_compare_lets_only_a_repair_through(tmp_path, store, log):
    live, new = (save_model(tmp_path, weight) for weight in (0.5, 1))
    with pytest.raises((FileNotFoundError, InputError), match=r"misspelt\.csv"):
        run("publish", live, "--gate", tmp_path / "misspelt.csv")
    run("publish", live)
    Path(store, "models/versions", live.name).unlink()
    with pytest.raises(StoreError, match="the gate cannot read the live model"):
        run("publish", new, "--gate", log)
    run("publish", live, "--gate", log)
    assert Path(store, "models/versions", live.name).read_bytes() == live.read_bytes()


def test_a_damaged_live_model_is_named_and_does_not_stop_its_successor(tmp_path, store, capsys):
    live, new = (save_model(tmp_path, weight) for weight in (0.5, 1))
    run("publish", live)
    Path(store, "models/versions", live.name).unlink()
    run("publish", new)
    assert "not checked against the live model" in capsys.readouterr().err
    assert live_version(store) == new.stem


def test_the_demos_catalog_goes_and_comes_back_with_the_demo(tmp_path, store, capsys):
    run("publish", save_model(tmp_path, 1, demo=True, about={"label": "click"}))
    ads = publish_ads(store, [{"ad": "good", "size": "large"}], demo=True)
    real = save_model(tmp_path, 2, names=["size", "city=a"], about={"label": "sale"})
    run("publish", real, "--name", "cvr")
    assert open_store(store).snapshot().catalogs.live.version == ads
    run("publish", real)
    assert "The demo's catalog was withdrawn" in capsys.readouterr().err
    assert open_store(store).snapshot().catalogs.live is None
    run("rollback")
    assert open_store(store).snapshot().catalogs.live.version == ads


def test_a_model_that_is_only_read_may_be_a_store(tmp_path, store, capsys):
    path = save_model(tmp_path, 1)
    run("publish", path, "--name", "cvr")
    run("publish", store, "--name", "cvr", "--store", tmp_path / "other")
    assert live_version(tmp_path / "other", "cvr") == path.stem
    capsys.readouterr()
    run("inspect", path)
    of_the_file = capsys.readouterr().out
    run("inspect", store, "--name", "cvr")
    assert capsys.readouterr().out == of_the_file
    with pytest.raises(StoreError, match=r"no live model called default. It has: cvr"):
        run("inspect", store)
    with pytest.raises(StoreError, match="neither a model file nor a store"):
        run("inspect", tmp_path)
