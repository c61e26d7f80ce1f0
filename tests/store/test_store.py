"""The contract, held against every kind of store."""

import io
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from fmserve.errors import StoreError
from fmserve.store import State, open_store
from fmserve.store.backend import CHUNK_SIZE
from tests.store.places import THREE_CHUNKS, S3Place, content, fetch, publish, versions

DAMAGE = {
    "missing": lambda place, version: place.remove(version),
    "truncated": lambda place, version: place.edit(version, lambda data: data[:-1]),
    "too long": lambda place, version: place.edit(version, lambda data: data + b"!"),
    "digest differs": lambda place, version: place.edit(version, lambda data: bytes([data[0] ^ 1]) + data[1:]),
}


def test_reading_and_refused_changes_create_nothing(store, place):
    assert store.state() == State()
    with pytest.raises(StoreError, match="nothing to roll back"):
        store.rollback()
    with pytest.raises(StoreError, match="no version 'a'"):
        store.activate("a")
    with pytest.raises(StoreError, match="at least 1, not 0"):
        publish(store, "a", keep=0)
    with pytest.raises(StoreError, match="digits and lower-case letters"):
        publish(store, "../a")
    assert place.is_untouched()


@pytest.mark.parametrize("size", [0, 1, CHUNK_SIZE, CHUNK_SIZE + 1, THREE_CHUNKS])
def test_what_is_published_is_fetched(store, place, size):
    outcome = publish(store, "a", size, negative_rate=0.1)
    live = store.state().live
    assert (outcome.live, outcome.refusal) == (True, None)
    assert (live.version, live.size, live.negative_rate) == ("a", size, 0.1)
    assert fetch(store, "a") == content("a", size)
    assert store.fingerprint(live) == store.fingerprint(live)
    assert not place.uploads()


def test_nothing_shows_until_the_upload_is_whole(store):
    publish(store, "a")
    seen = []
    publish(store, "b", THREE_CHUNKS, progress=lambda done, total: seen.append((done, total, versions(store))))
    assert seen == [(done, THREE_CHUNKS, ["a"]) for done in (CHUNK_SIZE, 2 * CHUNK_SIZE, THREE_CHUNKS)]
    assert versions(store) == ["b", "a"]


@pytest.mark.parametrize("held", [False, True])
def test_publishing_the_live_version_changes_nothing(store, place, held):
    for version in "abc":
        publish(store, version)
    live = store.rollback() if held else store.activate("b")
    before = place.get_index(), store.fingerprint(live)
    outcome = publish(store, "b")
    assert (outcome.live, outcome.refusal) == (True, None)
    assert (place.get_index(), store.fingerprint(live)) == before


@pytest.mark.parametrize("cause", DAMAGE)
def test_damage_is_named_and_publishing_again_repairs_it(store, place, cause):
    publish(store, "a", THREE_CHUNKS)
    live = store.state().live
    with open_store(place.location) as other:
        fingerprint = other.fingerprint(live)
    DAMAGE[cause](place, "a")
    with pytest.raises(StoreError, match=f"version a is damaged: .*{cause}"):
        fetch(store, "a")
    if cause != "digest differs":
        with pytest.raises(StoreError, match=cause):
            store.fingerprint(live)

    assert "repaired" in publish(store, "a", THREE_CHUNKS).summary
    assert fetch(store, "a") == content("a", THREE_CHUNKS)
    assert store.state().live.published_at == live.published_at
    assert store.fingerprint(store.state().live) != fingerprint


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_version_is_never_made_live(store, place, cause):
    publish(store, "a", THREE_CHUNKS)
    publish(store, "b")
    before = store.state()
    DAMAGE[cause](place, "a")
    for change in store.rollback, lambda: store.activate("a"):
        with pytest.raises(StoreError, match=cause):
            change()
    assert store.state() == before


def test_a_fault_of_the_output_is_not_blamed_on_the_store(store, tmp_path):
    publish(store, "a")
    (tmp_path / "out").touch()
    with (tmp_path / "out").open("rb") as unwritable, pytest.raises(io.UnsupportedOperation):
        store.fetch(store.state().live, unwritable)


def test_rollbacks_go_back_in_turn_and_hold_until_an_activation(store):
    for version in "abc":
        publish(store, version)
    assert [store.rollback().version, store.rollback().version] == ["b", "a"]
    with pytest.raises(StoreError, match="no version that was live before a"):
        store.rollback()
    for version in "cd":
        outcome = publish(store, version)
        assert not outcome.live
        assert "a rollback holds the store at a" in outcome.refusal
    assert fetch(store, "d") == content("d")
    store.activate("a")
    assert publish(store, "e").live
    assert store.rollback().version == "a"


