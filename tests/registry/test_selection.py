from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fmserve.registry.selection import Choice, FileKey, FileState, Pair, Urgency, choose, follow
from fmserve.store import Release, Snapshot, State, Trial

READY, LOADING, SLOW, FAILED = FileState.READY, FileState.LOADING, FileState.SLOW, FileState.FAILED


def release(version):
    return Release(version, 1, "", 0.0)


def state(*history, generation=1, stored=(), **others):
    return State(generation, tuple(map(release, (*history, *stored))), history, **others)


def key(text):
    """`m1`, `c1`, or `m1+c1` for their table."""
    parts = {part[0]: part for part in text.split("+")}
    return FileKey(parts.get("m"), parts.get("c"), parts.get("p"))


def pair(text):
    return text and Pair(*map(release, text.split("+")))


def chosen(model, catalogs, last, files, pin=None, last_trial=None, **series):
    """Files are ready unless `files` says otherwise."""
    everything = [f"m{m}" for m in "123"] + [f"c{c}" for c in "12"] + [f"m{m}+c{c}" for m in "123" for c in "12"]
    states = {key(text): files.get(text, READY) for text in [*everything, "p1", "p2"]}
    intent = Snapshot(1, "a", {"default": model}, catalogs=catalogs, **series)
    plan, needs = choose(intent, pin, {"default": Choice(pair(last), pair(last_trial))} if last else {}, states)
    return plan.get("default"), needs


@pytest.mark.parametrize(
    ("last", "files", "served"),
    [
        ("m1+c1", {}, "m2+c2"),
        ("m1+c1", {"m2": LOADING}, "m1+c2"),
        ("m1+c1", {"m2": FAILED}, "m1+c2"),
        ("m1+c1", {"c2": SLOW}, "m2+c1"),
        ("m1+c1", {"m2+c2": FAILED}, "m2+c1"),
        ("m1+c1", {"m2+c2": FAILED, "m2+c1": FAILED}, "m2"),
        ("m1+c1", {"m2+c2": SLOW, "m2+c1": SLOW}, "m1+c2"),
        ("m1", {"c2": LOADING}, "m2"),
        (None, {"c2": LOADING}, None),
        (None, {"c2": FAILED}, "m2"),
        (None, {"m2+c2": FAILED}, "m2"),
        (None, {"m2": FAILED}, None),
    ],
)
def test_the_wanted_model_gets_the_newest_catalog_that_suits(last, files, served):
    choice, _ = chosen(state("m2", "m1"), state("c2", "c1"), last, files)
    assert choice == (served and Choice(pair(served)))


@pytest.mark.parametrize(("table", "served"), [(READY, "m1+c1"), (LOADING, "m2+c1"), (SLOW, "m1"), (FAILED, "m1")])
def test_a_rollback_waits_only_briefly_for_its_table(table, served):
    assert chosen(state("m1", held=True), state("c1"), "m2+c1", {"m1+c1": table})[0] == Choice(pair(served))


def test_a_restart_loads_what_it_last_served_only_if_the_wanted_model_fails():
    for wanted, needed in ((LOADING, {"m2"}), (FAILED, {"m2", "m1"})):
        choice, needs = chosen(state("m2"), State(), "m1", {"m1": LOADING, "m2": wanted})
        assert (choice, {need.key.model for need in needs}) == (None, needed)


def test_the_previous_version_and_its_table_stand_by():
    _, needs = chosen(state("m3", "m2", "m1"), state("c1"), None, {})
    assert {need.key for need in needs if need.urgency is Urgency.STANDBY} == {key("m2"), key("m2+c1")}


def test_a_withdrawn_catalog_goes():
    assert chosen(state("m1"), state("c1", withdrawn=True), "m1+c1", {})[0] == Choice(pair("m1"))


@pytest.mark.parametrize(
    ("files", "last_trial", "trial"),
    [
        ({}, None, "m2+c2"),
        ({"m2": LOADING}, "m3+c1", None),
        ({"m2+c2": LOADING}, None, None),
        ({"m2+c2": LOADING}, "m2+c1", "m2+c1"),
        ({"m2+c2": FAILED}, "m2+c1", None),
    ],
)
def test_a_trial_has_the_catalog_of_the_live_side(files, last_trial, trial):
    model = state("m1", stored=["m2"], trial=Trial("m2", 0.1, "salt"))
    assert chosen(model, state("c2"), "m1+c1", files, last_trial=last_trial)[0] == Choice(pair("m1+c2"), pair(trial))


