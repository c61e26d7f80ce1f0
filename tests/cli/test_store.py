import os
import re
from pathlib import Path

import pytest

import fmserve
from fmserve.catalog.catalog import Catalog
from fmserve.errors import InputError, StoreError
from fmserve.registry.publishing import load_release
from fmserve.store import open_store
from tests.cli.commands import build_model, live_version, publish_ads, run, run_suggested, save_model
from tests.redis_server import RedisServer
from tests.store.places import publish
from tests.support import call_fmserve, run_fmserve


def test_a_rollback_stops_the_next_job_until_someone_activates(tmp_path):
    first, second, third = (save_model(tmp_path, weight) for weight in (1, 2, 3))
    with RedisServer(password="secret") as server:
        environment = os.environ | {"FMSERVE_STORE": server.url}
        run("publish", first, "--store", server.url)
        published = call_fmserve("publish", second, env=environment)
        rolled_back = run_fmserve("rollback", env=environment)
        held = call_fmserve("publish", third, env=environment, check=False)
        assert live_version(server.url) == first.stem
        activated = call_fmserve("activate", third.stem[:6], env=environment)
        assert live_version(server.url) == third.stem
        helped = run_fmserve("versions", "--help", env=environment)

    results = published, rolled_back, held, activated
    assert [result.stdout for result in results] == [f"{path.stem}\n" for path in (second, first, third, third)]
    assert held.returncode == 1
    assert f"holds the store at {first.stem}" in held.stderr
    assert f"fmserve activate {third.stem}\n" in held.stderr
    assert not any("secret" in result.stdout + result.stderr for result in (*results, helped))


def test_versions_marks_what_an_operator_must_know(tmp_path, capsys):
    run("versions", "--store", tmp_path)
    assert "holds no models" in capsys.readouterr().err
    store = open_store(str(tmp_path))
    for version in "abc":
        publish(store, version, negative_rate=0.25)
    store.rollback()
    (tmp_path / "models/versions/c.fm").unlink()
    run("versions", "--store", tmp_path)
    shown = capsys.readouterr()
    rows = [re.split(r"  +", line) for line in shown.out.splitlines()[1:]]
    assert [(version, *rest) for version, _, *rest in rows] == [
        ("c", "1.0 kB", "0.25", "rolled back, damaged"),
        ("b", "1.0 kB", "0.25", "live, held"),
        ("a", "1.0 kB", "0.25", "previous"),
    ]
    assert "The store is held" in shown.err


def test_versions_are_managed_without_numba_or_redis(tmp_path):
    for version in "ab":
        publish(open_store(str(tmp_path)), version)
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    for command, shown in (["rollback"], "a\n"), (["versions"], "live, held"), (["activate", "b"], "b\n"):
        result = run_fmserve(*command, "--store", tmp_path, env=environment)
        imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
        assert shown in result.stdout
        assert imported & {"typer", "numba", "redis", "obstore"} == {"typer"}


def test_versions_tells_models_and_trials_apart(store, capsys):
    with open_store(store) as default:
        for name in "default", "cvr", "old":
            publish(default.of("models", name), name)
        publish(default, "next", activate=False)
        default.start_trial("next", 0.05)
    run("retire", "old")
    capsys.readouterr()
    run("versions")
    rows = [re.split(r"  +", line) for line in capsys.readouterr().out.splitlines()]
    assert [(row[0], row[1], row[-1]) for row in rows] == [
        ("NAME", "VERSION", "STATUS"),
        ("cvr", "cvr", "live"),
        ("default", "next", "trial 5%"),
        ("default", "default", "live"),
        ("old", "old", "retired"),
    ]
    run("versions", "--name", "cvr")
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["VERSION", "cvr"]
    with pytest.raises(StoreError, match=r"no model called ctr. It has: cvr, default, old"):
        run("versions", "--name", "ctr")


def test_suggested_commands_work_as_they_are_shown(tmp_path, capsys):
    store = tmp_path / "my store"
    first, second, third = (save_model(tmp_path, weight) for weight in (1, 2, 3))
    named = ["--name", "cvr", "--store", store]
    run("publish", first, "--store", store)
    for path in first, second:
        run("publish", path, *named)
    run("rollback", *named)
    with pytest.raises(StoreError) as held:
        run("publish", third, *named)
    run_suggested(str(held.value))
    assert (live_version(store), live_version(store, "cvr")) == (first.stem, third.stem)

    run("retire", "cvr", "--store", store)
    assert live_version(store, "cvr") is None
    run_suggested(capsys.readouterr().err)
    run("trial", second.stem[:6], "--share", 0.1, *named)
    run_suggested(capsys.readouterr().err)
    assert f"The trial of {second.stem} has ended" in capsys.readouterr().err
    assert live_version(store, "cvr") == third.stem