def test_a_held_store_keeps_its_way_back(store, place):
    for version in "abcd":
        publish(store, version, keep=4)
    store.rollback()
    for version in "efghijk":
        publish(store, version, keep=4)
    assert place.stored_versions() == set("abck")
    assert [store.rollback().version, store.rollback().version] == ["b", "a"]


def test_another_negative_rate_waits_for_a_person(store):
    publish(store, "a", negative_rate=0.1)
    assert "negative rate is 1 and that of the live a is 0.1" in publish(store, "b", negative_rate=1.0).refusal
    assert publish(store, "c", negative_rate=0.1).live
    store.activate("b")
    assert publish(store, "d", negative_rate=1.0).live


def test_old_versions_are_cleared(store, place):
    names = [f"v{n}" for n in range(place.default_keep + 2)]
    for name in names:
        publish(store, name)
    assert versions(store) == names[:1:-1]
    assert place.stored_versions() == set(names[2:])
    publish(store, names[-1], keep=1)
    assert place.stored_versions() == set(names[-2:])


def test_a_challenger_is_stored_whatever_is_kept(store):
    for version in "ab":
        publish(store, version, keep=1)
    outcome = publish(store, "c", keep=1, activate=False)
    assert (outcome.live, outcome.refusal) == (False, None)
    assert (versions(store), store.state().live.version) == (["c", "b", "a"], "b")


def test_a_version_is_found_by_a_prefix_that_is_its_alone(store):
    for version in "ab12", "ab34", "cd56":
        publish(store, version)
    assert store.activate("AB1").version == "ab12"
    assert store.state().find("ab") is store.state().find("") is None
    with pytest.raises(StoreError, match="could be ab34 or ab12"):
        store.activate("ab")


def test_models_and_catalogs_are_independent(store, place):
    with open_store(place.location, "catalogs") as catalogs:
        catalogs.publish(io.BytesIO(b"ads"), "a")
        for version in "ab":
            publish(store, version)
        store.rollback()
        assert publish(catalogs, "c").live
        assert (fetch(catalogs, "a"), fetch(store, "a")) == (b"ads", content("a"))
        assert "activate d --catalog" in publish(catalogs, "d", activate=False).summary


@pytest.mark.parametrize("rivals", ["xyz", "a", "axyz"])
def test_rivals_that_finish_during_an_upload_do_not_harm_it(store, place, rivals):
    def let_rivals_in(done, total):
        with open_store(place.location) as rival:
            for version in rivals:
                publish(rival, version, THREE_CHUNKS, keep=1)

    assert publish(store, "a", THREE_CHUNKS, keep=1, progress=let_rivals_in).live
    assert fetch(store, "a") == content("a", THREE_CHUNKS)
    assert place.stored_versions() == set(versions(store))
    assert not place.uploads()


def test_a_rollback_during_an_upload_holds_it(store):
    for version in "ab":
        publish(store, version)
    assert "rollback" in publish(store, "c", progress=lambda *_: store.rollback()).refusal


def test_no_change_is_lost_in_a_race(store, place):
    def race(version):
        with open_store(place.location) as rival:
            return publish(rival, version, keep=100).live

    names = [f"v{n // 2}" for n in range(40)]
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(race, names))
    assert sorted(versions(store)) == sorted(store.state().history) == sorted(set(names))
    assert all(fetch(store, name) == content(name) for name in names)


def test_a_killed_publisher_changes_nothing_and_leaves_nothing_for_good(store, place):
    publish(store, "a")
    before = store.state()
    script = (
        "import io, os, sys; from fmserve.store import open_store;"
        "open_store(sys.argv[1]).publish(io.BytesIO(bytes(2**21)), 'b', progress=lambda *_: os.kill(os.getpid(), 9))"
    )
    assert subprocess.run([sys.executable, "-c", script, place.location]).returncode == -signal.SIGKILL
    assert store.state() == before
    assert place.uploads() or isinstance(place, S3Place)  # There, no object shows until it is whole.
    publish(store, "c")
    assert not place.lasting_uploads()


def test_a_file_that_shrinks_is_not_published(store, place):
    file = io.BytesIO(bytes(THREE_CHUNKS))
    with pytest.raises(StoreError, match="shrank"):
        store.publish(file, "a", progress=lambda *_: file.truncate(CHUNK_SIZE + 5))
    assert store.state() == State()
    assert not place.uploads()


