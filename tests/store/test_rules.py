"""Rules that no backend has a part in, so a folder stands for all."""

from functools import partial

import pytest

from fmserve.errors import StoreError
from fmserve.store import MAX_MODELS, LiveChangedError, Trial, open_store
from fmserve.store.learning import Stretch, with_stretches, without_stretch
from fmserve.store.policy import continue_trial
from tests.store.places import FolderPlace, publish, versions


@pytest.fixture
def place(tmp_path):
    return FolderPlace(tmp_path)


@pytest.fixture
def trying(store):
    """`a` was live, `b` is, and `x` is on trial."""
    for version in "ab":
        publish(store, version)
    publish(store, "x", activate=False)
    store.start_trial("x", 0.1)
    return store


def test_only_a_new_trial_deals_afresh(trying):
    salt = trying.state().trial.salt
    assert [trying.start_trial("x", share).trial.salt for share in (0.5, 0.2)] == [salt, salt]
    assert trying.state().trial.share == 0.2
    other = trying.start_trial("a", 0.2).trial.salt
    trying.stop_trial()
    assert len({salt, other, trying.start_trial("a", 0.2).trial.salt}) == 3


@pytest.mark.parametrize(
    ("end", "live", "held"),
    [
        (lambda store: store.activate("x"), "x", False),
        (lambda store: store.activate("b"), "b", False),
        (lambda store: publish(store, "x"), "x", False),
        (lambda store: store.rollback(), "a", True),
        (lambda store: store.stop_trial(), "b", False),
    ],
)
def test_what_ends_a_trial(trying, end, live, held):
    end(trying)
    state = trying.state()
    assert (state.trial, state.live.version, state.held) == (None, live, held)


def test_a_rollback_ends_a_trial_even_with_nothing_to_go_back_to(store):
    publish(store, "a")
    publish(store, "x", activate=False)
    store.start_trial("x", 1)
    assert store.rollback().version == "a"
    assert store.state().trial is None
    with pytest.raises(StoreError, match=r"a rollback holds .* fmserve activate a"):
        store.start_trial("x", 0.1)


@pytest.mark.parametrize(
    ("version", "share", "cause"),
    [("b", 0.1, "another version than b"), ("z", 0.1, "no version"), ("a", 0.1, "damaged")]
    + [("x", share, "at most 1") for share in (0, -1, 10, float("nan"))],
)
def test_a_trial_that_cannot_run_changes_nothing(trying, place, version, share, cause):
    before = trying.snapshot()
    place.remove("a")
    with pytest.raises(StoreError, match=cause):
        trying.start_trial(version, share)
    assert trying.snapshot() == before


def test_no_guard_stops_a_trial_from_shrinking(trying):
    assert trying.start_trial("x", 0.05, lambda _: "no").trial.share == 0.05
    with pytest.raises(StoreError, match="gets no trial: no"):
        trying.start_trial("x", 0.06, lambda _: "no")


@pytest.mark.parametrize("name", ["", "CVR", "../x", "a/b", "a:b", "-a", "a b", "a\n", "é", "a" * 65])
def test_a_name_is_safe_in_a_path_a_key_and_a_command(tmp_path, name):
    with pytest.raises(StoreError, match="a model's name is"):
        open_store(str(tmp_path), "models", name)


def test_names_that_look_like_parts_of_the_layout_stay_apart(store):
    all_series = [store, store.of("catalogs"), *(store.of("models", n) for n in ("catalogs", "versions", "a-b"))]
    for size, series in enumerate(all_series):
        publish(series, "v", size)
    assert all(series.fingerprint(series.state().live) for series in all_series)


def test_names_are_limited(store):
    for n in range(MAX_MODELS):
        publish(store.of("models", f"m{n}"), "a")
    with pytest.raises(StoreError, match=f"at most {MAX_MODELS}.*retire NAME --delete"):
        publish(store, "a")
    assert publish(store.of("models", "m0"), "b").live
    assert publish(store.of("catalogs"), "a").live


def test_an_edit_lands_only_on_the_version_that_it_was_made_from_and_goes_through_a_hold(store):
    for version in "ab":
        publish(store, version, keep=3)
    with pytest.raises(LiveChangedError):
        publish(store, "c", if_live="b", progress=lambda *_: store.rollback())
    for before, version in zip("acde", "cdef", strict=True):
        assert publish(store, version, if_live=before, through_hold=True).live
    assert (store.state().held, versions(store)) == (True, list("fed"))


def test_a_rollback_undoes_the_withdrawal_of_a_catalog(store):
    store = store.of("catalogs")
    for version in "ab":
        publish(store, version)
    assert store.withdraw().version == "b"
    assert store.state().live is None
    assert store.rollback().version == "b"


def test_only_an_activation_brings_a_retired_model_back(store):
    for series, version in ((store, "a"), (store, "b"), (store.of("models", "cvr"), "c")):
        publish(series, version)
    store.retire()
    for version in "bx":
        assert "is retired. To make it live, run: fmserve activate" in publish(store, version).refusal
    with pytest.raises(StoreError, match="fmserve activate b"):
        store.rollback()
    assert store.state().live is None
    assert store.activate("x").version == "x"


@pytest.mark.parametrize("go_back", [lambda store: [store.rollback() for _ in "cb"], lambda store: store.activate("a")])
def test_going_back_records_the_versions_that_were_left_and_excludes_what_they_learnt(store, go_back):
    for version, parent, time in (("a", None, 10), ("b", "a", 20), ("c", "b", 30)):
        publish(store, version, parent=parent, learnt_until=time)
    go_back(store)
    state = store.state()
    assert (set(state.rolled_back), state.excluded, state.live.learnt_until) == ({"b", "c"}, ((10, 30),), 10)
    store.activate("c")
    assert store.state().rolled_back == ("b",)


def test_a_version_without_a_time_takes_over_that_of_the_live_one_and_activating_it_leaves_nothing(store):
    publish(store, "a", learnt_until=10)
    publish(store, "a")
    publish(store, "x")
    assert store.state().live.learnt_until == 10
    store.activate("a")
    assert (store.state().rolled_back, store.state().excluded) == ((), ())


def test_a_trial_keeps_its_units_through_new_versions_and_each_of_them_names_the_newest(trying):
    salt = trying.state().trial.salt
    for version in "yz":
        publish(trying, version, activate=False, keep=2, amend=partial(continue_trial, version=version))
    assert versions(trying) == list("zba")
    assert trying.start_trial("x", 0.5).trial == Trial("z", 0.5, salt, ("x", "y"))
    assert "an earlier version of the challenger z" in publish(trying, "y").refusal
    assert trying.activate("y").version == "z"


def test_excluded_stretches_unite_and_the_oldest_merge_rather_than_go():
    assert with_stretches([Stretch(5, 6), Stretch(1, 3)], [Stretch(3, 4), Stretch(9, 9)]) == ((1, 4), (5, 6))
    assert without_stretch([Stretch(1, 4), Stretch(5, 9)], Stretch(3, 6)) == ((1, 3), (6, 9))
    many = with_stretches([Stretch(2 * n, 2 * n + 1) for n in range(150)], [])
    assert (len(many), many[0], many[-1]) == (100, (0, 101), (298, 299))


def test_a_suggested_command_shows_no_password():
    with open_store("redis://:secret@127.0.0.1:1", "catalogs") as store:
        assert store.command("rollback") == "fmserve rollback --catalog --store STORE"
