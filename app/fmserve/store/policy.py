"""What publishing, activating and rolling back do to a section. Pure functions, the same for every backend."""

import math
from dataclasses import replace

from fmserve.store.index import Release, State


def objection(state: State, release: Release) -> str | None:
    """Why a release should wait for a person to activate it."""
    live = state.live
    if live is None or live.version == release.version:
        return None
    if state.held:
        return f"a rollback holds the store at {live.version}"
    new, old = release.negative_rate, live.negative_rate
    if new is not None and old is not None and not math.isclose(new, old):
        return f"its negative rate is {new:.9g} and that of the live {live.version} is {old:.9g}"
    return None


def add(state: State, release: Release) -> State:
    """Make a release the newest. The live one keeps its place and its time, so publishing it changes nothing."""
    live = state.live
    if live and live.version == release.version:
        same = replace(release, published_at=live.published_at)
        return replace(state, releases=tuple(same if other == live else other for other in state.releases))
    return replace(state, releases=(release, *(other for other in state.releases if other.version != release.version)))


def activate(state: State, version: str) -> State:
    return replace(state, history=(version, *(other for other in state.history if other != version)), held=False)


def roll_back(state: State) -> State:
    """The version that is left drops out of the history, so that no later rollback returns to it."""
    return replace(state, history=state.history[1:], held=True)


def prune(state: State, keep: int, just_stored: str) -> State:
    """Keep what must stay, even beyond `keep`, and fill up with the newest.

    Jobs go on publishing to a held store, and must not push out the versions that its owner may yet go back to.
    """
    kept = {just_stored, *(state.history if state.held else state.history[:2])}
    for release in state.releases:
        if len(kept) < keep:
            kept.add(release.version)
    return replace(
        state,
        releases=tuple(release for release in state.releases if release.version in kept),
        history=tuple(version for version in state.history if version in kept),
    )