@pytest.mark.parametrize(
    "index",
    [None, b"", b"\xff\x00", b'{"format": 1}', b'{"format": 1, "generation": 1, "history": ["x"]}', b"[" * 10**5],
    ids=["lost", "empty", "binary", "bare", "contradictory", "deep"],
)
def test_publishing_mends_the_index_and_keeps_the_hold(store, place, index):
    for version in "ab":
        publish(store, version)
    store.rollback()
    place.set_index(index)
    if index is not None:
        with pytest.raises(StoreError, match="index is garbled"):
            store.state()
    assert "rebuilt from its spare copy" in publish(store, "a").summary
    assert (versions(store), store.state().held) == (["b", "a"], True)


def test_with_both_copies_of_the_index_garbled_publishing_adopts_the_versions(store, place):
    publish(store, "a", THREE_CHUNKS)
    publish(store.of("models", "cvr"), "c")
    lineage = store.snapshot().lineage
    place.set_index(b"?")
    place.set_index(b"?", spare=True)
    assert "The stored versions were kept" in publish(store, "b", keep=1).summary
    assert place.stored_versions() == set(versions(store)) == {"a", "b"}
    assert store.snapshot().lineage != lineage
    assert store.activate("a").size == THREE_CHUNKS
    assert store.of("models", "cvr").activate("c").version == "c"


def test_an_index_from_the_future_is_left_alone(store, place):
    publish(store, "a")
    place.set_index(b'{"format": 4, "models": 5}')
    for use in store.state, store.rollback, lambda: publish(store, "b"):
        with pytest.raises(StoreError, match=r"format 4.*Upgrade"):
            use()
    assert place.get_index() == b'{"format": 4, "models": 5}'


def test_the_index_keeps_the_keys_of_its_format(store, place):
    store.publish(io.BytesIO(b"abc"), "a", negative_rate=0.5)
    release = {
        "version": "a",
        "size": 3,
        "sha256": "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
        "published_at": store.state().live.published_at,
        "negative_rate": 0.5,
        "demo": False,
        "gate_objection": None,
        "upload": store.state().live.upload,
        **dict.fromkeys(["parent", "max_shift", "learnt_until", "last_sound"]),
        "may_list_paused": False,
    }
    generation, lineage = store.snapshot().generation, store.snapshot().lineage
    empty = {"generation": 0, "releases": [], "history": [], "held": False, "withdrawn": False}
    empty |= {"trial": None, "challenger": None, "keep": None}
    empty |= {"rolled_back": [], "excluded": [], "last_run": None}
    default = empty | {"generation": generation, "releases": [release], "history": ["a"]}
    series = {"models": {"default": default}, "retired": {}, "catalogs": empty, "paused": empty}
    assert json.loads(place.get_index()) == {"format": 3, "generation": generation, "lineage": lineage, **series}


def test_a_challenger_stays_until_it_is_activated_or_replaced(store, place):
    publish(store, "a", keep=2)
    publish(store, "x", activate=False)
    for version in "bcd":
        publish(store, version)
    assert place.stored_versions() == set("xcd")
    publish(store, "y", activate=False)
    assert place.stored_versions() == set("ycd")
    store.activate("y")
    for version in "ef":
        publish(store, version)
    assert place.stored_versions() == set("ef")


def test_each_name_has_its_own_history_hold_and_files(store):
    cvr = store.of("models", "cvr")
    for version in "ab":
        publish(store, version, keep=1)
        publish(cvr, version, THREE_CHUNKS, negative_rate=0.5)
    cvr.rollback()
    assert [publish(series, "c").live for series in (store, cvr)] == [True, False]
    assert (versions(store), versions(cvr)) == (list("cb"), list("cba"))
    assert fetch(cvr, "a") == content("a", THREE_CHUNKS)
    with pytest.raises(StoreError, match="That is a version of --name cvr"):
        store.activate("a")
    with pytest.raises(StoreError, match=r"for the model ctr \(its models: cvr, default\)"):
        store.of("models", "ctr").rollback()


def test_a_retired_model_can_come_back_until_it_is_deleted(store, place):
    publish(store, "a")
    with pytest.raises(StoreError, match="only live model"):
        store.retire()
    publish(store.of("models", "cvr"), "c")
    for _ in range(2):
        store.retire()
    assert (list(store.snapshot().models), list(store.snapshot().retired)) == (["cvr"], ["default"])
    assert store.activate("a").version == "a"
    store.retire(delete=True)
    assert (list(store.snapshot().models), store.snapshot().retired) == (["cvr"], {})
    assert not place.stored_versions()


def test_a_trial_outlasts_publishes_and_is_never_cleared(store, place):
    publish(store, "a", keep=1)
    publish(store, "x", activate=False)
    trial = store.start_trial("x", 0.1).trial
    publish(store, "y", activate=False)
    for version in "bc":
        assert "The trial of x goes on" in publish(store, version).summary
    assert store.state().trial == trial
    assert place.stored_versions() == set("xybc")
