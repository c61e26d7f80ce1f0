import os
import re

import pytest

from fmserve.cli import store as commands
from fmserve.errors import StoreError
from fmserve.models.model import Model
from fmserve.store import open_store
from tests.redis_server import RedisServer
from tests.store.places import publish
from tests.support import run_fmserve


def save_model(folder, weight):
    """A model by which the ad `good` is clicked more than `bad` if `weight` is positive."""
    model = Model.build(0, [weight, -weight], [[0], [0]], ["ad=good", "ad=bad"])
    model.save(folder / f"{model.version}.fm")
    return folder / f"{model.version}.fm"


def live_version(store):
    with open_store(str(store)) as opened:
        return opened.state().live.version


def test_a_rollback_stops_the_next_job_until_someone_activates(tmp_path):
    first, second, third = (save_model(tmp_path, weight) for weight in (1, 2, 3))
    with RedisServer(password="secret") as server:
        environment = os.environ | {"FMSERVE_STORE": server.url}
        commands.publish(first, server.url)
        published = run_fmserve("publish", second, env=environment)
        rolled_back = run_fmserve("rollback", env=environment)
        held = run_fmserve("publish", third, env=environment, check=False)
        assert live_version(server.url) == first.stem
        activated = run_fmserve("activate", third.stem[:6], env=environment)
        assert live_version(server.url) == third.stem
        helped = run_fmserve("versions", "--help", env=environment)

    results = published, rolled_back, held, activated
    assert [result.stdout for result in results] == [f"{path.stem}\n" for path in (second, first, third, third)]
    assert held.returncode == 1
    assert f"holds the store at {first.stem}" in held.stderr
    assert f"fmserve activate {third.stem}" in held.stderr
    assert not any("secret" in result.stdout + result.stderr for result in (*results, helped))


def test_no_activate_is_not_a_failure(tmp_path, capsys):
    path = save_model(tmp_path, 1)
    commands.publish(path, str(tmp_path), activate=False)
    shown = capsys.readouterr()
    assert shown.out == f"{path.stem}\n"
    assert "not live" in shown.err
    assert open_store(str(tmp_path)).state().live is None


def test_versions_marks_what_an_operator_must_know(tmp_path, capsys):
    commands.versions(str(tmp_path))
    assert "holds no models" in capsys.readouterr().err
    store = open_store(str(tmp_path))
    for version in "abc":
        publish(store, version, negative_rate=0.25)
    store.rollback()
    (tmp_path / "models/versions/c.fm").unlink()
    commands.versions(str(tmp_path))
    shown = capsys.readouterr()
    rows = [re.split(r"  +", line) for line in shown.out.splitlines()[1:]]
    assert [(version, *rest) for version, _, *rest in rows] == [
        ("c", "1.0 kB", "0.25", "damaged"),
        ("b", "1.0 kB", "0.25", "live, held"),
        ("a", "1.0 kB", "0.25", "previous"),
    ]
    assert "The store is held" in shown.err


def test_catalogs_are_managed_without_numba_or_redis(tmp_path):
    for version in "ab":
        publish(open_store(str(tmp_path), "catalogs"), version)
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    for command, shown in (["rollback"], "a\n"), (["versions"], "live, held"), (["activate", "b"], "b\n"):
        result = run_fmserve(*command, "--catalog", "--store", tmp_path, env=environment)
        imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
        assert shown in result.stdout
        assert imported & {"typer", "numba", "redis"} == {"typer"}


@pytest.fixture
def log(tmp_path):
    """`good` is clicked 73 times in 100 and `bad` 27, which is what a weight of 1 predicts."""
    rows = 5 * (["1,good", "0,bad"] * 73 + ["0,good", "1,bad"] * 27)
    (tmp_path / "log.csv").write_text("\n".join(["click,ad", *rows]))
    return tmp_path / "log.csv"


def test_the_gate_stores_a_worse_model_and_activates_a_better_one(tmp_path, log, capsys):
    fair, worse, better = (save_model(tmp_path, weight) for weight in (0.5, -1, 1))
    commands.publish(fair, str(tmp_path), gate=log)
    assert "nothing to compare" in capsys.readouterr().err
    with pytest.raises(StoreError, match=f"not live: .*log loss.*fmserve activate {worse.stem}"):
        commands.publish(worse, str(tmp_path), gate=log)
    assert capsys.readouterr().out == f"{worse.stem}\n"
    assert open_store(str(tmp_path)).state().find(worse.stem)
    assert live_version(tmp_path) == fair.stem
    commands.publish(better, str(tmp_path), gate=log)
    assert live_version(tmp_path) == better.stem


def test_a_gate_that_cannot_compare_lets_only_a_repair_through(tmp_path, log):
    live, new = (save_model(tmp_path, weight) for weight in (0.5, 1))
    with pytest.raises(FileNotFoundError):
        commands.publish(live, str(tmp_path), gate=tmp_path / "misspelt.csv")
    commands.publish(live, str(tmp_path))
    (tmp_path / "models/versions" / live.name).unlink()
    with pytest.raises(StoreError, match="the gate cannot read the live model"):
        commands.publish(new, str(tmp_path), gate=log)
    commands.publish(live, str(tmp_path), gate=log)
    assert (tmp_path / "models/versions" / live.name).read_bytes() == live.read_bytes()
