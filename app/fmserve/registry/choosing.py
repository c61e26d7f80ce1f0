"""What should be served. Pure functions, so that they are tested without a store or a process."""

from collections.abc import Collection
from typing import NamedTuple

from fmserve.store import Release, State


class Versions(NamedTuple):
    model: str | None = None
    catalog: str | None = None


def wanted_release(state: State, pin: str | None) -> Release | None:
    return state.find(pin) if pin else state.live


def choose(wanted: Versions, last: Versions, unsuited: Collection[Versions]) -> Versions:
    """The best pair whose catalog is not known to be unsuited to its model.

    `wanted` is the newest good file of each kind, and `last` is what was served until now.
    """
    models = [model for model in (wanted.model, last.model) if model]
    catalogs = wanted.catalog or last.catalog, last.catalog
    pairs = [Versions(model, catalog) for model in models for catalog in catalogs]
    return next((pair for pair in pairs if pair not in unsuited), Versions(wanted.model or last.model))
