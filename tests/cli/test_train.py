import csv
import gzip
import json

import numpy as np
import pytest
from typer.testing import CliRunner

from fmserve.api.stores import activate
from fmserve.cli.main import app
from fmserve.errors import InputError
from fmserve.models.model import Model
from fmserve.registry.publishing import publish
from fmserve.store import open_store
from tests.servers import Server
from tests.support import need_shared, run_fmserve
from tests.training.clicks import planted_rows, write_csv
from tests.training.test_trainer import CRITEO, NUMBERS


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("training") / "log.csv", planted_rows(2000))


@pytest.fixture(scope="module")
def model(log):
    run("train", log, "-o", log.with_name("model.fm"), "--numeric", "price")
    return log.with_name("model.fm")


def test_another_process_trains_the_same_bytes_and_says_what_it_did(log, model, tmp_path):
    result = run_fmserve("train", log, "-o", tmp_path / "again.fm", "--numeric", "price", "--label", "click")
    assert (tmp_path / "again.fm").read_bytes() == model.read_bytes()
    assert result.stdout == ""
    for words in ("2,000 rows", "categories: 10", "buckets", "Negative rate 1", "last 600 rows", "logistic regression"):
        assert words in result.stderr


def test_evaluate_agrees_with_score_and_draws(log, model, tmp_path):
    p = np.array(run("score", model, log).stdout.split(), float)
    clicks = np.array([row["click"] for row in planted_rows(2000)])
    figures = json.loads(run("evaluate", model, log, "--json", "--plot", tmp_path / "plot.png").stdout)
    assert figures["log_loss"] == pytest.approx(-np.log(np.where(clicks, p, 1 - p)).mean())
    assert f"{figures['auc']:.4f}" in run("evaluate", model, log).stdout
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_several_logs_go_on_from_a_store_and_are_measured_by_a_column(model, tmp_path):
    publish(model, tmp_path / "store")
    logs = [write_csv(tmp_path / f"{seed}.csv", planted_rows(300, seed)) for seed in (1, 2)]
    said = run("train", *logs, "-o", tmp_path / "next.fm", "--init", tmp_path / "store").stderr
    for words in ("600 rows", "has learnt none", "matter most", "new model", "previous model", "as before"):
        assert words in said
    assert "categories" not in said, "no field has changed"
    shown = run("evaluate", tmp_path / "next.fm", *logs, "--by", "user").stdout
    assert all(f'"u{user}"' in shown for user in range(10))


def test_the_label_and_columns_default_to_those_of_training(tmp_path):
    log, model = write_csv(tmp_path / "log", planted_rows(500), header=False), tmp_path / "model.fm"
    options = ["--columns", "won,user,ad,price", "--label", "won", "--ignore", "price", "--negative-rate", 0.5]
    run("train", log, "-o", model, "--factors", 0, *options)
    assert Model.load(model).V.shape[1] == 0
    assert "give --negative-rate 0.5" in run("evaluate", model, log).stderr
    figures = json.loads(run("evaluate", model, log, "--json", "--negative-rate", 0.5).stdout)
    assert figures["predicted_over_observed"] == pytest.approx(1, abs=0.02)


def test_a_failure_leaves_files_as_they_were(log, model, tmp_path):
    before = log.read_bytes(), model.read_bytes()
    (tmp_path / "bad.csv").write_bytes(before[0] + b"maybe,u1,1,1\n")
    for arguments, message in [
        (("train", tmp_path / "bad.csv", "-o", model, "--numeric", "price"), "line 2002"),
        (("train", log, "-o", log), "overwrite"),
        (("train", log, "-o", tmp_path / "no" / "model.fm"), "a folder that exists"),
        (("train", log, "-o", model, "--negative-rate", "nan"), "above 0 and at most 1"),
        (("evaluate", model, log, "--plot", log), ".png, .svg or .pdf"),
    ]:
        with pytest.raises(InputError, match=message):
            run(*arguments)
    assert (log.read_bytes(), model.read_bytes()) == before


def test_the_gate_keeps_a_worse_model_from_going_live(log, model, tmp_path):
    run("train", log, "-o", tmp_path / "linear.fm", "--numeric", "price", "--factors", 0)
    live = publish(model, tmp_path / "store")
    later = write_csv(tmp_path / "later.csv", planted_rows(1000, seed=1))
    result = run_fmserve("publish", tmp_path / "linear.fm", "--store", tmp_path / "store", "--gate", later, check=False)
    assert result.returncode == 1
    assert "log loss" in result.stderr
    with open_store(str(tmp_path / "store")) as store:
        assert store.state().live.version == live


@pytest.fixture(scope="module")
def server(log, model):
    need_shared("clicks")
    publish(model, log.with_name("served"))
    with Server(log.with_name("served")) as server:
        yield server


@pytest.mark.parametrize("name", ["avazu/test.csv.gz", "criteo/test.tsv.gz", "frappe/test.csv.gz"])
def test_score_equals_the_server_on_real_rows(name, server, log, tmp_path):
    is_criteo = name.startswith("criteo")
    options = ["--columns", ",".join(CRITEO), "--numeric", ",".join(NUMBERS)] if is_criteo else []
    with gzip.open(need_shared(f"clicks/{name}"), "rt") as file:
        (tmp_path / "head").write_text("".join(lines := file.readlines()[:3000]))
    run("train", tmp_path / "head", "-o", tmp_path / "model.fm", *options)
    offline = np.array(run("score", tmp_path / "model.fm", tmp_path / "head").stdout.split(), float)

    rows = list(csv.DictReader(lines, CRITEO, delimiter="\t") if is_criteo else csv.DictReader(lines))
    typed = [
        {key: int(cell) if key in NUMBERS or name.startswith("frappe") else cell for key, cell in row.items() if cell}
        for row in rows
    ]
    store = log.with_name("served")  # Its live model has other fields, so `publish` alone would not replace it.
    assert activate(publish(tmp_path / "model.fm", store, activate=False), store) == server.reload()
    for candidates in (rows, typed):
        assert np.abs(server.predict(candidates=candidates)["p_click"] - offline).max() < 1e-6
