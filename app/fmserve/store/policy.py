"""What each change does to a store. Pure functions, the same for every backend."""

import math
from dataclasses import dataclass, replace

from fmserve.store.index import Release, Series, Snapshot, State, Trial
from fmserve.store.learning import Stretch, with_stretches

_MOST_ROLLED_BACK = 100
_MOST_EARLIER_CHALLENGERS = 1000  # Six weeks of hourly versions.


@dataclass(frozen=True)
class PublishOptions:
    """How a release is to be published. `Store.publish` explains each."""

    activate: bool
    through_hold: bool
    keep: int | None


def objection(state: State, release: Release) -> str | None:
    """Why a release should get no traffic until a person activates it."""
    live = state.live
    if state.held:
        return f"a rollback holds the store at {state.history[0]}"
    if state.trial and release.version in state.trial.earlier:
        return f"it is an earlier version of the challenger {state.trial.version}, which `activate` promotes"
    # What `retrain` has checked against the whole traffic cannot have been given the wrong rate.
    if live and release.negative_rate and live.negative_rate and not release.last_sound:
        new, old = release.negative_rate, live.negative_rate
        if not math.isclose(new, old):
            return f"its negative rate is {new:.9g} and that of the live {live.version} is {old:.9g}"
    return release.gate_objection


def objection_to_publishing(series: Series, state: State, release: Release, terms: PublishOptions) -> str | None:
    if state.is_live(release.version):
        return None
    if not terms.activate:
        return release.gate_objection
    if state.withdrawn and series.section == "models":
        return f"the model {series.name} is retired"
    return objection(replace(state, held=False) if terms.through_hold else state, release)


def publish(state: State, release: Release, terms: PublishOptions, *, is_refused: bool) -> State:
    new = replace(_add(state, release), keep=terms.keep or state.keep)
    if is_refused:
        return new
    if not terms.activate and not state.is_live(release.version):
        return replace(new, challenger=release.version)
    return _make_live(new, release.version)


def _add(state: State, release: Release) -> State:
    """Make a release the newest. The live one keeps its place and its time, so publishing it changes nothing."""
    if stored := state.get(release.version):  # What `retrain` has recorded of it is not in its file.
        times = [time for time in (stored.learnt_until, release.learnt_until) if time is not None]
        release = replace(
            release, learnt_until=max(times, default=None), last_sound=release.last_sound or stored.last_sound
        )
    if stored and stored == state.live:
        return state.with_release(replace(release, published_at=stored.published_at, parent=stored.parent))
    return replace(state, releases=(release, *(other for other in state.releases if other.version != release.version)))


def _make_live(state: State, version: str) -> State:
    """A hold stays, and a trial of another version goes on against this one."""
    release = state.get(version)
    assert release
    if release.learnt_until is None and state.live and version not in state.history:
        release = replace(release, learnt_until=state.live.learnt_until)  # `retrain` goes on where it was.
    return replace(
        # Whoever makes a version live has overruled the gate.
        state.with_release(replace(release, gate_objection=None, max_shift=None)),
        history=(version, *(other for other in state.history if other != version)),
        withdrawn=False,
        trial=None if state.trial and state.trial.version == version else state.trial,
        challenger=None if state.challenger == version else state.challenger,
        rolled_back=tuple(other for other in state.rolled_back if other != version),
    )


def activate(state: State, version: str) -> State:
    """Always counts as a change, so that it also reaches servers that have seen a newer state than the store's."""
    new = _going_back(state, _steps_back(state, version), version)
    return replace(_make_live(new, version), held=False, trial=None, generation=state.generation + 1)


def roll_back(state: State) -> State:
    """The version that is left drops out of the history, so that no later rollback returns to it."""
    history = state.history if state.withdrawn or len(state.history) == 1 else state.history[1:]
    new = _going_back(state, state.history[:1] if history != state.history else (), history[0])
    return replace(new, history=history, held=True, withdrawn=False, trial=None)


def _steps_back(state: State, version: str) -> tuple[str, ...]:
    """The live version and its ancestors that came after `version`, if that is one of them."""
    steps: list[str] = []
    release = state.live
    while release and release.version not in (version, *steps):
        steps.append(release.version)
        release = state.get(release.parent or "")
    return tuple(steps) if release and release.version == version else ()


def _going_back(state: State, left: tuple[str, ...], version: str) -> State:
    """Record that a person has left these versions, newest first, so that no job brings back what they learnt."""
    if not left:
        return state
    start, end = (release.learnt_until if release else None for release in map(state.get, (version, left[0])))
    return replace(
        state,
        rolled_back=tuple(dict.fromkeys((*left, *state.rolled_back)))[:_MOST_ROLLED_BACK],
        excluded=with_stretches(state.excluded, [Stretch(start or 0.0, end or 0.0)]),
    )


def withdraw(state: State) -> State:
    return replace(state, withdrawn=True, trial=None)


def set_trial(state: State, version: str, share: float, new_salt: str) -> State:
    """A running trial keeps its salt, so that a change of its share moves units only one way."""
    if state.trial and state.trial.version == version:
        return replace(state, trial=replace(state.trial, share=share))
    release = state.get(version)
    assert release
    # The live model's click rate goes on moving, and must not stop a later change of the share.
    return replace(state.with_release(replace(release, max_shift=None)), trial=Trial(version, share, new_salt))


def continue_trial(before: State, after: State, version: str) -> State:
    """Put the version that has just been stored in the place of the one on trial. The units stay on their sides."""
    trial = before.trial
    assert trial
    if version != trial.version:
        first, *later = (*trial.earlier, trial.version)  # The first is the one that a person knows.
        trial = replace(trial, version=version, earlier=(first, *later[-_MOST_EARLIER_CHALLENGERS:]))
    return replace(after, trial=trial, challenger=version if before.challenger in trial.earlier else before.challenger)


def prune(state: State, default_keep: int, just_stored: str, *, was_edited: bool) -> State:
    """Keep what must stay, even beyond `keep`, and fill up with the newest.

    Jobs go on publishing to a held store, and must not push out the versions that its owner may yet go back to.
    Edits do push them out: each goes through the hold and lengthens the history, which would otherwise have no end.
    """
    keep = state.keep or default_keep
    way_back = state.history[: max(keep, 2) if was_edited else None] if state.held else state.history[:2]
    kept = {just_stored, *way_back, state.challenger, state.trial.version if state.trial else None} - {None}
    for release in state.releases:
        if len(kept) < keep:
            kept.add(release.version)
    return replace(
        state,
        releases=tuple(release for release in state.releases if release.version in kept),
        history=tuple(version for version in state.history if version in kept),
    )


def move_demo_catalog(old: Snapshot, new: Snapshot) -> Snapshot:
    """The demo's catalog goes when the demo model does, and comes back with it."""
    was, now = (snapshot.state(Series()).live for snapshot in (old, new))
    catalogs = new.catalogs
    last = catalogs.get(catalogs.history[0]) if catalogs.history else None
    if not (last and last.demo) or (was and was.version) == (now and now.version):
        return new
    return replace(new, catalogs=replace(catalogs, withdrawn=not (now and now.demo)))


def number(old: Snapshot, new: Snapshot, now: float, new_lineage: str) -> Snapshot:
    """Give a change its generation.

    That follows the clock, so that a change made after a failover outranks those that were lost in it.
    """
    generation = max(old.generation + 1, int(now * 1000))
    for series in new.all_series():
        if (state := new.state(series)) != old.state(series):
            new = new.with_state(series, replace(state, generation=generation))
    return replace(new, generation=generation, lineage=old.lineage or new_lineage)