@pytest.mark.parametrize("words", [[], ["a"], ["--share", "0.1"], ["a", "--stop"], ["--stop", "--share", "0.1"]])
def test_a_trial_is_either_started_or_stopped(store, words):
    with pytest.raises(InputError, match="either a VERSION and --share, or --stop"):
        run("trial", *words)


def test_a_trial_passes_the_guards_of_publish(store, capsys):
    fmserve.publish(build_model(1, about={"label": "click"}), store)
    publish_ads(store, [{"ad": "good", "size": "300x250"}])
    refused = {
        "it predicts 'sale'": build_model(2, about={"label": "sale"}),
        "negative rate": build_model(2, negative_rate=0.5),
        "none of the fields": build_model(2, ["city=a", "city=b"]),
        "does not suit": build_model(2, ["ad=good", "size"]),
    }
    for reason, model in refused.items():
        with pytest.raises(StoreError, match=f"gets no trial: .*{reason}"):
            run("trial", fmserve.publish(model, store, activate=False), "--share", 0.1)
    run("trial", version := fmserve.publish(build_model(2), store, activate=False), "--share", 0.1)
    run("activate", version)
    assert f"The trial of {version} has ended" in capsys.readouterr().err


def test_a_catalog_stops_no_rollback_or_activation_but_is_named(store, capsys):
    numeric = fmserve.publish(build_model(1, ["ad=good", "size"]), store)
    fmserve.publish(build_model(2, ["ad=good", "size=300x250"]), store)
    sized = publish_ads(store, [{"ad": "good", "size": "300x250"}])
    warning = f"the live catalog {sized} does not suit {numeric}"
    run("rollback")
    assert warning in capsys.readouterr().err
    assert live_version(store) == numeric
    publish_ads(store, [{"ad": "good", "size": 1}])
    run("activate", numeric)
    assert "warning" not in capsys.readouterr().err
    run("activate", sized, "--catalog")
    assert warning in capsys.readouterr().err


@pytest.mark.parametrize("content", [None, "garbled"])
def test_a_lost_index_stops_no_pause_or_rollback_and_lifts_no_check(store, tmp_path, content, monkeypatch):
    def lose_index():
        index = Path(store) / "models/index.json"
        index.write_text(content) if content else index.unlink()

    good = fmserve.publish(build_model(1), store)
    for ads in "abcd", "abcde":
        publish_ads(store, [{"ad": ad} for ad in ads])
    lose_index()
    with pytest.raises(StoreError, match="is not a demo"):
        run("demo")
    with pytest.raises(StoreError, match="would drop 4 of the 5"):
        publish_ads(store, [{"ad": "a"}])
    for command in ["catalog", "--remove", "a"], ["rollback", "--catalog"]:
        lose_index()
        run(*command)
    with open_store(store, "catalogs") as catalogs:
        assert (len(load_release(Catalog, catalogs, catalogs.state().live)), fmserve.paused_ads(store)) == (4, ["a"])

    lose_index()
    monkeypatch.setattr("fmserve.registry.gate.why_worse", lambda new, live, *_: live and f"{live.version} is better")
    with pytest.raises(StoreError, match=f"{good} is better"):
        run("publish", save_model(tmp_path, 0.5), "--gate", "clicks.csv")


def test_python_switches_catalogs_and_an_unsuited_one_is_named_after_an_update_too(store, capsys, caplog):
    numeric = fmserve.publish(build_model(1, ["ad=good", "size"]), store)
    fmserve.publish(build_model(2, ["ad=good", "size=300x250"]), store)
    first, second = (publish_ads(store, [{"ad": ad, "size": "300x250"} for ad in ads]) for ads in ("abc", "abcd"))
    assert fmserve.rollback(store, catalog=True) == first
    assert fmserve.activate(second[:6], store, catalog=True) == second
    assert not caplog.text
    for change in (
        lambda: fmserve.rollback(store),
        lambda: fmserve.activate(numeric, store),
        lambda: fmserve.update_catalog(Catalog.of_records([{"ad": "a", "size": 1}], "ad"), store),
    ):
        caplog.clear()
        change()
        assert f"does not suit {numeric}" in capsys.readouterr().err + caplog.text