@pytest.mark.parametrize(
    ("files", "trial"), [({}, "m3+c1"), ({"m3": LOADING}, "m2+c1"), ({"m3+c1": SLOW}, "m2+c1"), ({"m3": FAILED}, None)]
)
def test_a_retrained_challenger_keeps_its_units_while_its_next_version_loads(files, trial):
    model = state("m1", stored=["m3"], trial=Trial("m3", 0.1, "salt", ("m2",)))
    choice, needs = chosen(model, state("c1"), "m1+c1", files, last_trial="m2+c1")
    assert choice == Choice(pair("m1+c1"), pair(trial))
    assert not trial or key(trial).with_parts() <= {need.key for need in needs}


def test_a_pin_keeps_trials_away_and_outlasts_its_version():
    model = state("m1", stored=["m2", "m3"], trial=Trial("m2", 0.1, "salt"))
    assert chosen(model, State(), None, {}, pin="m3")[0] == Choice(pair("m3"))
    assert chosen(state("m1"), State(), "m3", {}, pin="m3")[0] == Choice(pair("m3"))


FILES = st.dictionaries(
    st.sampled_from(["m1", "m2", "m3", "c1", "c2", "m1+c1", "m1+c2", "m2+c1", "m2+c2", "m3+c1", "m3+c2"]),
    st.sampled_from([LOADING, SLOW, FAILED]),
)


@given(FILES, st.booleans(), st.booleans())
def test_what_is_served_is_ready_and_needed_and_something_is_always_served(files, held, has_trial):
    files = {text: value for text, value in files.items() if text not in ("m1", "c1", "m1+c1")}
    model = state("m2", stored=["m3"], held=held, trial=Trial("m3", 0.5, "") if has_trial else None)
    choice, needs = chosen(model, state("c2"), "m1+c1", files, last_trial="m3+c1")
    served = {part for side in choice if side for part in side.key.with_parts()}
    assert served <= {need.key for need in needs}
    assert not served & set(map(key, files))


BEFORE = Snapshot(9, "a", {"default": state("m1", generation=9, held=True), "cvr": state("m3")}, catalogs=state("c1"))


def live(intent):
    states = {**intent.models, "catalog": intent.catalogs}
    return {name: state.live.version for name, state in states.items() if state.live}


def test_a_lost_rollback_stands_until_its_own_model_is_changed():
    failed_over = replace(BEFORE, generation=8, models={**BEFORE.models, "default": state("m2", "m1", generation=8)})
    assert follow(BEFORE, failed_over) == BEFORE
    new_catalog = replace(failed_over, generation=20, catalogs=state("c2", generation=20))
    intent = follow(BEFORE, new_catalog)
    assert live(intent) == {"default": "m1", "cvr": "m3", "catalog": "c2"}
    activated = replace(new_catalog, generation=21, models={"default": state("m2", generation=21)})
    assert live(follow(intent, activated)) == {"default": "m2", "catalog": "c2"}


def test_what_a_wipe_lost_stays_until_it_is_withdrawn_or_the_server_restarts():
    assert follow(BEFORE, Snapshot()) == follow(BEFORE, Snapshot(), is_starting=True) == BEFORE
    afresh = Snapshot(1, "b", {"default": state("m2")})
    intent = follow(follow(BEFORE, afresh), afresh)
    assert live(intent) == {"default": "m2", "cvr": "m3", "catalog": "c1"}
    assert live(follow(intent, afresh, is_starting=True)) == {"default": "m2"}
    retired = replace(afresh, generation=2, retired={"cvr": state("m3", generation=2, withdrawn=True)})
    assert live(follow(intent, retired)) == {"default": "m2", "catalog": "c1"}


@pytest.mark.parametrize(
    ("last", "files", "served"),
    [
        ("m1+c1+p1", {}, "m1+c2+p2"),
        ("m1+c1+p1", {"m1+c2": LOADING}, "m1+c1+p2"),
        ("m1+c1+p1", {"m1+c2": FAILED}, "m1+c1+p2"),
        ("m1+c1+p1", {"p2": LOADING}, "m1+c1+p1"),
        ("m1+c1+p1", {"p2": FAILED}, "m1+c1+p1"),
        ("m1+c1+p1", {"p1": FAILED, "p2": FAILED}, "m1"),
        ("m1+c1", {"p2": LOADING}, "m1+c1"),
        (None, {"p2": LOADING}, None),
        (None, {"p2": FAILED}, "m1"),
    ],
)
def test_a_pause_reaches_any_catalog_and_no_new_catalog_is_served_without_the_list(last, files, served):
    choice, _ = chosen(state("m1"), state("c2"), last, files, paused=state("p2"))
    assert (choice and choice.live) == pair(served)
