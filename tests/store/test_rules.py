"""Rules that no backend has a part in, so a folder stands for all."""

import pytest

from fmserve.errors import StoreError
from fmserve.store import MAX_MODELS, LiveChangedError, open_store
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


def test_a_rollback_undoes_a_withdrawal(store):
    for version in "ab":
        publish(store, version)
    assert store.withdraw().version == "b"
    assert store.state().live is None
    assert store.rollback().version == "b"


def test_a_suggested_command_shows_no_password():
    with open_store("redis://:secret@127.0.0.1:1", "catalogs") as store:
        assert store.command("rollback") == "fmserve rollback --catalog --store STORE"
